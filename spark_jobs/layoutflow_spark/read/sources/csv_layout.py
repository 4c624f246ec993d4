"""Finds the delimiter, the header and the columns of a CSV file from its first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.csv_records import DELIMITERS, CsvDialect, dialect_for
from layoutflow_spark.read.sources.names import MAX_COLUMNS, check_column_count, locate, missing_column, name_key
from layoutflow_spark.read.sources.options import ReadOptions

SAMPLE_ROWS = 50
_DELIMITER_LINE = re.compile(rb'"?sep=([ -~\t])"?[\r\n]+')


class CsvLayout(NamedTuple):
    """How one CSV file is written, and the byte at which its data rows start."""

    dialect: CsvDialect
    names: Sequence[str]
    """Empty strings for unnamed columns that are not wanted."""
    width: int
    """Fields in a row: one more than `names` where rows end with a delimiter."""
    header: bytes
    data_start: int


class _Sample(NamedTuple):
    dialect: CsvDialect
    records: list[bytes]
    rows: list[list[bytes]]


def detect_layout(
    head: bytes, wanted: Sequence[str], required: Collection[str], options: ReadOptions
) -> CsvLayout | None:
    """The layout of the file that starts with `head`, or None if `head` holds no row.

    The header is the row that has most of the `wanted` names. Without any, the number of fields in the rows decides.
    """
    stated = _DELIMITER_LINE.match(head)
    skipped = stated.end() if stated else 0
    delimiters = options.delimiter or (stated[1].decode() if stated else DELIMITERS)
    top = head[skipped:]
    samples = [_sample(top, dialect_for(mark)) for mark in delimiters if mark.encode() in top[: 1 << 16]]
    samples = samples or [_sample(top, dialect_for(delimiters[0]))]
    if not any(sample.rows for sample in samples):
        # Raises if it is an open quote that hides the rows.
        list(samples[0].dialect.records(top))
        return None
    if options.header and wanted:
        sample, header_row = _find_header(samples, wanted, required)
    else:
        sample = _most_regular(samples, len(wanted))
        header_row = _first_row_below_title(sample.rows) if options.header else -1
    rows = sample.rows[header_row + 1 :]
    dialect = dialect_for(sample.dialect.delimiter.decode(), _is_spaced(sample, max(0, header_row)))
    if not options.header:
        # In a file of one column, a comma is more likely part of a value.
        names = _positional_names(rows, wanted, may_have_more=len(wanted) > 1 or bool(options.delimiter))
        return CsvLayout(dialect, names, _width(rows, names), b"", skipped)
    names = [_text(field) for field in sample.rows[header_row]]
    check_column_count(len(names))
    width = _width(rows, names)
    if not wanted:
        if not names[-1] and not any(row[-1] for row in rows if len(row) == len(names)):
            names.pop()
        # An unnamed first column is a data frame's index. Others suggest a heading that spans columns.
        if "" in names[1:]:
            raise DataError(
                f"column {names.index('', 1) + 1} has no name in the header. Declare `columns`.", code="unnamed_column"
            )
        names = [name or f"_c{position}" for position, name in enumerate(names)]
    for record in sample.records[: header_row + 1]:
        skipped = head.index(record, skipped) + len(record)
    return CsvLayout(dialect, names[:width], width, sample.records[header_row], skipped)


def _text(field: bytes) -> str:
    return field.decode().strip()


def _sample(top: bytes, dialect: CsvDialect) -> _Sample:
    sample = _Sample(dialect, [], [])
    # With the wrong delimiter, sound quotes can look unclosed.
    with suppress(DataError):
        for record, is_well_quoted in islice(dialect.records(top), 20 * SAMPLE_ROWS):
            if is_well_quoted and not dialect.is_blank(record):
                sample.records.append(record)
                sample.rows.append(dialect.fields(record)[: MAX_COLUMNS + 1])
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
    unspaced = re.compile(re.escape(sample.dialect.delimiter) + b'[^ "]')
    bare_parts = [b'"'.join(record.split(b'"')[::2]) for record in sample.records[first_row:]]
    return sample.dialect.delimiter + b" " in bare_parts[0] and not any(map(unspaced.search, bare_parts))


def _usual_width(rows: list[list[bytes]]) -> tuple[int, int]:
    """The most common number of fields, and how many rows have it."""
    return Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)


def _most_regular(samples: list[_Sample], column_count: int) -> _Sample:
    def score(sample: _Sample) -> tuple[bool, int, bool]:
        width, row_count = _usual_width(sample.rows)
        return width >= max(2, column_count), row_count, width == column_count

    first, *others = sorted(samples, key=score, reverse=True)
    if others and score(first) == score(others[0]) and score(first)[0]:
        marks = (repr(sample.dialect.delimiter.decode()) for sample in (first, others[0]))
        raise DataError(
            f"{first.records[0][:80].decode(errors='ignore')!r} can be split at {' or at '.join(marks)}. "
            "Set `delimiter`.",
            code="ambiguous_delimiter",
        )
    return first


def _first_row_below_title(rows: list[list[bytes]]) -> int:
    """The number of the first row that is no title. A title fills only its first cell."""
    if _usual_width(rows)[0] == 1:
        return 0
    return next((number for number, row in enumerate(rows) if any(field.strip() for field in row[1:])), 0)


def _positional_names(rows: list[list[bytes]], wanted: Sequence[str], may_have_more: bool) -> list[str]:
    width, row_count = _usual_width(rows)
    check_column_count(width)
    if not wanted:
        ends_with_delimiter = not any(row[-1] for row in rows)
        return [f"_c{position}" for position in range(width - ends_with_delimiter)]
    has_more_columns = may_have_more and row_count == len(rows) and _is_mostly_filled(rows, len(wanted))
    return [*wanted, *[""] * (width - len(wanted) if has_more_columns else 0)]


def _is_mostly_filled(rows: list[list[bytes]], start: int) -> bool:
    return 2 * sum(any(row[start:]) for row in rows) >= len(rows)


def _width(rows: list[list[bytes]], names: Sequence[str]) -> int:
    """The number of fields that a row must have.

    A trailing delimiter counts only if most rows have one: in a single row, it can be a sign of shifted values.
    """
    count = len(names)
    if 2 * sum(len(row) == count + 1 and not row[-1].strip() for row in rows) > len(rows):
        return count + 1
    return count - 1 if not names[-1] and _usual_width(rows)[0] == count - 1 else count
