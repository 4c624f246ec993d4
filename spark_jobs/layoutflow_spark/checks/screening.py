"""In a task: finds the rows that surely pass the rules, so that Spark SQL need not see them.

Only Spark fails a row. Wherever its answer could differ from Arrow's, as with NaN, an overflow or a cast, it is asked.
"""

import re
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow_spark.checks.plain_sql import COMPARISONS, Call, Name, Term

type Values = pa.Array | pa.Scalar
_MOST_DIGITS = 38
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 20}


class _UnsureError(ValueError):
    """Spark might answer otherwise."""


_DOUBTS = (ValueError, pa.ArrowException, RecursionError)


def can_screen(condition: Term, schema: pa.Schema) -> bool:
    """Whether its types fit together, so that Spark would take the condition too."""
    try:
        _passing([condition], pa.RecordBatch.from_pylist([], schema))
    except _DOUBTS:
        return False
    return True


def doubtful_rows(conditions: Sequence[Term], batch: pa.RecordBatch) -> pa.RecordBatch:
    try:
        passing = _passing(conditions, batch)
    except _DOUBTS:
        return batch
    return batch.filter(pc.invert(passing)) if passing.false_count else batch[:0]


def _passing(conditions: Sequence[Term], batch: pa.RecordBatch) -> pa.BooleanArray:
    each = [_evaluated(condition, batch) for condition in conditions]
    _require(all(isinstance(values, pa.BooleanArray) for values in each))
    return reduce(pc.and_kleene, each)


def _evaluated(term: Term, batch: pa.RecordBatch) -> Values:
    if isinstance(term, Name):
        return batch[term.column]
    if not isinstance(term, Call):
        is_int = type(term) is int and -(2**31) <= term < 2**31
        kind = pa.int32() if is_int else pa.timestamp("us", "UTC") if isinstance(term, datetime) else None
        return pa.scalar(term, kind)
    function, (first, *others) = term.function, [_evaluated(argument, batch) for argument in term.arguments]
    if function in COMPARISONS.values():
        return _compared(function, first, *others)
    if function == "is_in":
        # Spark gives the whole list one type, and in a long one tells 0.0 from -0.0.
        _require(not pa.types.is_floating(first.type) and len({value.type.id for value in others}) == 1)
        return reduce(pc.or_kleene, (_compared("equal", first, value) for value in others))
    if function.endswith("_checked"):
        return pc.call_function(function, _numbers(first, *others))
    if function in ("utf8_length", "match_like"):
        _require(all(values.type == pa.string() for values in (first, *others)))
        first.validate(full=True)
        if function == "match_like":
            _require("\\" not in (pattern := others[0].as_py()))
            return pc.match_like(first, pattern)
    return pc.call_function(function, [first, *others])


def _compared(function: str, left: Values, right: Values) -> Values:
    if left.type == pa.date32() and isinstance(right, pa.StringScalar):
        _require(re.fullmatch(r"\d{4}-\d\d-\d\d", right.as_py()) is not None)
        right = pa.scalar(date.fromisoformat(right.as_py()))
    is_plain = left.type in (pa.string(), pa.bool_()) or pa.types.is_temporal(left.type)
    sides = [left, right] if is_plain and left.type == right.type else _numbers(left, right)
    if pa.types.is_floating(sides[0].type):
        # In Spark, NaN equals itself and is the greatest.
        _require(not any(pc.any(pc.is_nan(side)).as_py() for side in sides))
    if pa.types.is_decimal(sides[0].type):
        scale = max(side.type.scale for side in sides)
        digits = scale + max(side.type.precision - side.type.scale for side in sides)
        _require(digits <= _MOST_DIGITS)
        sides = [side.cast(pa.decimal128(digits, scale)) for side in sides]
    return pc.call_function(function, sides)


def _numbers(*sides: Values) -> list[Values]:
    """Both as integers, as doubles or as decimals, as Spark would take them."""
    if all(pa.types.is_integer(side.type) for side in sides):
        return list(sides)
    return list(map(_double if any(side.type == pa.float64() for side in sides) else _decimal, sides))


def _double(values: Values) -> Values:
    if isinstance(values, pa.Decimal128Scalar):
        return pa.scalar(float(values.as_py()))  # Arrow's own cast may miss the nearest double.
    _require(values.type == pa.float64() or pa.types.is_integer(values.type))
    return values.cast(pa.float64())


def _decimal(values: Values) -> Values:
    if pa.types.is_decimal(values.type):
        return values
    _require(pa.types.is_integer(values.type))
    if isinstance(values, pa.Scalar):
        return pa.scalar(Decimal(values.as_py()))
    return values.cast(pa.decimal128(_INTEGER_DIGITS[values.type.bit_width]))


def _require(is_sure: bool) -> None:
    if not is_sure:
        raise _UnsureError
