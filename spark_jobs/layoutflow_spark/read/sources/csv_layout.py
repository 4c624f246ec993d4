"""Finds the delimiter, the header and the columns of a CSV file from its first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.csv_records import (
    DELIMITERS,
    QUOTE_ADVICE,
    CsvDialect,
    CsvMarks,
    Record,
    dialect_for,
)
from layoutflow_spark.read.sources.csv_row_kinds import (
    header_reads_as_data,
    reads_as_names,
    reads_as_units,
    title_reads_as_data,
)
from layoutflow_spark.read.sources.faults import shown
from layoutflow_spark.read.sources.names import MAX_COLUMNS, check_column_count, locate, missing_column, name_key
from layoutflow_spark.read.sources.options import ReadOptions

SAMPLE_ROWS = 50
_DELIMITER_LINE = re.compile(rb'"?sep=([ -~\t])"?[\r\n]+')


class CsvLayout(NamedTuple):
    """How one CSV file is written, and the byte at which its data rows start."""

    dialect: CsvDialect
    names: Sequence[str]
    width: int
    """Fields in a row: one more than `names` where rows end with a delimiter."""
    header: bytes
    data_start: int
    skipped: Counter[str]
    """The rows before `data_start` that are no data, by kind."""
    misplaced: Sequence[tuple[str, str]] = ()
    """The rows before `data_start` that may be data, each with the reason to reject it."""
    ignores_extra_fields: bool = False
    """Whether `names` are only the first fields of rows of any length. `width` is then the usual length."""


class _Sample(NamedTuple):
    """The first rows that are well quoted, and neither blank nor comments."""

    dialect: CsvDialect
    records: list[Record]
    rows: list[list[bytes]]


def detect_layout(
    head: bytes, wanted: Sequence[str], required: Collection[str], options: ReadOptions
) -> CsvLayout | None:
    """The layout of the file that starts with `head`, or None if `head` holds no row.

    The header is the row that has most of the `wanted` names. Without any, the number of fields in the rows decides.
    """
    stated = _DELIMITER_LINE.match(head)
    start = stated.end() if stated else 0
    delimiters = options.delimiter or (stated[1].decode() if stated else DELIMITERS)
    top, marks = head[start:], CsvMarks.of(options)
    samples = [_sample(top, dialect_for(mark, marks)) for mark in delimiters if mark.encode() in top[: 1 << 16]]
    samples = samples or [_sample(top, dialect_for(delimiters[0], marks))]
    if not any(sample.rows for sample in samples):
        # Also raises if it is an open quote that hides the rows.
        if broken := [record.text for record in samples[0].dialect.records(top) if not record.is_well_quoted]:
            raise DataError(
                f"text follows a closing quote in every row, as in {shown(broken[0].decode())}. {QUOTE_ADVICE}.",
                code="ambiguous_dialect",
            )
        if top and options.is_export and not options.header and len(wanted) == 1:
            # Its empty lines are the nulls of a table with one column.
            return CsvLayout(samples[0].dialect, wanted, 1, b"", start, Counter())
        return None
    if options.header and wanted:
        sample, header_row = _find_header(samples, wanted, required)
    else:
        sample = _most_regular(samples, len(wanted), options.header)
        header_row = _first_row_below_title(sample.rows) if options.header else 0
    sample = sample._replace(
        dialect=dialect_for(sample.dialect.delimiter.decode(), marks, _is_spaced(sample, header_row))
    )
    if not options.header:
        return _without_header(sample, wanted, start, options)
    if not wanted:
        _require_names(sample, header_row, options)
        _require_clear_title(sample, header_row, top, options, is_delimiter_guessed=len(delimiters) > 1)
    layout = _with_header(sample, header_row, top, bool(wanted), options)
    return layout._replace(data_start=start + layout.data_start)


def _require_names(sample: _Sample, header_row: int, options: ReadOptions) -> None:
    """Raises if the header may be data. `header: true` vouches for the first row, not for one that was searched for."""
    is_vouched_for = options.is_header_stated and not header_row
    if not is_vouched_for and header_reads_as_data(sample.rows[header_row], sample.rows[header_row + 1 :]):
        raise DataError(
            f"the row {shown(sample.records[header_row].text.decode())} would be the header, but it reads as data. "
            "If the file has no header, set header: false; if this is the header, set header: true or declare "
            "`columns`. Set `comment` for any lines above it.",
            code="ambiguous_header",
        )


def _require_clear_title(
    sample: _Sample, header_row: int, top: bytes, options: ReadOptions, is_delimiter_guessed: bool
) -> None:
    """Raises if the first row could as well be the header, and nothing marks the row that was found as one."""
    if not header_row or reads_as_names(sample.rows[header_row], sample.rows[header_row + 1 :]):
        return
    dialect, first, header = sample.dialect, sample.records[0], sample.records[header_row]
    between = dialect.records(top[first.end : header.end])
    # A blank row sets a title off, but in an export it may be a null.
    if not options.is_export and any(dialect.is_blank(record.text) for record in between):
        return
    readings = f"{shown(first.text.decode())} may be a title above the header {shown(header.text.decode())}, or"
    if len(sample.rows[0]) == len(sample.rows[header_row]):
        raise DataError(
            f"{readings} a header with unnamed columns. Declare `columns`, or set `comment` to the start of the title.",
            code="ambiguous_header",
        )
    if is_delimiter_guessed and len(sample.rows[0]) == 1 and _may_be_one_column(sample, header_row):
        mark = dialect.delimiter.decode()
        raise DataError(
            f"{readings} the header of one column whose values hold {mark!r}. Set `delimiter`: to {mark!r} for a "
            "title, or for one column to a character that the file does not have.",
            code="ambiguous_delimiter",
        )


def _may_be_one_column(sample: _Sample, header_row: int) -> bool:
    """Whether the delimiter is used as text uses it. A tab, a comma without a space and a quoted field are not."""
    dialect = sample.dialect
    is_punctuation = dialect.delimiter in b";|" or b", " in sample.records[header_row].text
    split_rows = (cells for record in sample.records if len(cells := dialect.cells(record.text)) > 1)
    return is_punctuation and not any(cells[0].startswith(dialect.quote) for cells in split_rows)


def _with_header(sample: _Sample, header_row: int, top: bytes, is_declared: bool, options: ReadOptions) -> CsvLayout:
    dialect, header, rows = sample.dialect, sample.records[header_row], sample.rows[header_row + 1 :]
    names = [_text(field) for field in sample.rows[header_row]]
    check_column_count(len(names))
    width = _width(rows, names)
    skipped: Counter[str] = Counter()
    misplaced, end = [], header.end
    *above, _ = dialect.records(top[: header.end])
    for text, is_well_quoted, _ in above:
        if dialect.is_comment(text) or dialect.is_blank(text):
            skipped["comment" if dialect.is_comment(text) else "blank"] += 1
        elif is_well_quoted and title_reads_as_data(dialect.fields(text), rows, width):
            misplaced.append((text.decode(), "reads as data, but is above the header"))
        else:
            skipped["title"] += 1
    if not is_declared:
        names = _column_names(names, rows)
        units = sample.records[header_row + 1] if rows and reads_as_units(rows[0], rows[1:]) else None
        if units and not options.is_export and top.startswith(units.text, end):
            misplaced.append((units.text.decode(), "reads as the units of the columns, not as data"))
            end = units.end
    return CsvLayout(dialect, names[:width], width, header.text, end, skipped, misplaced)


def _column_names(names: list[str], rows: list[list[bytes]]) -> list[str]:
    if not names[-1] and not any(row[-1] for row in rows if len(row) == len(names)):
        names = names[:-1]
    # An unnamed first column is a data frame's index. Others suggest a heading that spans columns.
    if "" in names[1:]:
        raise DataError(
            f"column {names.index('', 1) + 1} has no name in the header. Declare `columns`.", code="unnamed_column"
        )
    return [name or f"_c{position}" for position, name in enumerate(names)]


def _without_header(sample: _Sample, wanted: Sequence[str], start: int, options: ReadOptions) -> CsvLayout:
    rows, usual = sample.rows, _usual_width(sample.rows)[0]
    check_column_count(usual)
    names = wanted or [f"_c{position}" for position in range(usual - (not any(row[-1] for row in rows)))]
    ignores_extra_fields = options.extra_fields == "ignore"
    # In a file of one column, a comma is more likely part of a value.
    if options.extra_fields is None and (len(wanted) > 1 or (wanted and options.delimiter)):
        ignores_extra_fields = _all_have_more_fields(rows, len(wanted))
    width = max(usual, len(names)) if ignores_extra_fields else _width(rows, names)
    return CsvLayout(sample.dialect, names, width, b"", start, Counter(), (), ignores_extra_fields)


def _all_have_more_fields(rows: list[list[bytes]], count: int) -> bool:
    """Whether `count` columns are only the first ones. One row of just that length shows that they are all."""
    long_enough = [row for row in rows if len(row) >= count]
    if not long_enough or any(len(row) == count for row in long_enough):
        return False
    # An empty last field may be no more than a delimiter at the end of the row.
    return 2 * sum(len(row) > count + 1 or bool(row[-1]) for row in long_enough) >= len(long_enough)


def _text(field: bytes) -> str:
    return field.decode().strip()


def _sample(top: bytes, dialect: CsvDialect) -> _Sample:
    sample = _Sample(dialect, [], [])
    # With the wrong delimiter, sound quotes can look unclosed.
    with suppress(DataError):
        for record in islice(dialect.records(top), 20 * SAMPLE_ROWS):
            if record.is_well_quoted and not dialect.is_comment(record.text) and not dialect.is_blank(record.text):
                sample.records.append(record)
                sample.rows.append(dialect.fields(record.text)[: MAX_COLUMNS + 1])
            if len(sample.rows) == SAMPLE_ROWS:
                break
    return sample


def _find_header(samples: list[_Sample], wanted: Sequence[str], required: Collection[str]) -> tuple[_Sample, int]:
    keys = {name_key(name) for name in wanted}
    best = (-1, 0), samples[0], 0
    for row_number in range(SAMPLE_ROWS):
        for sample in samples:
            for row in sample.rows[row_number : row_number + 1]:
                score = len(keys & {name_key(field[:1000].decode(errors="ignore")) for field in row}), len(row)
                if score[0] > best[0][0] or (row_number == best[2] and score > best[0]):
                    best = score, sample, row_number
        if best[0][0] == len(keys):
            break
    (match_count, _), sample, row_number = best
    found = [_text(field) for field in sample.rows[row_number]]
    check_column_count(len(found))
    positions = locate(wanted, found)
    for name in wanted:
        if name not in positions and (name in required or not match_count):
            advice = "" if match_count else " No column was found: check `header`, `delimiter` and `encoding`."
            raise missing_column(name, found, advice)
    return sample, row_number


def _is_spaced(sample: _Sample, first_row: int) -> bool:
    """Whether every delimiter, in the header too, has a space or a quote after it."""
    quote = sample.dialect.quote
    unspaced = re.compile(re.escape(sample.dialect.delimiter) + b"[^ %s]" % re.escape(quote))
    bare_parts = [quote.join(record.text.split(quote)[::2]) for record in sample.records[first_row:]]
    return sample.dialect.delimiter + b" " in bare_parts[0] and not any(map(unspaced.search, bare_parts))


def _usual_width(rows: list[list[bytes]]) -> tuple[int, int]:
    """The most common number of fields, and how many rows have it."""
    return Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)


def _most_regular(samples: list[_Sample], column_count: int, has_header: bool) -> _Sample:
    def score(sample: _Sample) -> tuple[bool, int, int, bool]:
        width, row_count = _usual_width(sample.rows)
        # A mark that the header lacks, such as a decimal comma, splits one row fewer than the delimiter does.
        split_count = sum(len(row) > 1 for row in sample.rows) if has_header else 0
        return width >= max(2, column_count), split_count, row_count, width == column_count

    first, *others = sorted((sample for sample in samples if sample.rows), key=score, reverse=True)
    if others and score(first) == score(others[0]) and score(first)[0]:
        marks = (repr(sample.dialect.delimiter.decode()) for sample in (first, others[0]))
        raise DataError(
            f"{first.records[0].text[:80].decode(errors='ignore')!r} can be split at {' or at '.join(marks)}. "
            "Set `delimiter`.",
            code="ambiguous_delimiter",
        )
    return first


def _first_row_below_title(rows: list[list[bytes]]) -> int:
    """The number of the first row that is no title. A title fills only its first cell."""
    if _usual_width(rows)[0] == 1:
        return 0
    return next((number for number, row in enumerate(rows) if any(field.strip() for field in row[1:])), 0)


def _width(rows: list[list[bytes]], names: Sequence[str]) -> int:
    """The number of fields that a row must have.

    A trailing delimiter counts only if most rows have one: in a single row, it can be a sign of shifted values.
    """
    count = len(names)
    if 2 * sum(len(row) == count + 1 and not row[-1].strip() for row in rows) > len(rows):
        return count + 1
    return count - 1 if not names[-1] and _usual_width(rows)[0] == count - 1 else count
