"""Reads CSV files. Arrow parses each block; a block that it would misread is first tidied row by row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from layoutflow_spark.read.sources.csv_layout import CsvLayout, detect_layout
from layoutflow_spark.read.sources.names import locate
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.tasks import FileSplit, RawRows, WantedColumns, as_array, record_picker
from layoutflow_spark.read.sources.text_blocks import blocks_of, end_of_lines, parts_of


def csv_columns(split: FileSplit, options: ReadOptions) -> pa.Schema:
    """The columns of a file that declares none. All are strings: a guessed type would cost 007 its zeros."""
    layout = detect_layout(next(blocks_of(split, options.encoding), b""), (), (), options)
    return pa.schema([(name, pa.string()) for name in (layout.names if layout else ())])


def read_csv(split: FileSplit, wanted: WantedColumns) -> Iterator[RawRows]:
    """Yields the rows of one split of a CSV file, as text."""
    options, names = wanted.options, wanted.schema.names
    sought = [name for name in names if options.header or name not in split.folder_values] if wanted.is_declared else []
    layout: CsvLayout | None = None

    def learn_layout(head: bytes) -> CsvLayout | None:
        return detect_layout(head[: end_of_lines(head)], sought, wanted.required_in(split), options)

    def end_of_records(text: bytes) -> int:
        # The delimiter says which quotes open a field, so the first block cannot be cut without it.
        nonlocal layout
        layout = layout or learn_layout(text)
        return layout.dialect.end_of_records(text) if layout else 0

    if split.start:
        next(blocks_of(split._replace(start=0, end=split.file.size), options.encoding, end_of_records))
    blocks = blocks_of(split, options.encoding, end_of_records)
    first = next(blocks, b"")
    if layout:
        positions = locate(names, layout.names)
        for block in chain([first[0 if split.start else layout.data_start :]], blocks):
            yield from _rows_of(block, layout, positions)


def _rows_of(block: bytes, layout: CsvLayout, positions: Mapping[str, int]) -> Iterator[RawRows]:
    if rows := _all_at_once(block, layout, positions):
        yield rows
        return
    for part in parts_of(block, layout.dialect.end_of_records):
        yield _all_at_once(part, layout, positions) or _row_by_row(part, layout, positions)


def _all_at_once(block: bytes, layout: CsvLayout, positions: Mapping[str, int]) -> RawRows | None:
    dialect = layout.dialect
    repeats_header = layout.header and layout.width > 1 and layout.header in block
    if not repeats_header and (text := dialect.as_rfc_4180(block)):
        with suppress(pa.ArrowInvalid):
            table = _parse(text, layout, positions)
            if not _needs_row_by_row(table, layout):
                return _as_rows(table, positions, lambda: dialect.regular_records(block), ())
    return None


def _row_by_row(block: bytes, layout: CsvLayout, positions: Mapping[str, int]) -> RawRows:
    dialect = layout.dialect
    kept, mended, malformed = [], [], []
    for record, is_well_quoted in dialect.records(block):
        if is_well_quoted and dialect.is_blank(record):
            continue
        fields = dialect.fields(record) if is_well_quoted else []
        if reason := _reject_reason(record, fields, layout):
            malformed.append((record.decode(), reason))
        else:
            kept.append(record)
            mended.append(dialect.joined(fields))
    return _as_rows(_parse(b"\n".join(mended), layout, positions), positions, lambda: kept, malformed)


def _reject_reason(record: bytes, fields: Sequence[bytes], layout: CsvLayout) -> str | None:
    if not fields:
        return 'text follows a closing quote (a quote inside quotes is written "")'
    if len(fields) != layout.width:
        return f"has {len(fields)} fields where {layout.width} are expected"
    if layout.width > len(layout.names) and fields[-1].strip():
        return f"has {len(fields)} fields where {len(layout.names)} are expected"
    if record.removeprefix("\ufeff".encode()) == layout.header and layout.width > 1:
        return "repeats the header"
    return None


def _parse(block: bytes, layout: CsvLayout, positions: Mapping[str, int]) -> pa.Table:
    """Parses `block` with Arrow into string columns that are named by position."""
    included = [str(position) for position in (*positions.values(), *range(len(layout.names), layout.width))] or ["0"]
    # The line end in front keeps Arrow from refusing an empty block, or dropping a BOM that is data.
    text = block if block[:1].isascii() and block else b"\n" + block
    return csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(layout.width)))),
        csv.ParseOptions(delimiter=layout.dialect.delimiter.decode(), newlines_in_values=True),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(included, pa.string()),
            include_columns=included,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _needs_row_by_row(table: pa.Table, layout: CsvLayout) -> bool:
    """Whether a row may be all empty, or has a value behind the delimiter that should end it."""
    if layout.width > len(layout.names) and table.columns[-1].null_count < table.num_rows:
        return True
    all_null = (column.is_null() for column in table.columns)
    return all(column.null_count for column in table.columns) and pc.any(reduce(pc.and_, all_null)).as_py()


def _as_rows(
    table: pa.Table,
    positions: Mapping[str, int],
    records: Callable[[], Sequence[bytes]],
    malformed: Sequence[tuple[str, str]],
) -> RawRows:
    columns = {name: as_array(table[str(position)]) for name, position in positions.items()}
    return RawRows(columns, table.num_rows, record_picker(records), malformed)
