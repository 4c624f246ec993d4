"""Tells headers, titles, units and totals from data, by comparing a row with the other rows."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.conversion import convert
from layoutflow_spark.read.sources.options import ReadOptions

Row = Sequence[bytes]

TOTAL_LABEL = re.compile(rb"(?i)(?:grand )?totals?:?|sum:?")
_SHAPE = re.compile(
    rb"(?P<time>\d{1,4}([-/.])\d\d?\2\d{1,4}(?:[T ].*)?|\d\d?:\d\d.*)|(?P<number>[-+]?\.?\d[\d,.]*(?:[eE][-+]?\d+)?)"
)
_YEAR = re.compile(rb"(?:19|20)\d\d")


def _shape(field: bytes) -> str | None:
    """`time`, `number`, or None for text."""
    found = _SHAPE.fullmatch(field.strip())
    return found.lastgroup if found else None


def _column_shapes(rows: Sequence[Row], width: int) -> list[str | None]:
    """The shape that most values of each column have."""
    columns = [[row[at] for row in rows if len(row) == width and row[at].strip()] for at in range(width)]
    return [Counter(map(_shape, column)).most_common(1)[0][0] if column else None for column in columns]


def _fits(row: Row, below: Sequence[Row]) -> bool | None:
    """Whether `row` has numbers and times where the rows below have them. None if there is nothing to compare."""
    shapes = _column_shapes(below, len(row))
    agreements = [_shape(field) == shape for field, shape in zip(row, shapes, strict=True) if shape and field.strip()]
    return all(agreements) if agreements else None


def header_reads_as_data(header: Row, below: Sequence[Row]) -> bool:
    values = [field.strip() for field in header if _shape(field)]
    # Tables with a column for each year, and data frames without names, have numbers for headings.
    are_years = all(map(_YEAR.fullmatch, values)) and not _shape(header[0])
    are_positions = len(values) > 1 and values == [b"%d" % number for number in range(len(values))]
    return bool(values) and not are_years and not are_positions and _fits(header, below) is not False


def reads_as_names(row: Row, below: Sequence[Row]) -> bool:
    """Whether `row` has text above a column of numbers or times, as only a header does."""
    return _fits(row, below) is False


def title_reads_as_data(title: Row, below: Sequence[Row], width: int) -> bool:
    if len(title) != width or title[0].rstrip().endswith(b":"):
        return False
    if (fits := _fits(title, below)) is not None:
        return fits
    return any(map(_shape, title)) or 2 * sum(bool(field.strip()) for field in title) > max(2, width)


def reads_as_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether `row` has nothing but text, and only in columns that are all numbers below it."""
    filled = [at for at, field in enumerate(row) if field.strip()]
    if len(filled) == len(row) or len(below) < 2 or any(map(_shape, row)):
        return False
    return all(len(other) == len(row) and _shape(other[at]) == "number" for other in below for at in filled)


def is_labelled_total(row: Row) -> bool:
    label, *values = [field.strip() for field in row if field.strip()] or [b""]
    return bool(TOTAL_LABEL.fullmatch(label) and values and all(re.search(rb"\d", value) for value in values))


def has_gaps(row: Row, above: Sequence[Row]) -> bool:
    """Whether `row` leaves a column empty that is in use. With no rows to compare, every column is."""
    empty = [at for at, field in enumerate(row) if not field]
    return any(not above or any(other[at] for other in above if at < len(other)) for at in empty)


def sums_that_hold(total: Row, above: Sequence[Row], options: ReadOptions) -> list[bool]:
    """For each number in `total` but 0, whether it is the sum of its column."""
    verdicts = []
    for at in range(len(total)) if len(above) > 1 else ():
        texts = pa.array([row[at].decode() if at < len(row) else "" for row in (total, *above)])
        with suppress(DataError):
            numbers, faults = convert(texts, pa.float64(), options)
            if (stated := numbers[0].as_py()) and not faults:
                verdicts.append(math.isclose(stated, pc.sum(numbers[1:]).as_py() or 0, rel_tol=1e-12))
    return verdicts
