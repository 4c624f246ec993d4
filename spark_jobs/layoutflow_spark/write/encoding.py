"""Encodes batches of rows as one Parquet file."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from layoutflow.layout.parquet.footer import FooterReplacingSink
from layoutflow.layout.parquet.survey import PACKINGS
from layoutflow.sizes import MIB
from layoutflow_spark.write.spec import WriteSpec

ROW_GROUP_BYTES = 128 * MIB
ROW_GROUP_ROWS = 1 << 20
_DICTIONARY_SAMPLE_ROWS = 4096
# Spark's defaults. pyarrow shrinks a filter that turns out to hold fewer values.
_BLOOM_FILTER = {"ndv": ROW_GROUP_ROWS, "fpp": 0.01}
_OFTEN_UNIQUE = (
    pa.string(),
    pa.binary(),
    pa.binary(12),
    pa.int32(),
    pa.int64(),
    pa.float64(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
)


class _Column(NamedTuple):
    """One column of the Parquet file."""

    path: str
    """As pyarrow's writer names it."""
    physical_type: str
    has_order: bool = True
    """Whether the writer's minimum and maximum are those of the type that the footer states."""
    has_bloom_filter: bool = False
    packing: str | None = None


def encode(sink: pa.NativeFile, batches: Iterable[pa.RecordBatch], spec: WriteSpec) -> None:
    groups, style = _row_groups(batches), spec.style
    group = next(groups, None)
    replacing = style.template and FooterReplacingSink(sink, style.template)
    with _open_writer(replacing or sink, group, spec) as writer:
        while group is not None:
            # A categorical's dictionary is written whole, in its order, only if all chunks share it.
            group = group.unify_dictionaries() if style.template and style.template.dictionary_columns else group
            writer.write_table(group, row_group_size=-(-len(group) // max(1, round(len(group) / ROW_GROUP_ROWS))))
            group = next(groups, None)
        if style.footer_keys:
            writer.add_key_value_metadata(dict(style.footer_keys))
        if replacing:
            replacing.hold()
    if replacing:
        replacing.release()


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    row_count = byte_count = 0
    for batch in batches:
        held.append(batch)
        row_count, byte_count = row_count + len(batch), byte_count + batch.get_total_buffer_size()
        if row_count >= ROW_GROUP_ROWS or byte_count >= ROW_GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, row_count, byte_count = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)


def _open_writer(
    sink: pa.NativeFile | FooterReplacingSink, first: pa.Table | None, spec: WriteSpec
) -> pq.ParquetWriter:
    style, schema, columns = spec.style, spec.file_schema, _columns(spec)
    paths = [column.path for column in columns]
    # Unlike Spark's writer, Arrow's keeps a dictionary that does not pay.
    unique = _unique_columns(first) if first is not None else set()
    # Parquet's min and max leave NaN out, so Spark, to which NaN is the greatest value, would skip such rows.
    without_nan = set(schema.names) - spec.columns_with_nan
    packed = {
        column.path: column.packing
        for column in columns
        if column.physical_type in PACKINGS.get(column.packing or "", ())
    }
    return pq.ParquetWriter(
        sink,
        schema,
        compression=style.compression,
        data_page_version="1.0",
        use_dictionary=[path for path in paths if path not in unique and path not in packed],
        column_encoding=packed or None,
        write_statistics=[
            column.path
            for column in columns
            if column.has_order and (column.physical_type not in ("FLOAT", "DOUBLE") or column.path in without_nan)
        ],
        write_page_index=True,
        write_page_checksum=True,
        store_schema=False,
        store_decimal_as_integer=style.template is None,
        bloom_filter_options={column.path: _BLOOM_FILTER for column in columns if column.has_bloom_filter} or None,
        sorting_columns=[
            pq.SortingColumn(paths.index(name), name in style.descending, name not in style.nulls_last)
            for name in spec.row_order
        ]
        or None,
    )


def _unique_columns(rows: pa.Table) -> set[str]:
    sample = rows.slice(0, _DICTIONARY_SAMPLE_ROWS)
    return {
        column.name
        for column in (sample.schema if len(sample) == _DICTIONARY_SAMPLE_ROWS else ())
        if column.type in _OFTEN_UNIQUE and pc.count_distinct(sample[column.name]).as_py() > 0.99 * len(sample)
    }


def _columns(spec: WriteSpec) -> list[_Column]:
    style, written = spec.style, _written_columns(spec.file_schema)
    if style.template is None:
        filtered = set(map(".".join, style.bloom_filters))
        packings = {".".join(path): name for path, name in style.packings}
        columns = [_Column(path, physical, True, path in filtered, packings.get(path)) for path, physical in written]
    else:
        by_path = dict(style.packings)
        columns = [
            _Column(path, physical, leaf.sorts_as_plain, stated in style.bloom_filters, by_path.get(stated))
            for (path, physical), (stated, leaf) in zip(written, style.template.head.schema.leaves(), strict=True)
        ]
    # Spark can give a boolean a bloom filter, which pyarrow refuses.
    return [
        column._replace(has_bloom_filter=False) if column.physical_type == "BOOLEAN" else column for column in columns
    ]


@lru_cache(maxsize=4)
def _written_columns(schema: pa.Schema) -> list[tuple[str, str]]:
    """The path and physical type of each Parquet column that pyarrow makes of this schema."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema).close()
    return [(column.path, column.physical_type) for column in pq.read_metadata(pa.BufferReader(sink.getvalue())).schema]
