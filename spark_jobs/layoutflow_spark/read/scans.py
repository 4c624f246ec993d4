"""Tasks that yield a step's rows as Arrow batches: from source files, or from a table's own files."""

import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from layoutflow.errors import TableError
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.layout.parquet.footer import row_count_of
from layoutflow.layout.parquet.row_groups import open_in_microseconds, read_row_group
from layoutflow.layout.planner import pack, pack_in_order
from layoutflow.sizes import MIB
from layoutflow.stores.registry import storage_for
from layoutflow_spark.read.sources import REJECT_SCHEMA, ReadTask, Tally
from layoutflow_spark.read.sources.splitting import MAX_TASK_BYTES, MIN_TASK_BYTES, OPENING_COST_BYTES

FILES_IN_FLIGHT = 16
EXAMPLE_COUNT = 3
POSITION = "_layoutflow_position"
"""A column that rises with a row's place in its delivery: by file path, and then within the file."""


@dataclass
class ReadCounts:
    """How many rows of each batch were read and rejected, and where the rejected ones were put."""

    read: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    reject_files: list[tuple[str, str]] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    tallies: dict[str, Tally] = field(default_factory=dict)
    """The readers' notes on each delivery."""

    @property
    def skipped(self) -> Counter[str]:
        return sum((tally.skipped for tally in self.tallies.values()), Counter())

    def add(self, other: ReadCounts) -> None:
        self.read.update(other.read)
        self.rejected.update(other.rejected)
        self.reject_files += other.reject_files
        self.examples = (self.examples + other.examples)[:EXAMPLE_COUNT]
        for delivery, tally in other.tallies.items():
            self.tallies.setdefault(delivery, Tally()).add(tally)


class Rows(NamedTuple):
    """Some rows on their way to the writer."""

    batch: pa.RecordBatch
    folder: str | None = None
    """Their partition's folder, if it is known already."""


class Scan(Protocol):
    """One task's share of the rows to read."""

    def rows(self, read_counts: ReadCounts) -> Iterator[Rows]: ...


def constant(value: object, kind: pa.DataType, length: int) -> pa.Array:
    return pa.repeat(pa.scalar(value).cast(kind), length)


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch in this schema. Columns are matched by name, and one that the batch lacks is null."""
    if batch.schema.equals(schema):
        return batch
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [
        present[column.name].cast(column.type) if column.name in present else pa.nulls(len(batch), column.type)
        for column in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


@dataclass(frozen=True)
class SourceScan:
    """One task's share of a delivery."""

    task: ReadTask
    batch: str
    day: date
    day_type: pa.DataType
    adds_batch_column: bool
    staging: str
    first_position: int | None = None
    """Where this task's values of POSITION start; None for no such column."""

    def rows(self, read_counts: ReadCounts) -> Iterator[Rows]:
        name, writer = f"rejects-{uuid.uuid4().hex}.parquet", None

        def reject(rows: pa.RecordBatch) -> None:
            nonlocal writer
            if not len(rows):
                return
            if writer is None:
                schema = REJECT_SCHEMA.append(pa.field(BATCH_COLUMN, self.day_type))
                storage = storage_for(self.staging)
                writer = pq.ParquetWriter(storage.inner(f"{self.staging}/{name}"), schema, storage.filesystem)
                read_counts.reject_files.append((self.batch, name))
                read_counts.examples += [
                    f"{row['file']}: {row['reason']}, in {row['raw']!r:.120}"
                    for row in rows[:EXAMPLE_COUNT].to_pylist()
                ]
            writer.write_batch(self._stamped(rows))
            read_counts.rejected[self.batch] += len(rows)
            read_counts.read[self.batch] += len(rows)

        position = self.first_position
        for batch in self.task.read(reject, read_counts.tallies.setdefault(self.task.delivery, Tally())):
            if position is not None:
                batch = batch.append_column(POSITION, pa.array(np.arange(position, position := position + len(batch))))
            read_counts.read[self.batch] += len(batch)
            yield Rows(self._stamped(batch) if self.adds_batch_column else batch)
        if writer is not None:
            writer.close()

    def _stamped(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        others = batch.select([name for name in batch.schema.names if name != BATCH_COLUMN])
        return others.append_column(BATCH_COLUMN, constant(self.day, self.day_type, len(batch)))


@dataclass(frozen=True)
class SourceScans:
    """Several small deliveries in one task, since a task costs more than reading one."""

    scans: Sequence[SourceScan]

    @classmethod
    def packed(cls, scans: Sequence[SourceScan], parallelism: int) -> list[SourceScans]:
        """The scans keep their order. Those that fill a task already stay alone."""
        costs = [scan.task.byte_count + OPENING_COST_BYTES * len(scan.task.splits) for scan in scans]
        budget = min(max(sum(costs) / (4 * parallelism), MIN_TASK_BYTES / 2), MAX_TASK_BYTES / 2)
        return [cls(scans[run.start : run.stop]) for run in pack_in_order(costs, budget)]

    def rows(self, read_counts: ReadCounts) -> Iterator[Rows]:
        return (rows for scan in self.scans for rows in scan.rows(read_counts))


@dataclass(frozen=True)
class TableScan:
    """One task's share of a table's files."""

    path: str
    partition_types: Mapping[str, pa.DataType] | None
    """To turn folder names back into columns. None: the rows stay in their folders."""
    batches: Collection[str] | None = None
    """The batches whose rows are read; None for all."""
    keeps_batches: bool = True
    """False inverts `batches`, to read every batch but those."""
    open_parquet: Callable[[pa.NativeFile], pq.ParquetFile] = open_in_microseconds
    renames: Mapping[str, str] = field(default_factory=dict)
    splits: Sequence[tuple[DataFile, int, int]] = ()
    """Each is a file, the number of the part of its row groups to read, and the count of parts."""

    def over(self, files: Sequence[DataFile], parallelism: int) -> list[TableScan]:
        """Shares the files out among tasks, and returns a copy of this scan for each."""
        counts = [max(1, ceil(file.bytes / MAX_TASK_BYTES)) for file in files]
        splits = [(file, index, count) for file, count in zip(files, counts, strict=True) for index in range(count)]
        costs = [file.bytes / count + OPENING_COST_BYTES for file, _, count in splits]
        runs = sorted(pack(costs, parallelism, 8 * MIB, MAX_TASK_BYTES), key=lambda run: run.start)
        return [replace(self, splits=splits[run.start : run.stop]) for run in runs]

    def rows(self, read_counts: ReadCounts) -> Iterator[Rows]:
        sources = storage_for(self.path).prefetch(self._open, [file for file, _, _ in self.splits], FILES_IN_FLIGHT)
        for (file, index, count), source in zip(self.splits, sources, strict=True):
            values = partition_values(file.folder)
            for batch in self._batches_of(file, source, index, count):
                read_counts.read[""] += len(batch)
                for name, kind in (self.partition_types or {}).items():
                    batch = batch.append_column(name, constant(values[name], kind, len(batch)))
                if self.renames:
                    batch = batch.rename_columns([self.renames.get(name, name) for name in batch.schema.names])
                yield Rows(batch, file.folder if self.partition_types is None else None)

    def _open(self, file: DataFile) -> pa.NativeFile:
        """A small file is fetched whole, since on an object store its time goes into waiting for requests."""
        source = storage_for(self.path).open(f"{self.path}/{file.path}")
        if source.size() > MIB:
            return source
        with source:
            return pa.BufferReader(source.read_buffer())

    def _batches_of(self, file: DataFile, source: pa.NativeFile, index: int, count: int) -> Iterator[pa.RecordBatch]:
        path = f"{self.path}/{file.path}"
        with source:
            parquet = self.open_parquet(source)
            if file.rows and (row_count := row_count_of(parquet.metadata)) != file.rows:
                raise TableError(
                    f"{path} has {row_count:,} rows, not the {file.rows:,} that were committed. "
                    "Restore it, or run with --rebuild.",
                    code="damaged_table",
                )
            groups = range(parquet.num_row_groups * index // count, parquet.num_row_groups * (index + 1) // count)
            for group in groups:
                described = parquet.metadata.row_group(group)
                rows_in_8_mib = 8 * MIB * described.num_rows // max(described.total_byte_size, 1)
                for batch in read_row_group(parquet, path, group, min(max(rows_in_8_mib, 16), 65_536)):
                    yield self._filtered(batch, file)

    def _filtered(self, batch: pa.RecordBatch, file: DataFile) -> pa.RecordBatch:
        if self.batches is None or {key in self.batches for key in file.batches} == {self.keeps_batches}:
            return batch
        named = pc.is_in(batch[BATCH_COLUMN], pa.array(list(self.batches), pa.string()).cast(batch[BATCH_COLUMN].type))
        return batch.filter(named if self.keeps_batches else pc.invert(named))
