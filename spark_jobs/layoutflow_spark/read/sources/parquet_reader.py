"""Reads Parquet source files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.errors import DataError
from layoutflow.layout.parquet.calendar import has_legacy_calendar
from layoutflow.layout.parquet.footer import retyped_for_reading, row_count_of
from layoutflow.sizes import MIB
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo
from layoutflow_spark.read.private_pyarrow import set_batch_size
from layoutflow_spark.read.sources import int96
from layoutflow_spark.read.sources.names import check_column_count, locate
from layoutflow_spark.read.sources.tally import Tally
from layoutflow_spark.read.sources.tasks import BATCH_BYTES, FileSplit, RawRows, WantedColumns, errors_naming
from layoutflow_spark.read.sources.text_blocks import damage_as_data_error

FIRST_BATCH_ROWS = 1024
MAX_BATCH_ROWS = 128 * 1024
# Spark's old calendar agrees with today's from these days on: 1582-10-15 and 1900-01-01.
_SAME_CALENDAR_FROM = {"date": np.datetime64("1582-10-15"), "timestamp": np.datetime64("1900-01-01")}


class Footer(NamedTuple):
    """What planning needs from a Parquet file's footer."""

    schema: pa.Schema
    row_count: int
    group_starts: Sequence[int]
    spark_reads_alike: bool
    """Whether Spark's reader and this one give the same values."""


class _Opened(NamedTuple):
    parquet: pq.ParquetFile
    """Gives ENUM as strings, and INT96 as its bytes."""
    stated: pq.ParquetFile
    """The same file under its own schema."""

    @property
    def retyped(self) -> dict[str, pa.DataType]:
        """The stated type of each column that has ENUM or INT96 in it."""
        pairs = zip(self.stated.schema_arrow, self.parquet.schema_arrow, strict=True)
        return {stated.name: stated.type for stated, read in pairs if stated.type != read.type}


@contextmanager
def _opened(file: FileInfo) -> Iterator[_Opened]:
    storage = storage_for(file.path)
    with damage_as_data_error("Parquet", storage), storage.open(file.path) as source:
        opened = partial(pq.ParquetFile, source, pre_buffer=False, buffer_size=MIB, page_checksum_verification=True)
        stated = opened()
        is_retyped = any(leaf.physical_type == "INT96" or leaf.logical_type.type == "ENUM" for leaf in stated.schema)
        yield _Opened(opened(metadata=retyped_for_reading(source)) if is_retyped else stated, stated)


def footer_of(split: FileSplit) -> Footer:
    with _opened(split.file) as opened:
        schema, retyped, metadata = opened.parquet.schema_arrow, opened.retyped, opened.stated.metadata
        check_column_count(len(schema))
        fields = [
            field.with_type(int96.decoded(pa.nulls(0, field.type), retyped[field.name], True).type)
            if field.name in retyped
            else field
            for field in schema
        ]
        spark_reads_alike = not retyped and not has_legacy_calendar(metadata)
        return Footer(pa.schema(fields), row_count_of(metadata), _group_starts(metadata, split.file), spark_reads_alike)


def _group_starts(metadata: pq.FileMetaData, file: FileInfo) -> list[int]:
    """A nominal byte position for each row group, in proportion to the rows before it."""
    counts = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    *rows_before, total = accumulate(counts, initial=0)
    return [before * file.size // (total + 1) for before in rows_before]


def read_parquet(split: FileSplit, wanted: WantedColumns, tally: Tally) -> Iterator[RawRows]:
    """Yields the rows of the row groups that start in one split."""
    with _opened(split.file) as opened:
        names, retyped, metadata = opened.parquet.schema_arrow.names, opened.retyped, opened.stated.metadata
        sources = {name: names[position] for name, position in locate(wanted.schema.names, names).items()}
        groups = [
            at for at, start in enumerate(_group_starts(metadata, split.file)) if split.start <= start < split.end
        ]
        is_legacy, truncates = has_legacy_calendar(metadata), wanted.options.nanoseconds == "truncate"
        for batch in _batches(opened.parquet, groups, list(sources.values())):
            columns = {name: batch[source] for name, source in sources.items()}
            for name, source in sources.items():
                if source in retyped:
                    with errors_naming(f"column {name!r}"):
                        columns[name] = int96.decoded(columns[name], retyped[source], truncates)
                if is_legacy:
                    _refuse_old_days(name, columns[name])
            yield RawRows(columns, batch.num_rows, partial(_as_json, columns))


def _batches(parquet: pq.ParquetFile, groups: Sequence[int], names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yields batches of about BATCH_BYTES, each sized by the last: dictionaries make the footer's sizes useless."""
    for batch in parquet.iter_batches(FIRST_BATCH_ROWS, groups, names, use_threads=False):
        fitting = BATCH_BYTES * batch.num_rows // max(1, batch.get_total_buffer_size())
        set_batch_size(parquet, min(MAX_BATCH_ROWS, max(1, fitting)))
        yield batch


def _times_in(values: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_map(values.type):
        yield from _times_in(values.values)
    elif pa.types.is_nested(values.type):
        for child in values.flatten() if pa.types.is_struct(values.type) else [values.flatten()]:
            yield from _times_in(child)
    elif pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        yield values.drop_null()


def _refuse_old_days(name: str, values: pa.Array) -> None:
    for times in _times_in(values):
        limit = _SAME_CALENDAR_FROM["date" if pa.types.is_date(times.type) else "timestamp"]
        if len(times) and (earliest := times.to_numpy(zero_copy_only=False).min()) < limit:
            raise DataError(
                f"column {name!r} holds {earliest} in the Julian calendar of Spark 2, which would be read as another "
                "day or time. Rewrite the file with Spark 3 or later and its rebase modes set to CORRECTED.",
                code="legacy_calendar",
            )


def _as_json(columns: dict[str, pa.Array], positions: Sequence[int]) -> list[str]:
    picked = {name: values.take(positions) for name, values in columns.items()}
    # As text, because Python's datetime holds neither nanoseconds nor far years.
    plain = {
        name: values.cast(pa.string()) if pa.types.is_temporal(values.type) else values
        for name, values in picked.items()
    }
    rows = pa.table(plain).to_pylist() or [{}] * len(positions)
    return [json.dumps(row, default=str, ensure_ascii=False) for row in rows]
