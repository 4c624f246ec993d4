"""Reads the footers of another job's files, so that their replacements store the same things the same way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from layoutflow.errors import PipelineError, TableError, nearest
from layoutflow.layout.data_file import DataFile
from layoutflow.stores.registry import storage_for
from layoutflow_spark.tasks import Workers
from layoutflow_spark.write.spec import FileStyle, WriteSpec

_SPARK = b"org.apache.spark."
# They say which calendar old dates are in.
_CALENDAR_KEYS = (_SPARK + b"legacyDateTime", _SPARK + b"legacyINT96", _SPARK + b"timeZone")
_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4", "LZO": "snappy"}


@dataclass(frozen=True)
class _Kind:
    """What files of one writer have in common."""

    schema: pa.Schema
    metadata: tuple[tuple[bytes, bytes], ...]
    int96_unit: Literal["us", "ns"] | None
    has_integer_decimals: bool
    codec: str | None
    order: tuple[tuple[str, bool, bool], ...]

    @property
    def calendar(self) -> tuple[object, ...]:
        metadata = dict(self.metadata)
        is_spark_2 = metadata.get(_SPARK + b"version", b"3") < b"3"
        return is_spark_2, *(metadata.get(key) for key in _CALENDAR_KEYS)


def survey(path: str, files: Sequence[DataFile], spec: WriteSpec, workers: Workers) -> tuple[WriteSpec, list[DataFile]]:
    """The spec that keeps these files' columns, types, codec and order; and the files with their row counts."""
    step = -(-len(files) // workers.parallelism)
    parts = workers.map(partial(_read_footers, path), [files[at : at + step] for at in range(0, len(files), step)])
    kinds = {kind: name for found, _ in parts for kind, name in found.items()}
    counted = [file for _, part in parts for file in part]
    schema = _common_schema(path, kinds)
    units = {kind.int96_unit for kind in kinds} - {None}
    if len({kind.calendar for kind in kinds}) > 1:
        raise TableError(
            f"{path}: the files use different calendars for old dates, and one file cannot. Nothing was changed."
        )
    first = next(iter(kinds))
    orders = {kind.order for kind in kinds if kind.codec}
    order = orders.pop() if len(orders) == 1 and not spec.row_order else ()
    for name in set(spec.row_order) - set(schema.names):
        raise PipelineError(f"sort_by: the files have no column {name!r}. {nearest(name, schema.names)}")
    codec = Counter(kind.codec for kind in kinds if kind.codec).most_common(1)
    metadata = {key: value for key, value in first.metadata if all((key, value) in kind.metadata for kind in kinds)}
    if _SPARK + b"version" in dict(first.metadata):
        metadata[_SPARK + b"version"] = dict(first.metadata)[_SPARK + b"version"]
    style = FileStyle(
        compression=_CODECS.get(codec[0][0], codec[0][0].lower()) if codec else "snappy",
        int96_unit=units.pop() if units else None,
        small_decimals_as_integers=any(kind.has_integer_decimals for kind in kinds),
        keeps_arrow_schema=any(b"ARROW:schema" in dict(kind.metadata) for kind in kinds),
        metadata={key: value for key, value in metadata.items() if key != b"ARROW:schema"},
        descending=frozenset(name for name, descending, _ in order if descending),
        nulls_last=frozenset(name for name, _, nulls_first in order if not nulls_first),
    )
    return replace(
        spec, schema=schema, style=style, row_order=spec.row_order or tuple(name for name, _, _ in order)
    ), counted


def _common_schema(path: str, kinds: dict[_Kind, str]) -> pa.Schema:
    columns: dict[str, tuple[pa.Field, str]] = {}
    for kind, name in kinds.items():
        for column in kind.schema:
            known, where = columns.setdefault(column.name, (column, name))
            if known.type != column.type:
                raise TableError(
                    f"{path}: {column.name!r} is {known.type} in {where} and {column.type} in {name}, "
                    "and one file cannot hold both. Nothing was changed."
                )
    return pa.schema(
        column.with_nullable(any(name not in kind.schema.names or kind.schema.field(name).nullable for kind in kinds))
        for name, (column, _) in columns.items()
    )


def _read_footers(path: str, files: Sequence[DataFile]) -> tuple[dict[_Kind, str], list[DataFile]]:
    storage = storage_for(path)
    kinds: dict[_Kind, str] = {}

    def read(file: DataFile) -> DataFile:
        with storage.open(f"{path}/{file.path}") as source:
            try:
                parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
            except (pa.ArrowInvalid, OSError) as error:
                if storage.is_store_failure(error):
                    raise  # The store failed, not the file.
                raise TableError(
                    f"{path}/{file.path} is not readable Parquet ({error}). Remove or restore it. Nothing was changed."
                ) from None
            kinds.setdefault(_kind_of(parquet, source, file), file.path)
            return replace(file, rows=parquet.metadata.num_rows)

    counted = list(storage.each(read, files))
    return kinds, counted


def _kind_of(parquet: pq.ParquetFile, source: pa.NativeFile, file: DataFile) -> _Kind:
    footer, schema, leaves = parquet.metadata, parquet.schema_arrow, list(parquet.schema)
    metadata = footer.metadata or {}
    int96 = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
    unit: Literal["us", "ns"] | None = "us" if int96 else None
    if int96 and _SPARK + b"version" not in metadata:
        # Hive and Impala use INT96's nanoseconds, which Arrow can hold only for the years 1678 to 2261.
        unit, exact = "ns", pq.ParquetFile(source)
        schema = exact.schema_arrow
        for name in set(int96) & set(schema.names):
            nanos, micros = (whole.read([name])[name].cast(pa.int64()) for whole in (exact, parquet))
            if pc.any(pc.greater(pc.abs(pc.subtract(pc.divide(nanos, 1000), micros)), 1)).as_py():
                raise TableError(
                    f"{file.path}: {name!r} has INT96 times outside 1678 to 2261, which cannot be kept exactly. "
                    "Nothing was changed."
                )
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    order = groups[0].sorting_columns or () if groups else ()
    sorted_by = tuple((leaves[key.column_index].path, key.descending, key.nulls_first) for key in order)
    return _Kind(
        schema=schema.remove_metadata(),
        metadata=tuple(sorted(metadata.items())),
        int96_unit=unit,
        has_integer_decimals=any(
            leaf.converted_type == "DECIMAL" and leaf.physical_type.startswith("INT") for leaf in leaves
        ),
        codec=groups[0].column(0).compression if groups else None,
        order=sorted_by if all(name in schema.names for name, _, _ in sorted_by) else (),
    )
