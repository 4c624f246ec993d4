"""A run's plan: what it reads, and what it replaces."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

from layoutflow.formats.records import (
    WHOLE_INPUT,
    Batch,
    Deletion,
    Description,
    Forward,
    StoredLayout,
    StoredPeriod,
    Writer,
)
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.expressions import TIME_PARAMETERS
from layoutflow.model.periods import Day, Period, key_of, label, start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.slice_rules import Slicing
from layoutflow.model.table import Table
from layoutflow.plan.inputs import Input
from layoutflow.plan.request import Request
from layoutflow.plan.slices import NO_DATE
from layoutflow.results import RunReport
from layoutflow.sizes import MIB

MANY_UNITS, SMALL_UNIT_BYTES = 4, 2 * MIB


class NothingToDo(Exception):
    """Raised in place of a plan when the table is up to date."""

    def __init__(self, message: str, version: int, exists: bool, waiting: Mapping[str, str] = {}) -> None:
        super().__init__(message)
        self.version, self.waiting = version, waiting
        self.outcome: Literal["unchanged", "skipped"] = "unchanged" if exists else "skipped"

    def report(self, token: str, step: str, periods: Sequence[date]) -> RunReport:
        return RunReport.of(token, step, periods, self.outcome, str(self), version=self.version, waiting=self.waiting)


class Unit(NamedTuple):
    """One batch or date partition to compute."""

    key: str
    parts: Mapping[str, Sequence[str]]
    """What it reads of each input that is not read whole: deliveries, batches or folders."""

    @property
    def start(self) -> date | None:
        return None if self.key == NO_DATE else start_of(self.key)


@dataclass(frozen=True)
class Change:
    """What one run of a table step reads, and which stored rows it replaces."""

    pipeline: Pipeline
    step: str
    table: Table
    request: Request
    target: Snapshot
    definition: Mapping[str, str]
    parameters: Collection[str]
    """The names of those that the transform uses."""
    slicing: Slicing
    replaces_all: bool
    inputs: Mapping[str, Input] = field(default_factory=dict)
    """What the step reads, by name, in the declared order."""
    units: Sequence[Unit] = ()
    """Empty where the inputs are not sliced by time."""
    batches: Mapping[str, Batch] = field(default_factory=dict)
    """The records to write anew, with their inputs' fingerprints."""
    waiting: Mapping[str, str] = field(default_factory=dict)
    """The batches or date partitions that are out of date and cannot be computed yet, each with the reason."""
    date_column: str | None = None
    """The partition column by whose dates the table is computed, one at a time."""
    partitions: frozenset[tuple[str | None, ...]] | None = None
    """The partitions to replace, as their values in `replaced_by`."""
    changed_folders: Mapping[str, Collection[str]] | None = None
    """Each input's changed partitions, while it still takes Spark to tell which of this table's they reach."""
    clears_others: bool = False
    """Whether the stored partitions go that no partition of an input reaches, expired or not."""
    is_forecast: bool = False
    """Whether this is a dry run, against a scratch table."""
    forecast_of: Snapshot | None = None
    """In a dry run, the real table. None if an input is a scratch table, which has only the rows of this run."""
    stored_name: str = ""
    """What the table's records call this step: its `<pipeline>.<step>` before any rename."""

    @property
    def stored(self) -> Snapshot:
        """The table that the new rows are compared with."""
        return self.forecast_of or self.target

    @property
    def reads_forecast(self) -> bool:
        return self.is_forecast and self.forecast_of is None

    @property
    def rebuild(self) -> bool:
        return self.request.rebuild

    @property
    def periods(self) -> Sequence[date]:
        return self.request.periods

    @property
    def period(self) -> Period:
        """What one unit covers; without units, the run."""
        return Day(self.pipeline.timezone) if self.date_column else self.slicing.period

    @property
    def newest_key(self) -> str:
        """The key of the run's last period."""
        return key_of(self.periods[-1])

    @property
    def stored_keys(self) -> set[str]:
        """The batches or date partitions that the table has records of, if they are of the kind that it takes now."""
        stored = self.target.state.description
        is_alike = stored and stored.takes_batches == self.table.takes_batches
        return self.previous.batches.keys() - {WHOLE_INPUT} if is_alike else set()

    @property
    def stamps_batches(self) -> bool:
        """Whether each new row gets the `_batch` column."""
        return self.table.takes_batches

    @property
    def upserts(self) -> bool:
        """Whether new rows replace stored ones by key. A dry run only forecasts the new ones."""
        return self.table.merge is not None and not self.is_forecast

    @property
    def summary(self) -> str:
        """The change in a few words, for the log."""
        keys = sorted(self.batches)
        if self.stamps_batches:
            batches = f"batch {self.label(keys[0])}" if len(keys) == 1 else f"{len(keys):,} batches"
            return f"{'rebuild from' if self.rebuild else self.table.mode} {batches}"
        return "replace all" if self.partitions is None else f"replace {len(self.partitions):,} partition(s)"

    def label(self, key: str) -> str:
        """A unit's name as a user would type it: an hour is in the pipeline's time zone."""
        if key == NO_DATE or not (self.stamps_batches or self.date_column or key == self.newest_key):
            return key
        return label(self.pipeline.batch_period.local(start_of(key)))

    def description(self, columns: Mapping[str, str]) -> Description:
        """What the table is once this change has written these columns."""
        table, stored, period = self.table, self.target.state.description, self.period
        stored_period = StoredPeriod(name=period.name, timezone=period.timezone, fields=period.fields)
        return Description(
            table_id=stored.table_id if stored else uuid.uuid4().hex,
            format=table.format,
            mode=table.write_mode,
            layout=StoredLayout.of(table.layout),
            columns=columns,
            period=stored_period if table.takes_batches else None,
            late_columns=tuple(name for name in columns if self._is_late(name)),
            former_names=stored.former_names if stored else {},
        )

    def _is_late(self, column: str) -> bool:
        """Whether files that stay lack the column, in a format where only the files tell the columns."""
        stored = self.target.state.description
        if stored is None or self.replaces_all or self.target.schema is not None:
            return False
        return column in stored.late_columns or (column not in stored.columns and bool(self.target.files))

    @property
    def own_periods(self) -> Sequence[date]:
        """Those whose deliveries it takes in."""
        return () if self.request.action else self.periods

    @property
    def forward(self) -> Forward | None:
        """The last change of definition that left earlier rows as they were."""
        return self.previous.forwards[-1] if self.previous.forwards and not self.rebuild else None

    @property
    def awaits_forward(self) -> bool:
        """Whether no rows have been computed since that change."""
        versions = (batch.version for batch in self.previous.batches.values())
        return self.forward is not None and max(versions, default=0) < self.forward.version

    @property
    def adopted_through(self) -> str:
        return "" if self.rebuild else self.previous.adopted_through

    @property
    def deletions(self) -> list[Deletion]:
        """Those that its new rows could undo."""
        own = [deletion for deletion in self.stored.state.deletions if not deletion.is_followed]
        return [each for each in own if not self.loads_by_batch or min(self.batches, default="~") <= each.through]

    @property
    def loads_by_batch(self) -> bool:
        return self.table.takes_batches and self.slicing.slice_of(self.table.main_input) == "batch"

    def fingerprint_in(self, batch: Batch, name: str) -> str:
        """What an input's slice was when the batch was made. Empty if the batch did not read that input."""
        return batch.fingerprint if name == self.table.main_input else batch.others.get(name, "")

    def key_holding(self, start: date) -> str:
        """The key of the batch, or else of the date, in which one of the run's periods starts."""
        period = self.slicing.period if self.table.takes_batches else Day(self.pipeline.timezone)
        return key_of(period.containing(self.pipeline.batch_period.moment(start)))

    @property
    def writer_name(self) -> str:
        return self.stored_name or f"{self.pipeline.name}.{self.step}"

    @property
    def previous(self) -> Writer:
        """What this step's earlier runs have put into the table."""
        return self.target.writer(self.writer_name)

    @property
    def main(self) -> Input:
        return self.inputs[self.table.main_input]

    @property
    def goes_unit_by_unit(self) -> bool:
        """Whether each unit needs a query of its own, for its result to be the same however many a run takes."""
        table, units = self.table, self.units
        mixes_batches = table.sql or table.python or (table.merge and table.clean and table.clean.dedupe)
        return bool(units) and bool(mixes_batches or self.uses_time or self.date_column or len(units[0].parts) > 1)

    @property
    def has_many_small_units(self) -> bool:
        """Whether the time goes into starting queries, and not into their rows."""
        if not (self.goes_unit_by_unit and len(self.units) >= MANY_UNITS):
            return False

        def share_of(name: str) -> float:
            parts = [part for unit in self.units for part in unit.parts.get(name, ("all",))]
            return len(parts) / len(self.units) / max(1, len(set(parts)))

        return sum(read.byte_count * share_of(name) for name, read in self.inputs.items()) <= SMALL_UNIT_BYTES

    @property
    def uses_time(self) -> bool:
        return not set(self.parameters).isdisjoint(TIME_PARAMETERS)

    @property
    def is_redefined(self) -> bool:
        return not self.previous.is_defined_as(self.definition)

    @property
    def consumed(self) -> dict[str, str]:
        """The fingerprints of the inputs, by which the next run tells whether any has changed."""
        fingerprints = {name: read.fingerprint for name, read in self.inputs.items()}
        return fingerprints | ({":date": self.newest_key} if self.uses_time and not self.date_column else {})

    @property
    def replaced_by(self) -> tuple[str, ...]:
        """The columns whose values `partitions` lists."""
        return (self.date_column,) if self.date_column else self.table.layout.partition_by

    def partition_of(self, folder: str) -> tuple[str | None, ...]:
        """The values that `folder`, of this table or its input, has in `replaced_by`."""
        values = partition_values(folder)
        return tuple(values.get(column) for column in self.replaced_by)

    def bindings(self, start: date | None) -> dict[str, str | date | None]:
        """The value of each parameter for the unit, or the run, that starts at `start`."""
        values: dict[str, str | date | None] = {**self.pipeline.param_values, **dict.fromkeys(TIME_PARAMETERS)}
        if start and self.uses_time:
            values["date"] = Day(self.pipeline.timezone).containing(self.period.moment(start))
            values["start"] = self.period.moment(start)
            values["end"] = self.period.interval(start).end if start.year < date.max.year else None
        return values

    @property
    def labelled_waiting(self) -> dict[str, str]:
        return {self.label(key): reason for key, reason in self.waiting.items()}

    def nothing(self, message: str) -> NothingToDo:
        """The exception that ends the step as having no work, for this reason."""
        state = self.target.state
        return NothingToDo(message, state.version, state.description is not None, self.labelled_waiting)
