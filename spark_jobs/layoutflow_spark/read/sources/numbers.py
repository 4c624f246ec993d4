"""Parses numbers from text, without rounding or overflow."""

import re
from decimal import Context, Decimal, Inexact, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError
from layoutflow.model.column_types import type_name
from layoutflow_spark.read.sources.faults import Converted, cast_or_none, faults_at, mask_of, matches, nulled, shown
from layoutflow_spark.read.sources.options import ReadOptions

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?"
_NOT_FINITE = r"(?i:[+-]?(?:nan|inf|infinity))"
_GROUP_MARKS = " '’\u00a0\u202f"  # noqa: RUF001
_MAX_DIGITS = 38


def parse_plain(texts: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted | None:
    """The fast path: Arrow's own cast, or None if a value has a form that the cast would get wrong."""
    offsets, data = np.frombuffer(texts.buffers()[1], np.int32), np.frombuffer(texts.buffers()[2], np.uint8)
    characters = data[offsets[texts.offset] : offsets[texts.offset + len(texts)]]
    if options.decimal_separator == "," and (characters == ord(".")).any():
        return None
    # With letters, the cast reads 0xFF as -1 and 1e999 as infinity; past 38 digits it wraps around.
    if characters.max(initial=0) > ord("9"):
        return None
    if not pa.types.is_integer(target):
        room = _MAX_DIGITS - (target.scale if pa.types.is_decimal(target) else 0)
        if pc.max(pc.binary_length(texts)).as_py() > room:
            return None
        if options.decimal_separator == ",":
            texts = pc.replace_substring(texts, ",", ".")
    values = cast_or_none(texts, target)
    return None if values is None else Converted(values, {})


def parse_numbers(texts: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted:
    """The general path, which takes thousands marks and reports each value that does not fit."""
    plain = _normalized(texts, target, options)
    reason = f"is not a value of type {type_name(target)}"
    if pa.types.is_floating(target):
        values = nulled(plain, pc.invert(matches(plain, f"{_NUMBER}|{_NOT_FINITE}"))).cast(target)
        overflows = mask_of(pc.is_inf(values)) & mask_of(matches(plain, _NUMBER))
        underflows = mask_of(pc.equal(values, 0)) & mask_of(matches(plain, "[^eE]*[1-9].*"))
        return Converted(values, faults_at(mask_of(values.is_null()) | overflows | underflows, texts, reason))
    if pa.types.is_integer(target):
        plain = pc.replace_substring_regex(plain, r"^(-?\d+)\.0*$", r"\1")
        scale, bound = 0, 2 ** (target.bit_width - 1)
        allowed = range(-bound, bound)
    else:
        scale, bound = target.scale, 10**target.precision
        allowed = range(1 - bound, bound)
    sure_digits = len(str(bound)) - 1 - scale
    whole_part = rf"\d{{1,{sure_digits}}}" if sure_digits else "0"
    unsure = pc.invert(matches(plain, f"-?{whole_part}" + (rf"(\.\d{{1,{scale}}})?" if scale else "")))
    exact = pa.array([_exactly(text, scale, allowed) for text in plain.filter(unsure).to_pylist()], pa.string())
    values = pc.replace_with_mask(plain, unsure, exact).cast(target)
    faults = faults_at(mask_of(values.is_null()), texts, reason)
    return Converted(values, faults if scale else _rounded_by_spreadsheet(plain, texts) | faults)


def _rounded_by_spreadsheet(plain: pa.Array, texts: pa.Array) -> dict[int, str]:
    """Faults for whole numbers like 4.41237E+15, as Excel saves those of 12 digits or more without their last ones."""
    is_rounded = mask_of(matches(plain, r"[+-]?\d(\.\d+)?E\+\d{2,3}")).copy()
    for position in np.flatnonzero(is_rounded):
        number = Decimal(plain[position].as_py())
        is_rounded[position] = number.adjusted() >= 11 and len(number.as_tuple().digits) <= number.adjusted()
    return faults_at(is_rounded, texts, "has lost its last digits, as in a spreadsheet (export the column as text)")


def _exactly(text: str | None, scale: int, allowed: range) -> str | None:
    """`text` with just `scale` places, unless that changes its value or leaves the range."""
    if text is None or not re.fullmatch(_NUMBER, text):
        return None
    context = Context(prec=_MAX_DIGITS, traps=[Inexact, InvalidOperation])
    try:
        number = Decimal(text).quantize(Decimal(1).scaleb(-scale), context=context)
    except Inexact, InvalidOperation:
        return None
    return format(number, "f") if int(number.scaleb(scale, context)) in allowed else None


def _normalized(texts: pa.Array, target: pa.DataType, options: ReadOptions) -> pa.Array:
    """`texts` without thousands marks and with a decimal point, or null where a mark is out of place."""
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    if options.decimal_separator is None:
        _refuse_ambiguous(texts, target)
    point, comma = (",", ".") if options.decimal_separator == "," else (".", ",")
    marks = f"[{comma}{_GROUP_MARKS}]"
    marked = pc.match_substring_regex(texts, marks)
    if pc.any(marked).as_py():
        grouped = matches(texts, rf"[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{point}]\d*)?")
        texts = pc.replace_substring_regex(nulled(texts, pc.and_not(marked, grouped)), marks, "")
    return pc.replace_substring(texts, point, ".")


def _refuse_ambiguous(texts: pa.Array, target: pa.DataType) -> None:
    # Even 12,50 stops: were it taken, a 1.234 in the same file would be misread in silence.
    doubtful = rf"[+-]?(\d+([.{_GROUP_MARKS}]\d{{3}})*,\d+|\d{{1,3}}(\.\d{{3}}){{2,}})"
    if pa.types.is_integer(target):
        doubtful += r"|[+-]?[1-9]\d{0,2}\.000"
    if len(found := texts.filter(matches(texts, doubtful))):
        raise DataError(
            f"the meaning of {shown(found[0].as_py())} depends on which mark starts the decimals. "
            'Set decimal_separator: "," for numbers like 1.234,50 or decimal_separator: "." for 1,234.50.',
            code="ambiguous_value",
        )
