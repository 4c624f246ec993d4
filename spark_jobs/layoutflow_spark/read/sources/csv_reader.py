"""Reads CSV files. Arrow parses each block; a block that it would misread is first tidied row by row."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from layoutflow_spark.read.sources.csv_ambiguity import may_hide_rows, require_clear_backslashes, require_clear_quoting
from layoutflow_spark.read.sources.csv_escapes import NULL_MARK
from layoutflow_spark.read.sources.csv_layout import CsvLayout, detect_layout
from layoutflow_spark.read.sources.csv_records import QUOTE_ADVICE
from layoutflow_spark.read.sources.csv_row_kinds import TOTAL_LABEL, has_gaps, is_labelled_total, sums_that_hold
from layoutflow_spark.read.sources.names import locate
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.tally import Tally
from layoutflow_spark.read.sources.tasks import FileSplit, RawRows, WantedColumns, as_array, record_picker
from layoutflow_spark.read.sources.text_blocks import blocks_of, end_of_lines, parts_of

_TAIL_BYTES = 1 << 12
_UNCONFIRMED_TOTAL = "reads as a total, but its sums cannot be confirmed (if it is data, set keep_totals: true)"


def csv_columns(split: FileSplit, options: ReadOptions) -> pa.Schema:
    """The columns of a file that declares none. All are strings: a guessed type would cost 007 its zeros."""
    layout = detect_layout(next(blocks_of(split, options.encoding), b""), (), (), options)
    return pa.schema([(name, pa.string()) for name in (layout.names if layout else ())])


def read_csv(split: FileSplit, wanted: WantedColumns, tally: Tally) -> Iterator[RawRows]:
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
    if not layout:
        return
    parser = _Parser(layout, locate(names, layout.names), options, tally.skipped)
    if not split.start:
        first = first[layout.data_start :]
        tally.skipped.update(layout.skipped)
        if layout.misplaced:
            yield _rejected(layout.misplaced)
        if not options.header and options.extra_fields is None:
            tally.field_counts[layout.width if layout.ignores_extra_fields else len(layout.names)] = split.file.path
            if not layout.ignores_extra_fields:
                tally.whole_row_counts[len(sought) or layout.width] = split.file.path
    for block, following in pairwise(chain([first], blocks, [None])):
        if following is None and split.end == split.file.size:
            yield from parser.last_rows_of(block or b"", is_whole_file=block is first and not split.start)
        elif block:
            yield from parser.rows_of(block)


def _rejected(malformed: Sequence[tuple[str, str]]) -> RawRows:
    return RawRows({}, 0, record_picker(list), malformed)


@dataclass(frozen=True)
class _Parser:
    """Turns the blocks of one file into rows, and counts those that it skips."""

    layout: CsvLayout
    positions: Mapping[str, int]
    options: ReadOptions
    skipped: Counter[str]

    def rows_of(self, block: bytes) -> Iterator[RawRows]:
        if self.options.escape is None:
            require_clear_backslashes(block, self.layout.dialect, self.options)
        if block and (rows := self._all_at_once(block)):
            yield rows
            return
        for part in parts_of(block, self.layout.dialect.end_of_records):
            yield self._all_at_once(part) or self._row_by_row(part)

    def last_rows_of(self, block: bytes, is_whole_file: bool) -> Iterator[RawRows]:
        """Like `rows_of`, for the block that may end in a total, or in empty lines that are no nulls."""
        dialect, width = self.layout.dialect, self.layout.width
        if not self._has_special_end(block[-_TAIL_BYTES:]):
            yield from self.rows_of(block)
            return
        records = list(dialect.records(block))
        while records and (self._is_blank(records[-1].text) if width > 1 else not records[-1].text):
            self.skipped["blank"] += 1
            records.pop()
        last = dialect.fields(records[-1].text) if records and records[-1].is_well_quoted else []
        if len(last) == width and is_labelled_total(last):
            above = [dialect.fields(record.text) for record in records[:-1]]
            sums = sums_that_hold(last, above, self.options) if is_whole_file else []
            # One sum that holds beside one that does not may be chance, or a total with an average in it.
            if any(sums) and (all(sums) or has_gaps(last, above)):
                self.skipped["total"] += 1
                records.pop()
            elif any(sums) or has_gaps(last, above):
                yield _rejected([(records.pop().text.decode(), _UNCONFIRMED_TOTAL)])
        yield from self.rows_of(block[: records[-1].end] if records else b"")

    def _has_special_end(self, tail: bytes) -> bool:
        if self.options.is_export:
            return False
        if self.layout.width == 1:
            return tail.splitlines()[-1:] == [b""]
        marks = self.layout.dialect.filler
        last_line = b"".join(tail.rstrip(marks).splitlines()[-1:])
        may_have_total = self.options.header and not self.options.keep_totals
        return may_have_total and TOTAL_LABEL.match(last_line.lstrip(marks)) is not None

    def _all_at_once(self, block: bytes) -> RawRows | None:
        layout, dialect = self.layout, self.layout.dialect
        repeats_header = layout.header and layout.width > 1 and layout.header in block
        if repeats_header or not (text := dialect.for_arrow(block)):
            return None
        try:
            table = self._parse(text)
        except pa.ArrowInvalid:
            return None
        line_count = table.num_rows
        if self._needs_row_by_row(table):
            # Empty lines came as rows, so that they can be counted. If only they are in the way, Arrow drops them.
            table = self._parse(text, drops_empty_lines=layout.width > 1)
            if self._needs_row_by_row(table):
                return None
        if self.options.quote is None and may_hide_rows(block, dialect, layout.width, table.num_rows):
            return None
        if table.num_rows < line_count:
            self.skipped["blank"] += max(0, line_count - table.num_rows - block.count(b"\r\r\n"))
        return self._as_rows(table, lambda: dialect.regular_records(block), ())

    def _row_by_row(self, block: bytes) -> RawRows:
        dialect, width = self.layout.dialect, self.layout.width
        kept, mended, malformed = [], [], []
        for record, is_well_quoted, _ in dialect.records(block):
            if dialect.is_comment(record) or (is_well_quoted and self._is_blank(record)):
                self.skipped["comment" if dialect.is_comment(record) else "blank"] += 1
                continue
            cells = dialect.cells(record) if is_well_quoted else []
            if self.options.quote is None and (dialect.escapes or dialect.quote in record):
                require_clear_quoting(record, cells, dialect, width)
            if reason := self._reject_reason(record, cells):
                malformed.append((record.decode(), reason))
            else:
                kept.append(record)
                mended.append(cells[:width] + [b""] * (width - len(cells)))
        return self._as_rows(self._parse(dialect.joined(mended)), lambda: kept, malformed)

    def _is_blank(self, record: bytes) -> bool:
        dialect = self.layout.dialect
        # A file of one column has no other way to write a null.
        return dialect.is_blank(record) and (self.layout.width > 1 or dialect.delimiter in record)

    def _reject_reason(self, record: bytes, cells: Sequence[bytes]) -> str | None:
        layout, count = self.layout, len(self.layout.names)
        if not cells:
            return f"text follows a closing quote. {QUOTE_ADVICE}"
        if layout.ignores_extra_fields:
            return f"has {len(cells)} fields where at least {count} are expected" if len(cells) < count else None
        if len(cells) != layout.width or (layout.width > count and cells[-1].strip(layout.dialect.quote + b" \t")):
            expected = count if len(cells) == layout.width else layout.width
            return f"has {len(cells)} fields where {expected} are expected{self._width_advice(len(cells))}"
        if record.removeprefix("\ufeff".encode()) == layout.header and layout.width > 1:
            return "repeats the header"
        return None

    def _width_advice(self, field_count: int) -> str:
        options, count, advice = self.options, len(self.layout.names), []
        # Only a header of several names confirms a guessed delimiter.
        if options.delimiter is None and (count == 1 or not options.header):
            advice.append(f"if {self.layout.dialect.delimiter.decode()!r} is not the delimiter, set `delimiter`")
        if field_count > count and not options.header:
            advice.append("to take only the first fields, set extra_fields: ignore")
        return f" ({'; '.join(advice)})" if advice else ""

    @property
    def _ends_with_delimiter(self) -> bool:
        return self.layout.width > len(self.layout.names) and not self.layout.ignores_extra_fields

    @property
    def _null_values(self) -> list[bytes]:
        markers = [*[b""] * self.options.empty_nulls, *map(str.encode, self.options.null_values)]
        if escapes := self.layout.dialect.escapes:
            # Arrow compares after it has undone the escapes, when \N is the text that was written \\N.
            return [NULL_MARK, *(marker for marker in markers if marker != escapes.null)]
        return markers

    def _parse(self, block: bytes, drops_empty_lines: bool = False) -> pa.Table:
        """Parses `block` with Arrow into string columns that are named by position."""
        width, options = self.layout.width, self.options
        included = list(map(str, (*self.positions.values(), *[width - 1] * self._ends_with_delimiter))) or ["0"]
        # An empty row in front keeps Arrow from refusing an empty block, or dropping a BOM that is data.
        needs_padding = not block or not block[:1].isascii()
        text = b"\n" + block if needs_padding else block
        table = csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(width)))),
            self.layout.dialect.parse_options(drops_empty_lines),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(included, pa.string()),
                include_columns=included,
                null_values=self._null_values,
                strings_can_be_null=True,
                quoted_strings_can_be_null=options.quoted_nulls,
            ),
        )
        return table.slice(needs_padding and not drops_empty_lines)

    def _needs_row_by_row(self, table: pa.Table) -> bool:
        """Whether a row may be all empty, or has a value behind the delimiter that should end it."""
        if self._ends_with_delimiter and table.columns[-1].null_count < table.num_rows:
            return True
        if not self.options.empty_nulls:
            return bool(pc.any(reduce(pc.and_, (pc.equal(column, "") for column in table.columns))).as_py())
        all_null = (column.is_null() for column in table.columns)
        return all(column.null_count for column in table.columns) and pc.any(reduce(pc.and_, all_null)).as_py()

    def _as_rows(
        self, table: pa.Table, records: Callable[[], Sequence[bytes]], malformed: Sequence[tuple[str, str]]
    ) -> RawRows:
        columns = {name: as_array(table[str(position)]) for name, position in self.positions.items()}
        return RawRows(columns, table.num_rows, record_picker(records), malformed, has_nulls_marked=True)
