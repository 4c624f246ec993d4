"""Opens a step's inputs, as Arrow scans or as DataFrames, and keeps count of what was read and rejected."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property, partial, reduce
from itertools import count, islice
from typing import TYPE_CHECKING, NamedTuple

from layoutflow.audit.rules import finding
from layoutflow.errors import DataError
from layoutflow.formats.records import WHOLE_INPUT
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.column_types import parse_type, to_columns
from layoutflow.model.expressions import constant
from layoutflow.model.periods import start_of
from layoutflow.plan.change import Change, Unit
from layoutflow.plan.inputs import FileInput, Input, TableInput
from layoutflow.plan.slices import NO_DATE
from layoutflow.results import Finding
from layoutflow.sizes import MIB, format_size
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import POSITION, ReadCounts, Scan, SourceScan, SourceScans, TableScan
from layoutflow_spark.read.sources import ReadPlan, plan_read
from layoutflow_spark.read.sources.splitting import OPENING_COST_BYTES
from layoutflow_spark.read.staged_input import stage_scans
from layoutflow_spark.tasks import Workers

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LARGE_UNSPLITTABLE_BYTES = 256 * MIB


class _Parsed(NamedTuple):
    """One delivery, as Parquet files that Spark can read."""

    paths: Sequence[str]
    is_staged: bool


class StepInputs:
    """The inputs of one change."""

    def __init__(self, engine: Engine, change: Change, staging: str) -> None:
        self.engine, self.change, self._staging = engine, change, staging
        self.read_counts = ReadCounts()
        """The rows read and rejected of the inputs that bring rows, and the rows rejected of the others."""
        self.rows_by_input: dict[str, int] = {}
        self.rejected_by_input: dict[str, int] = {}
        self.findings: list[Finding] = []
        self._plans: dict[str, dict[str, ReadPlan]] = {}
        self._parsed: dict[str, dict[str, _Parsed]] = {}
        self._frames: dict[tuple[str, tuple[str, ...] | None], DataFrame] = {}

    def workers(self, read: Input) -> Workers:
        file_count = (
            sum(len(delivery.files) for delivery in read.deliveries.values()) if isinstance(read, FileInput) else 0
        )
        return self.engine.workers(read.byte_count + file_count * OPENING_COST_BYTES // 4)

    def columns(self, read: FileInput | TableInput) -> dict[str, str]:
        """The input's columns and types. Empty for a source that has neither files nor declared columns."""
        if isinstance(read, TableInput):
            return dict(read.description.columns)
        columns: dict[str, str] = {} if read.deliveries else dict(read.source.columns)
        for key, plan in self._plans_of(read).items():
            # Taken one by one, these would stop at the period that lacks the column. So they must be taken so.
            if len(self.change.periods) > 1 and plan.schema and (lacking := columns.keys() - set(plan.schema.names)):
                raise DataError(
                    f"Source {read.name}: {min(lacking)!r} is missing on {key}. Declare the columns.",
                    code="missing_column",
                )
            for name, kind in to_columns(plan.schema).items():
                if columns.setdefault(name, kind) != kind:
                    raise DataError(
                        f"Source {read.name}: {name!r} is {kind} on {key}, but {columns[name]} before. "
                        "Declare its type in columns.",
                        code="type_mismatch",
                    )
        return columns | ({BATCH_COLUMN: self.change.period.column_type} if columns and self._stamps(read) else {})

    def scans(self, read: FileInput | TableInput) -> Sequence[Scan]:
        if isinstance(read, TableInput):
            types = {name: parse_type(read.description.columns[name]) for name in read.description.layout.partition_by}
            return TableScan(read.path, types, read.batches).over(read.files, self.workers(read).parallelism)
        scans = [scan for found in self._source_scans(read).values() for scan in found]
        return SourceScans.packed(scans, self.workers(read).parallelism)

    def frames(self, unit: Unit | None) -> dict[str, DataFrame]:
        """Each input's slice for one unit; for None, all that the change reads."""
        frames = {}
        for name, read in self.change.inputs.items():
            parts = tuple(unit.parts[name]) if unit and name in unit.parts else None
            if (name, parts) not in self._frames:
                self._frames[name, parts] = self._frame(read, parts)
            frames[name] = self._frames[name, parts]
        return frames

    def count(self, read: Input, task_counts: Iterable[ReadCounts]) -> None:
        """Adds up what tasks read, and stops the step if a batch has more rejected rows than it may."""
        total = ReadCounts()
        for read_counts in task_counts:
            total.add(read_counts)
        self.require_few_rejected(total, read.name)
        for delivery, tally in total.tallies.items():
            tally.require_declared_shape(delivery)
        self.rows_by_input[read.name] = total.read.total()
        self.rejected_by_input[read.name] = total.rejected.total()
        if read.name not in self._bringing_rows:
            total.read = total.rejected
        self.read_counts.add(total)

    def require_few_rejected(self, read_counts: ReadCounts, name: str) -> None:
        allowed = self.change.table.max_rejected
        for batch, rejected in read_counts.rejected.items():
            read = read_counts.read[batch] or read_counts.read.total()
            if rejected > (round(allowed * read, 3) if allowed < 1 else allowed):
                raise DataError(
                    f"{rejected:,} of {read:,} rows of {name}{self._naming(batch)} were rejected; "
                    f"max_rejected is {allowed:g}. Nothing was published. "
                    "Correct them, or raise max_rejected to send them to the rejects table.\n  "
                    + "\n  ".join(read_counts.examples),
                    code="too_many_rejected",
                )

    def _naming(self, batch: str) -> str:
        return (
            f" for {self.change.label(batch)}" if len(self.change.batches) > 1 and batch in self.change.batches else ""
        )

    @cached_property
    def _bringing_rows(self) -> Collection[str]:
        return self.change.slicing.spread or self.change.table.row_inputs

    def _stamps(self, read: Input) -> bool:
        return self.change.stamps_batches and (read is self.change.main or read.name in self.change.slicing.spread)

    def _frame(self, read: Input, parts: Sequence[str] | None) -> DataFrame:
        from pyspark.sql import functions as F

        from layoutflow_spark.formats.tables import snapshot_frame, table_frame

        if isinstance(read, FileInput):
            return self._source_frame(read, list(read.deliveries) if parts is None else parts)
        spark = self.engine.spark
        if isinstance(read, TableInput):
            frame = table_frame(spark, read if parts is None else read.only(parts))
        else:
            frame = snapshot_frame(spark, read)
        if read.name not in self.rows_by_input:
            # A step's rows are checked against this count.
            is_exact = read is not self.change.main or (isinstance(read, TableInput) and read.has_exact_count)
            whole = (
                table_frame(spark, read)
                if parts is not None and isinstance(read, TableInput) and not is_exact
                else frame
            )
            self.count(read, [ReadCounts(Counter({"": read.row_count if is_exact else whole.count()}))])
        if self._stamps(read) and not (isinstance(read, TableInput) and read.batches is not None):
            frame = frame.withColumn(BATCH_COLUMN, F.expr(constant(start_of(max(self.change.batches)))))
        return frame

    def _numbers_rows(self, read: Input) -> bool:
        """Whether rows get POSITION, by which a merge keeps file order. Not for code with `*`, which would see it."""
        table = self.change.table
        expressions = [*table.clean.derive.values(), table.clean.where or ""] if table.clean else []
        takes_all_columns = table.sql or table.python or any(re.search(r"[(,]\s*\*", text) for text in expressions)
        return self.change.upserts and read is self.change.main and not takes_all_columns

    @cached_property
    def _batch_reading(self) -> dict[tuple[str, str], str]:
        return {
            (name, part): unit.key for unit in self.change.units for name, parts in unit.parts.items() for part in parts
        }

    def _batch_of(self, read: FileInput, key: str) -> tuple[str, date]:
        """The batch that a delivery's rows go to, and its start. That of several is the newest."""
        batch = self._batch_reading.get((read.name, key)) or max(self.change.batches, default=WHOLE_INPUT)
        run_start = self.change.period.containing(self.change.pipeline.batch_period.moment(self.change.periods[-1]))
        return batch, run_start if batch in (WHOLE_INPUT, NO_DATE) else start_of(batch)

    def _source_scans(self, read: FileInput) -> dict[str, list[SourceScan]]:
        numbers, kind = count(), parse_type(self.change.period.column_type)
        return {
            key: [
                SourceScan(
                    task,
                    *self._batch_of(read, key),
                    kind,
                    self._stamps(read),
                    self._staging,
                    first_position=next(numbers) << 40 if self._numbers_rows(read) else None,
                )
                for task in plan.tasks
            ]
            for key, plan in self._plans_of(read).items()
        }

    def _plans_of(self, read: FileInput) -> dict[str, ReadPlan]:
        if read.name not in self._plans:
            plans = self._plans[read.name] = {}
            for key, delivery in read.deliveries.items():
                workers, timezone = self.workers(read.only([key])), self.change.pipeline.timezone
                plans[key] = plan_read(
                    read.source, delivery, timezone=timezone, parallelism=workers.parallelism, run=workers.map
                )
            large = sorted(
                (file for plan in plans.values() for file in plan.unsplittable if file.size > LARGE_UNSPLITTABLE_BYTES),
                key=lambda file: -file.size,
            )
            if large:
                message = f"{len(large):,} file(s) of {read.name} are large, and only one task can read each."
                worst = [f"{file.path} ({format_size(file.size)})" for file in large]
                remedy = "Have them delivered in parts, uncompressed, or as Parquet."
                self.findings.append(
                    finding("unsplittable_input", message, large[0].size, LARGE_UNSPLITTABLE_BYTES, remedy, worst)
                )
        return self._plans[read.name]

    def _source_frame(self, read: FileInput, keys: Sequence[str]) -> DataFrame:
        from pyspark.sql import DataFrame
        from pyspark.sql import functions as F

        from layoutflow_spark.read.parquet_frame import parquet_frame

        if not (columns := self.columns(read)):
            raise DataError(
                f"Source {read.name} has no files to take its columns from. Declare its columns.", code="missing_column"
            )
        columns |= {POSITION: "bigint"} if self._numbers_rows(read) else {}
        if read.name not in self._parsed:
            self._parsed[read.name] = self._parse(read, columns)
        parsed = {key: self._parsed[read.name][key] for key in keys}
        staged = [path for files in parsed.values() if files.is_staged for path in files.paths]
        plain = {key: files.paths for key, files in parsed.items() if not files.is_staged}
        frames = [parquet_frame(self.engine.spark, staged, columns)] if staged or not plain else []
        for key, paths in plain.items():
            frame, batch = (
                parquet_frame(self.engine.spark, paths, columns),
                F.expr(constant(self._batch_of(read, key)[1])),
            )
            frames.append(frame.withColumn(BATCH_COLUMN, batch) if self._stamps(read) else frame)
        return reduce(DataFrame.unionByName, frames)

    def _parse(self, read: FileInput, columns: Mapping[str, str]) -> dict[str, _Parsed]:
        """Parses a source once into staged Parquet, which Spark can prune, size and read again."""
        plans, parsed, task_counts = self._plans_of(read), {}, []
        if len(plans) <= 8 and not self._numbers_rows(read):
            for key, plan in plans.items():
                if plan.plain_parquet_rows is not None:
                    parsed[key] = _Parsed([file.path for file in read.deliveries[key].files], is_staged=False)
                    task_counts.append(ReadCounts(Counter({self._batch_of(read, key)[0]: plan.plain_parquet_rows})))
        scans = {key: found for key, found in self._source_scans(read).items() if key not in parsed}
        flat = [scan for found in scans.values() for scan in found]
        workers = self.workers(read)
        tasks = workers.map(partial(stage_scans, self._staging, columns), SourceScans.packed(flat, workers.parallelism))
        staged = [file for files in tasks for file in files]
        self.count(read, task_counts + [read_counts for _, read_counts in staged])
        paths = (path for path, _ in staged)
        return parsed | {key: _Parsed(list(islice(paths, len(found))), is_staged=True) for key, found in scans.items()}
