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
from layoutflow_spark.read.scans import POSITION, ReadCounts, Scan, SourceScan, TableScan
from layoutflow_spark.read.sources import ReadPlan, plan_read
from layoutflow_spark.read.sources.splitting import OPENING_COST_BYTES
from layoutflow_spark.read.staged_input import stage_scan
from layoutflow_spark.tasks import Workers

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LARGE_UNSPLITTABLE_BYTES = 256 * MIB


class StepInputs:
    """The inputs of one change."""

    def __init__(self, engine: Engine, change: Change, staging: str) -> None:
        self.engine, self.change, self._staging = engine, change, staging
        self.read_counts = ReadCounts()
        """The rows read and rejected of the main input, and the rows rejected of the others."""
        self.findings: list[Finding] = []
        self._plans: dict[str, dict[str, ReadPlan]] = {}

    def workers(self, read: Input) -> Workers:
        file_count = (
            sum(len(delivery.files) for delivery in read.deliveries.values()) if isinstance(read, FileInput) else 0
        )
        return self.engine.workers(read.byte_count + file_count * OPENING_COST_BYTES // 4)

    def columns(self, read: FileInput | TableInput) -> dict[str, str]:
        """The input's columns and types. Empty for a source that has neither files nor declared columns."""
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
            self.read_counts.read[""] = read.row_count if isinstance(read, TableInput) and is_counted else frame.count()
            if self.change.stamps_batches and not (isinstance(read, TableInput) and read.batches is not None):
                frame = frame.withColumn(BATCH_COLUMN, F.lit(self.change.period.parse(max(self.change.batches))))
        return frame

    def count(self, read: Input, task_counts: Iterable[ReadCounts]) -> None:
        """Adds up what tasks read, and stops the step if a batch has more rejected rows than it may."""
        total = ReadCounts()
        for read_counts in task_counts:
            total.add(read_counts)
        self.require_few_rejected(total, read.name)
        if read is not self.change.main:
            total.read = total.rejected
        self.read_counts.add(total)

    def require_few_rejected(self, read_counts: ReadCounts, name: str) -> None:
        allowed = self.change.table.max_rejected
        for batch, rejected in read_counts.rejected.items():
            read = read_counts.read[batch] or read_counts.read.total()
            if rejected > (round(allowed * read, 3) if allowed < 1 else allowed):
                raise DataError(
                    f"{rejected:,} of {read:,} rows of {name} were rejected; max_rejected is {allowed:g}. Nothing was "
                    "published. Correct them, or raise max_rejected to send them to the rejects table.\n  "
                    + "\n  ".join(read_counts.examples),
                    code="too_many_rejected",
                )

    def _stamps(self, read: Input) -> bool:
        return read is self.change.main and self.change.stamps_batches

    def _numbers_rows(self, read: Input) -> bool:
        """Whether rows get POSITION, by which a merge keeps file order. Not for code with `*`, which would see it."""
        table = self.change.table
        expressions = [*table.clean.derive.values(), table.clean.where or ""] if table.clean else []
        takes_all_columns = table.sql or table.python or any(re.search(r"[(,]\s*\*", text) for text in expressions)
        return self.change.upserts and read is self.change.main and not takes_all_columns

    def _batch_of(self, key: str) -> tuple[str, date]:
        """The batch that a delivery's rows go to, and its day. An undated one goes to the newest being written."""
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

        from layoutflow_spark.read.parquet_frame import parquet_frame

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
        task_counts = [read_counts for _, read_counts in staged]
        frames = (
            [parquet_frame(self.engine.spark, [path for path, _ in staged], columns)] if staged or not plain else []
        )
        for key, plan in plain.items():
            batch, day = self._batch_of(key)
            frame = parquet_frame(self.engine.spark, [file.path for file in read.deliveries[key].files], columns)
            frames.append(frame.withColumn(BATCH_COLUMN, F.lit(day)) if self._stamps(read) else frame)
            task_counts.append(ReadCounts())
            task_counts[-1].read[batch] = plan.plain_parquet_rows or 0
        self.count(read, task_counts)
        return reduce(DataFrame.unionByName, frames)
