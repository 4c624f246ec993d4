"""Reads Parquet source files, including those with INT96 timestamps."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from layoutflow.errors import DataError
from layoutflow.layout.parquet.calendar import has_legacy_calendar
from layoutflow.sizes import MIB
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo
from layoutflow_spark.read.private_pyarrow import set_batch_size, top_level_names
from layoutflow_spark.read.sources.faults import mask_of
from layoutflow_spark.read.sources.names import check_column_count, locate
from layoutflow_spark.read.sources.tasks import BATCH_BYTES, FileSplit, RawRows, WantedColumns
from layoutflow_spark.read.sources.text_blocks import damage_as_data_error
from layoutflow_spark.read.sources.time_zones import INSTANT
from layoutflow_spark.read.sources.times import TOO_FINE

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


@contextmanager
def _opened(file: FileInfo, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    storage = storage_for(file.path)
    with damage_as_data_error("Parquet", storage), storage.open(file.path) as source:
        yield pq.ParquetFile(
            source,
            coerce_int96_timestamp_unit=int96_unit,
            pre_buffer=False,
            buffer_size=MIB,
            page_checksum_verification=True,
        )


def footer_of(split: FileSplit) -> Footer:
    with _opened(split.file) as parquet:
        schema, int96 = parquet.schema_arrow.remove_metadata(), _int96_columns(parquet)
        check_column_count(len(schema))
        fields = [field.with_type(_as_instants(field.type)) if field.name in int96 else field for field in schema]
        spark_reads_alike = not int96 and not has_legacy_calendar(parquet.metadata)
        return Footer(
            pa.schema(fields), parquet.metadata.num_rows, _group_starts(parquet, split.file), spark_reads_alike
        )


def _group_starts(parquet: pq.ParquetFile, file: FileInfo) -> list[int]:
    """A nominal byte position for each row group, in proportion to the rows before it."""
    metadata = parquet.metadata
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return [before * file.size // (metadata.num_rows + 1) for before in accumulate(counts, initial=0)][:-1]


def _int96_columns(parquet: pq.ParquetFile) -> set[str]:
    names = top_level_names(parquet)
    return {name for at, name in enumerate(names) if parquet.schema.column(at).physical_type == "INT96"}


def _as_instants(found: pa.DataType) -> pa.DataType:
    """`found` with its timestamps in UTC: INT96 holds instants, but Arrow reports no zone for it."""
    if pa.types.is_struct(found):
        return pa.struct([field.with_type(_as_instants(field.type)) for field in found])
    if pa.types.is_map(found):
        return pa.map_(_as_instants(found.key_type), _as_instants(found.item_type))
    if pa.types.is_list(found):
        return pa.list_(_as_instants(found.value_type))
    return INSTANT if pa.types.is_timestamp(found) else found


def read_parquet(split: FileSplit, wanted: WantedColumns) -> Iterator[RawRows]:
    """Yields the rows of the row groups that start in one split."""
    with _opened(split.file) as parquet:
        names = parquet.schema_arrow.names
        sources = {name: names[position] for name, position in locate(wanted.schema.names, names).items()}
        groups = [at for at, start in enumerate(_group_starts(parquet, split.file)) if split.start <= start < split.end]
        int96 = sorted(_int96_columns(parquet) & set(sources.values()))
        is_legacy = has_legacy_calendar(parquet.metadata)
        if int96 and wanted.options.nanoseconds != "truncate":
            _refuse_nanoseconds(split.file, groups, int96)
        for batch in _batches(parquet, groups, list(sources.values())):
            columns = {name: batch[source] for name, source in sources.items()}
            for name, values in columns.items():
                if sources[name] in int96:
                    columns[name] = values.cast(_as_instants(values.type))
                if is_legacy:
                    _refuse_old_days(name, values)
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


def _refuse_nanoseconds(file: FileInfo, groups: Sequence[int], names: list[str]) -> None:
    """Raises if an INT96 value is finer than a microsecond.

    Read as microseconds it loses its last digits, and as nanoseconds it wraps around, so both readings are compared.
    """
    with _opened(file) as coarse, _opened(file, "ns") as fine:
        for first, second in zip(_batches(coarse, groups, names), _batches(fine, groups, names), strict=True):
            for name in names:
                for micros, nanos in zip(_times_in(first[name]), _times_in(second[name]), strict=True):
                    if micros.type == nanos.type:
                        continue
                    differs = pc.not_equal(pc.multiply(micros.view(pa.int64()), 1000), nanos.view(pa.int64()))
                    if mask_of(differs).any():
                        raise DataError(
                            f"column {name!r}: '{nanos.filter(differs).cast(pa.string())[0]}' {TOO_FINE}.",
                            code="nanoseconds",
                        )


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
