"""A pipeline: one DAG of tables and compactions."""

from collections.abc import Collection, Mapping
from datetime import date, time, timedelta
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from layoutflow.errors import PipelineError, nearest
from layoutflow.model import locations
from layoutflow.model.base import (
    DagName,
    Duration,
    FileSize,
    FunctionName,
    Location,
    Names,
    Problems,
    Settings,
    StepName,
    Text,
    TimeZone,
)
from layoutflow.model.expressions import TIME_PARAMETERS
from layoutflow.model.layout import AuditLimits
from layoutflow.model.periods import SCHEDULE_PERIODS, Period, PeriodName, period_named
from layoutflow.model.rename_rules import rename_problems
from layoutflow.model.rules import graph_problems, writers_of
from layoutflow.model.source import Source
from layoutflow.model.table import SparkSettings, Table
from layoutflow.model.table_ref import PathRef, TableRef
from layoutflow.model.variables import expand_environment


class InvalidPipelineError(PipelineError):
    def __init__(self, problems: list[tuple[Location, str]]) -> None:
        super().__init__(
            "\n".join(f"{'.'.join(map(str, where))}: {what}" for where, what in problems), code="invalid_pipeline"
        )
        self.problems = problems


def _schedule(text: str) -> str:
    if text in SCHEDULE_PERIODS:
        return text
    from croniter import croniter

    if len(text.split()) != 5 or not croniter.is_valid(text, strict=True):
        raise ValueError(
            f'{text!r} is not a schedule. Write {", ".join(SCHEDULE_PERIODS)}, or a cron text like "30 6 * * 1-5".'
        )
    return text


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float | date) else value or ""


class AirflowSettings(Settings):
    owner: str = "layoutflow"
    tags: Names = ()
    retries: int = Field(default=2, ge=0)
    retry_delay: Duration = timedelta(minutes=2)
    timeout: Duration = timedelta(hours=4)
    """For each task."""
    pool: str | None = None
    catchup: bool = False
    max_active_runs: int = Field(default=1, ge=1)
    at: time = time(0, 0)
    """How long after the end of its period a run starts: for a daily one, the time of day."""
    on_failure: FunctionName | None = None

    def problems_with(self, schedule: str | None) -> Problems:
        if schedule and schedule not in SCHEDULE_PERIODS and self.at != time():
            yield ("airflow", "at"), f"The cron text {schedule!r} already says when a run starts. Take at out."
        if schedule == "hourly" and self.at.hour:
            yield (
                ("airflow", "at"),
                f'{self.at:%H:%M} is an hour or more. For an hourly run, give the minutes past the hour, like "00:10".',
            )


class Compaction(Settings):
    """A step that compacts a Parquet or Delta table, whoever writes it."""

    path: str
    target_file_size: FileSize | None = None
    """None: the table's own target, or 256MiB."""
    sort_by: Names = ()
    """The order of a foreign table whose files do not state theirs."""
    not_bucketed: bool = False
    """Says that files with Hive's or Athena's names, such as 000000_0, are not the buckets of a bucketed table."""
    audit: AuditLimits = Field(default_factory=AuditLimits)
    spark: SparkSettings = Field(default_factory=SparkSettings)


class Pipeline(Settings):
    name: DagName
    renamed_from: DagName | None = None
    """Its name before. Its steps take over the tables that they wrote under that name."""
    description: str | None = None
    schedule: Annotated[str, AfterValidator(_schedule)] | None = None
    """hourly, daily, weekly, monthly, or a cron text."""
    period: PeriodName | None = None
    """The length of a batch. None: the schedule's, or else a day."""
    params: Mapping[StepName, Annotated[Text, BeforeValidator(_as_text)]] = {}
    """Each is bound as :name in any expression. Values expand ${VARIABLES}."""
    after: Names = ()
    """Sources of `format: table`: the pipeline runs when they have passed their audits."""
    start_date: date | None = None
    timezone: TimeZone = "UTC"
    warehouse: str = Field(min_length=1)
    sources: Mapping[StepName, Source] = {}
    tables: Mapping[StepName, Table] = {}
    compact: Mapping[StepName, Compaction] = {}
    spark: SparkSettings = Field(default_factory=SparkSettings)
    airflow: AirflowSettings = Field(default_factory=AirflowSettings)
    folder: Path = Field(default_factory=Path.cwd)
    """Where relative paths and `python` modules start: the pipeline file's folder."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        problems = list(graph_problems(self.sources, self.tables, self.batch_period, self.params))
        if not self.tables and not self.compact:
            problems.append((("tables",), "There is nothing to do. Declare a table."))
        if self.schedule and not self.start_date:
            problems.append((("start_date",), "A schedule needs its first day, like start_date: 2026-01-01."))
        if self.schedule and self.after:
            problems.append((("after",), "A pipeline runs on a schedule or after other tables. Keep one of the two."))
        problems += [
            (("after",), f"{name!r} is not a source with format: table. Declare it as one.")
            for name in self.after
            if name not in self.sources or self.sources[name].format != "table"
        ]
        problems += [
            (("compact", name), "A table has this name. Rename one.") for name in self.compact if name in self.tables
        ]
        paths: dict[Location, str] = {("warehouse",): self.warehouse}
        paths |= {("sources", name, "path"): source.path for name, source in self.sources.items()}
        paths |= {("compact", name, "path"): step.path for name, step in self.compact.items()}
        for where, path in paths.items():
            try:
                self.resolve(path)
            except ValueError as error:
                problems.append((where, str(error)))
        problems += self._param_problems()
        problems += rename_problems(self.name, self.renamed_from, self.tables)
        problems += self.airflow.problems_with(self.schedule)
        problems = problems or list(self._own_output_problems())
        if problems:
            raise InvalidPipelineError(problems)
        return self

    def _param_problems(self) -> Problems:
        for name, value in self.params.items():
            if name in TIME_PARAMETERS:
                yield ("params", name), f":{name} comes from the batch or run. Choose another name."
            try:
                expand_environment(value)
            except ValueError as error:
                yield ("params", name), str(error)

    def _own_output_problems(self) -> Problems:
        """Tries each source's path on a file such as each table would get."""
        day = date(2026, 1, 1)
        for name, source in self.sources.items():
            pattern = self.resolve(source.dated_path(self.timezone).render(day))
            for step, table in self.tables.items():
                own = self.table_ref(step)
                if source.is_snapshot or source.format == "table":
                    is_read = name in table.reads and self.table_ref(name) == own
                else:
                    file = "".join(f"/{column}={day}" for column in table.layout.partition_by) + "/part-00000.parquet"
                    files = (own.location + file, f"{own.rejects_folder}/rejects-0.parquet")
                    is_read = any(locations.glob_regex(pattern).fullmatch(path) for path in files)
                if is_read:
                    advice = f"Move the warehouse, or narrow the path. To read that table, name {step} as the input."
                    yield ("sources", name, "path"), f"This would read the pipeline's own table {step}. {advice}"
                    break

    @property
    def batch_period(self) -> Period:
        """The length of time that one run, and as a rule one batch, covers."""
        return period_named(self.period or SCHEDULE_PERIODS.get(self.schedule or "", "day"), self.timezone)

    @property
    def param_values(self) -> dict[str, str]:
        return {name: expand_environment(value) for name, value in self.params.items()}

    def spark_of(self, step: str) -> SparkSettings:
        """The pipeline's Spark settings, overridden by the step's own."""
        return self.spark.overridden_by(self.step(step).spark)

    def resolve(self, path: str) -> str:
        return locations.absolute(expand_environment(path), self.folder)

    def table_ref(self, name: str) -> TableRef:
        """The table of the step or stored table called `name`, or of a source that is a table."""
        if declared := self.compact.get(name) or self.sources.get(name):
            return PathRef(self.resolve(declared.path))
        stored_name = self.tables[name].into if name in self.tables else None
        return PathRef(f"{self.resolve(self.warehouse)}/{stored_name or name}")

    def path_of(self, name: str) -> str:
        """Where the step, stored table or source called `name` keeps its files."""
        return self.resolve(self.sources[name].path) if name in self.sources else self.table_ref(name).location

    def upstream_of(self, step: str) -> list[str]:
        """The steps whose audits must pass before `step` starts."""
        if step in self.compact:
            return [name for name in self.tables if self.table_ref(name) == self.table_ref(step)]
        return [writer for name in self.tables[step].reads for writer in writers_of(name, self.tables)]

    def readers_of(self, step: str) -> list[str]:
        """The table steps that read the table of `step`."""
        return [name for name in self.tables if step in self.upstream_of(name)]

    def downstream_of(self, step: str) -> list[str]:
        """The table steps that its rows reach, each after what it reads."""
        reached = [step]
        for name in self.steps:
            if name in self.tables and not set(reached).isdisjoint(self.upstream_of(name)):
                reached.append(name)
        return reached[1:]

    def steps_named(self, names: Collection[str]) -> tuple[str, ...]:
        """These steps in their order, or all if none is named. A stored table's name stands for all its writers."""
        chosen = set()
        for name in names:
            found = [name] if name in self.steps else writers_of(name, self.tables)
            if not found:
                raise PipelineError(
                    f"{self.name} has no table {name!r}. {nearest(name, self.steps)}", code="bad_argument"
                )
            chosen.update(found)
        return tuple(step for step in self.steps if step in chosen or not names)

    def may_be_skipped(self, step: str) -> bool:
        """Whether `step` can sit out while a table that it reads does not exist. No later run would take its files."""
        table = self.tables.get(step)
        sources = [self.sources.get(name) for name in table.row_inputs] if table and table.takes_batches else []
        return not any(source and source.is_dated and not source.optional for source in sources)

    def step(self, name: str) -> Table | Compaction:
        return self.tables.get(name) or self.compact[name]

    @property
    def steps(self) -> list[str]:
        """Tables and compactions, each after what it reads."""
        graph = {name: self.upstream_of(name) for name in (*self.tables, *self.compact)}
        return list(TopologicalSorter(graph).static_order())
