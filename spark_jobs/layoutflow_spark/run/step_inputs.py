"""Opens a step's inputs, as Arrow scans or as DataFrames, and keeps count of what was read and rejected."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from functools import partial, reduce
from typing import TYPE_CHECKING

from layoutflow.audit.rules import finding
from layoutflow.errors import DataError
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.column_types import parse_type, to_columns
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import FileInput, Input, TableInput
from layoutflow.results import Finding
from layoutflow.sizes import MIB, format_size
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import OPENING_COST_BYTES, POSITION, Scan, SourceScan, TableScan, Tally
from layoutflow_spark.read.sources import ReadPlan, plan_read
from layoutflow_spark.read.staged_input import stage_scan
from layoutflow_spark.tasks import Workers

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LARGE_UNSPLITTABLE_BYTES = 256 * MIB


class StepInputs:
    """The inputs of one change."""

    def __init__(self, engine: Engine, change: Change, staging: str) -> None:
        self.engine, self.change, self._staging = engine, change, staging
        self.tally = Tally()
        """The rows read and rejected of the main input, and the rows rejected of the others."""
        self.findings: list[Finding] = []
        self._plans: dict[str, dict[str, ReadPlan]] = {}

    def workers(self, read: Input) -> Workers:
        file_count = (
            sum(len(delivery.files) for delivery in read.deliveries.values()) if isinstance(read, FileInput) else 0
        )
        return self.engine.workers(read.byte_count + file_count * OPENING_COST_BYTES // 4)

    def columns(self, read: FileInput | TableInput) -> dict[str, str]:
        """Empty for a source that has neither files nor declared columns."""
        if isinstance(read, TableInput):
            return dict(read.description.columns)
        columns: dict[str, str] = {}
        for key, plan in self._plans_of(read).items():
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
        return [scan for key in read.deliveries for scan in self._source_scans(read, key)]

    def frame(self, read: Input) -> "DataFrame":
        from pyspark.sql import functions as F

        from layoutflow_spark.formats.tables import snapshot_frame, table_frame

        if isinstance(read, FileInput):
            return self._source_frame(read)
        if isinstance(read, TableInput):
            frame = table_frame(self.engine.spark, read)
        else:
            frame = snapshot_frame(self.engine.spark, read)
        if read is self.change.main:
            is_counted = isinstance(read, TableInput) and read.snapshot.is_read_by_file
            self.tally.read[""] = read.row_count if isinstance(read, TableInput) and is_counted else frame.count()
            if self.change.stamps_batches and not (isinstance(read, TableInput) and read.batches is not None):
                frame = frame.withColumn(BATCH_COLUMN, F.lit(self.change.period.parse(max(self.change.batches))))
        return frame

    def count(self, read: Input, tallies: Iterable[Tally]) -> None:
        """Adds up what tasks read, and stops the step if a batch has more rejected rows than it may."""
        total = Tally()
        for tally in tallies:
            total.add(tally)
        self.require_few_rejected(total, read.name)
        if read is not self.change.main:
            total.read = total.rejected
        self.tally.add(total)

    def require_few_rejected(self, tally: Tally, name: str) -> None:
        allowed = self.change.table.max_rejected
        for batch, rejected in tally.rejected.items():
            read = tally.read[batch] or tally.read.total()
            if rejected > (round(allowed * read, 3) if allowed < 1 else allowed):
                raise DataError(
                    f"{rejected:,} of {read:,} rows of {name} were rejected; max_rejected is {allowed:g}. Nothing was "
                    "published. Correct them, or raise max_rejected to send them to the rejects table.\n  "
                    + "\n  ".join(tally.examples),
                    code="too_many_rejected",
                )

    def _stamps(self, read: Input) -> bool:
        return read is self.change.main and self.change.stamps_batches

    def _numbers_rows(self, read: Input) -> bool:
        """A merge applies a key's changes in file order. Code that takes `*` would see the numbers, so it gets none."""
        table = self.change.table
        expressions = [*table.clean.derive.values(), table.clean.where or ""] if table.clean else []
        takes_all_columns = table.sql or table.python or any(re.search(r"[(,]\s*\*", text) for text in expressions)
        return self.change.upserts and read is self.change.main and not takes_all_columns

    def _batch_of(self, key: str) -> tuple[str, date]:
        """An input without batches of its own belongs to the newest one that is being written."""
        batch = key if key in self.change.batches else max(self.change.batches)
        return batch, self.change.period.parse(batch) if self.change.stamps_batches else self.change.day

    def _source_scans(self, read: FileInput, key: str) -> list[SourceScan]:
        return [
            SourceScan(
                task,
                *self._batch_of(key),
                parse_type(self.change.period.column_type),
                self._stamps(read),
                self._staging,
                first_position=number << 40 if self._numbers_rows(read) else None,
            )
            for number, task in enumerate(self._plans_of(read)[key].tasks)
        ]

    def _plans_of(self, read: FileInput) -> dict[str, ReadPlan]:
        if read.name not in self._plans:
            workers, timezone = self.workers(read), self.change.pipeline.timezone
            plans = self._plans[read.name] = {
                key: plan_read(
                    read.source, delivery, timezone=timezone, parallelism=workers.parallelism, run=workers.map
                )
                for key, delivery in read.deliveries.items()
            }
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

    def _source_frame(self, read: FileInput) -> "DataFrame":
        """A source's rows. They are parsed once into staged Parquet, which Spark can prune, size and read again."""
        from pyspark.sql import DataFrame
        from pyspark.sql import functions as F

        from layoutflow_spark.formats.parquet import parquet_frame

        columns, plans = self.columns(read), self._plans_of(read)
        if not columns:
            raise DataError(
                f"Source {read.name} has no files to take its columns from. Declare its columns.", code="missing_column"
            )
        is_numbered = self._numbers_rows(read)
        columns |= {POSITION: "bigint"} if is_numbered else {}
        may_be_plain = len(plans) <= 8 and not is_numbered
        plain = {key: plan for key, plan in plans.items() if may_be_plain and plan.plain_parquet_rows is not None}
        scans = [scan for key in plans.keys() - plain.keys() for scan in self._source_scans(read, key)]
        staged = self.workers(read).map(partial(stage_scan, self._staging, columns), scans)
        tallies = [tally for _, tally in staged]
        frames = (
            [parquet_frame(self.engine.spark, [path for path, _ in staged], columns)] if staged or not plain else []
        )
        for key, plan in plain.items():
            batch, day = self._batch_of(key)
            frame = parquet_frame(self.engine.spark, [file.path for file in read.deliveries[key].files], columns)
            frames.append(frame.withColumn(BATCH_COLUMN, F.lit(day)) if self._stamps(read) else frame)
            tallies.append(Tally())
            tallies[-1].read[batch] = plan.plain_parquet_rows or 0
        self.count(read, tallies)
        return reduce(DataFrame.unionByName, frames)
