"""A read task turns splits of source files into batches of one schema, and sets bad rows aside."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError, MissingInputError
from layoutflow.sizes import MIB
from layoutflow.stores.storage import FileInfo
from layoutflow_spark.read.sources.conversion import convert
from layoutflow_spark.read.sources.faults import Converted
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.tally import Tally

REJECT_SCHEMA = pa.schema([("file", pa.string()), ("raw", pa.string()), ("reason", pa.string())])
BATCH_BYTES = 4 * MIB
MAX_OPENS_ON_DRIVER = 32

MapOnExecutors = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


class FileSplit(NamedTuple):
    """A byte range of a source file. It stands for the rows that start in that range."""

    file: FileInfo
    start: int
    end: int
    folder_values: Mapping[str, str | None]


class RawRows(NamedTuple):
    """Rows as the file has them, before they get their declared types."""

    columns: Mapping[str, pa.Array]
    row_count: int
    raw_texts: Callable[[Sequence[int]], Sequence[str]]
    """Gives the original text of the rows at some positions. It is called for rejected rows only."""
    malformed: Sequence[tuple[str, str]] = ()
    """The text of each record that could not be split into columns, and the reason."""
    has_nulls_marked: bool = False
    """Whether `null_values` are null already, so that a text that still looks like one is text."""


class WantedColumns(NamedTuple):
    """The columns that a reader must deliver, whether the user declared them, and how to parse them."""

    schema: pa.Schema
    is_declared: bool
    options: ReadOptions

    def required_in(self, split: FileSplit) -> set[str]:
        """The columns that the file itself must have."""
        declared = self.schema.names if self.is_declared else ()
        return set(declared) - {*self.options.optional_columns, *split.folder_values}


Reader = Callable[[FileSplit, WantedColumns, Tally], Iterator[RawRows]]


def record_picker(records: Callable[[], Sequence[bytes]]) -> Callable[[Sequence[int]], Sequence[str]]:
    """A `RawRows.raw_texts` function that calls `records` only when it is used."""

    def pick(positions: Sequence[int]) -> list[str]:
        every_record = records()
        return [every_record[position].decode() for position in positions]

    return pick


def as_array(column: pa.ChunkedArray) -> pa.Array:
    """`column` as one array, without the copy that combine_chunks makes of a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


@contextmanager
def errors_naming(path: str) -> Iterator[None]:
    """Adds `path` to the message of each error about the file's content."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}", code=error.code) from None
    except FileNotFoundError:
        raise MissingInputError(
            f"{path} has changed or gone since it was listed. Run again once the delivery is whole.",
            code="input_changed",
        ) from None


def inspect_splits[Result](
    splits: Sequence[FileSplit], look: Callable[[FileSplit], Result], run: MapOnExecutors, is_slow: bool = False
) -> list[Result]:
    """Calls `look` on each split: on the driver if that is quick, else on the executors."""
    named = partial(_in_named_file, look)
    return run(named, splits) if is_slow or len(splits) > MAX_OPENS_ON_DRIVER else [named(split) for split in splits]


def _in_named_file[Result](look: Callable[[FileSplit], Result], split: FileSplit) -> Result:
    with errors_naming(split.file.path):
        return look(split)


@dataclass(frozen=True)
class ReadTask:
    """The splits that one Spark task reads, in order."""

    reader: Reader
    wanted: WantedColumns
    splits: tuple[FileSplit, ...]
    delivery: str
    """The path or pattern that the files were found by."""

    @property
    def byte_count(self) -> int:
        return sum(split.end - split.start for split in self.splits)

    def read(self, reject: Callable[[pa.RecordBatch], None], tally: Tally) -> Iterator[pa.RecordBatch]:
        """Yields the good rows, and hands the others to `reject` in batches of REJECT_SCHEMA."""
        pending: list[pa.RecordBatch] = []
        pending_bytes = 0
        for split in self.splits:
            with errors_naming(split.file.path):
                for rows in self.reader(split, self.wanted, tally):
                    batch = self._typed(rows, split, reject)
                    if batch.num_rows:
                        pending.append(batch)
                        pending_bytes += batch.get_total_buffer_size()
                    # Small files are joined, because all that follows pays for each batch.
                    if pending_bytes >= BATCH_BYTES // 4:
                        yield _joined(pending)
                        pending, pending_bytes = [], 0
        if pending:
            yield _joined(pending)

    def _typed(self, rows: RawRows, split: FileSplit, reject: Callable[[pa.RecordBatch], None]) -> pa.RecordBatch:
        arrays = []
        reasons: dict[int, str] = {}
        for field in self.wanted.schema:
            try:
                values, faults = self._column(field, rows, split)
            except DataError as error:
                raise DataError(f"column {field.name!r}: {error}", code=error.code) from None
            arrays.append(values)
            for position, fault in faults.items():
                reasons.setdefault(position, f"{field.name}: {fault}")
        batch = pa.RecordBatch.from_arrays(arrays, schema=self.wanted.schema)
        rejected = list(rows.malformed)
        if bad := sorted(reasons):
            rejected += zip(rows.raw_texts(bad), (reasons[position] for position in bad), strict=True)
            good = np.ones(rows.row_count, bool)
            good[bad] = False
            batch = batch.filter(good)
        if rejected:
            reject(pa.record_batch([[split.file.path] * len(rejected), *zip(*rejected, strict=True)], REJECT_SCHEMA))
        return batch

    def _column(self, field: pa.Field, rows: RawRows, split: FileSplit) -> Converted:
        """One column in its declared type. The value of a `name=value` folder fills its nulls."""
        found = rows.columns[field.name] if field.name in rows.columns else pa.nulls(rows.row_count)
        options = self.wanted.options.for_column(field.name)
        is_ready = rows.has_nulls_marked and found.type == field.type
        values, faults = Converted(found, {}) if is_ready else convert(found, field.type, options)
        if values.null_count and (text := split.folder_values.get(field.name)) is not None:
            filler, folder_faults = convert(pa.array([text]), field.type, options)
            if folder_faults:
                faults = dict.fromkeys(pc.indices_nonzero(values.is_null()).to_pylist(), folder_faults[0]) | faults
            values = values.fill_null(filler[0])
        return Converted(values, faults)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
