"""The unit of reading: some pieces of files, in; batches of one schema and rejected rows, out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError, MissingInputError
from layoutflow.sizes import MIB
from layoutflow.stores.storage import FileInfo
from layoutflow_spark.read.sources.conversion import convert
from layoutflow_spark.read.sources.faults import Converted
from layoutflow_spark.read.sources.options import ReadOptions

REJECT_SCHEMA = pa.schema([("file", pa.string()), ("raw", pa.string()), ("reason", pa.string())])
BATCH_BYTES = 4 * MIB
MAX_OPENS_ON_DRIVER = 32

Result = TypeVar("Result")
Run = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


class Piece(NamedTuple):
    """The rows of a file that start in a range of its bytes."""

    file: FileInfo
    start: int
    end: int
    folder_values: Mapping[str, str | None]


class Rows(NamedTuple):
    """Rows as the file has them, before they get their declared types."""

    columns: Mapping[str, pa.Array]
    row_count: int
    raw_texts: Callable[[Sequence[int]], Sequence[str]]
    """The text of the rows at these positions. Only bad rows pay for it."""
    malformed: Sequence[tuple[str, str]] = ()
    """Raw text and reason of what never became a row."""


class Wanted(NamedTuple):
    schema: pa.Schema
    is_declared: bool
    options: ReadOptions

    def required_in(self, piece: Piece) -> set[str]:
        """The columns that the file itself must have."""
        declared = self.schema.names if self.is_declared else ()
        return set(declared) - {*self.options.optional_columns, *piece.folder_values}


Reader = Callable[[Piece, Wanted], Iterator[Rows]]


def picking_from(records: Callable[[], Sequence[bytes]]) -> Callable[[Sequence[int]], Sequence[str]]:
    def pick(positions: Sequence[int]) -> list[str]:
        every_record = records()
        return [every_record[position].decode() for position in positions]

    return pick


def whole(column: pa.ChunkedArray) -> pa.Array:
    """combine_chunks copies even a lone chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


@contextmanager
def naming_file(path: str) -> Iterator[None]:
    """Puts the file's name on whatever goes wrong in it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise MissingInputError(
            f"{path} has changed or gone since it was listed. Run again once the delivery is whole."
        ) from None


def look_into(
    pieces: Sequence[Piece], look: Callable[[Piece], Result], run: Run, is_slow: bool = False
) -> list[Result]:
    """For planning: few quick looks are taken here, and others on the executors."""
    named = partial(_in_named_file, look)
    return run(named, pieces) if is_slow or len(pieces) > MAX_OPENS_ON_DRIVER else [named(piece) for piece in pieces]


def _in_named_file(look: Callable[[Piece], Result], piece: Piece) -> Result:
    with naming_file(piece.file.path):
        return look(piece)


@dataclass(frozen=True)
class ReadTask:
    reader: Reader
    wanted: Wanted
    pieces: tuple[Piece, ...]

    @property
    def byte_count(self) -> int:
        return sum(piece.end - piece.start for piece in self.pieces)

    def read(self, reject: Callable[[pa.RecordBatch], None]) -> Iterator[pa.RecordBatch]:
        """Yields the good rows, and hands the others to `reject` in batches of REJECT_SCHEMA."""
        pending: list[pa.RecordBatch] = []
        pending_bytes = 0
        for piece in self.pieces:
            with naming_file(piece.file.path):
                for rows in self.reader(piece, self.wanted):
                    batch = self._typed(rows, piece, reject)
                    if batch.num_rows:
                        pending.append(batch)
                        pending_bytes += batch.get_total_buffer_size()
                    # Small files are joined, because all that follows pays for each batch.
                    if pending_bytes >= BATCH_BYTES // 4:
                        yield _joined(pending)
                        pending, pending_bytes = [], 0
        if pending:
            yield _joined(pending)

    def _typed(self, rows: Rows, piece: Piece, reject: Callable[[pa.RecordBatch], None]) -> pa.RecordBatch:
        arrays = []
        reasons: dict[int, str] = {}
        for field in self.wanted.schema:
            try:
                values, faults = self._column(field, rows, piece)
            except DataError as error:
                raise DataError(f"column {field.name!r}: {error}") from None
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
            reject(pa.record_batch([[piece.file.path] * len(rejected), *zip(*rejected, strict=True)], REJECT_SCHEMA))
        return batch

    def _column(self, field: pa.Field, rows: Rows, piece: Piece) -> Converted:
        """The file's values, and where it has none, its folder's."""
        found = rows.columns[field.name] if field.name in rows.columns else pa.nulls(rows.row_count)
        values, faults = convert(found, field.type, self.wanted.options)
        if values.null_count and (text := piece.folder_values.get(field.name)) is not None:
            filler, folder_faults = convert(pa.array([text]), field.type, self.wanted.options)
            if folder_faults:
                faults = dict.fromkeys(pc.indices_nonzero(values.is_null()).to_pylist(), folder_faults[0]) | faults
            values = values.fill_null(filler[0])
        return Converted(values, faults)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
