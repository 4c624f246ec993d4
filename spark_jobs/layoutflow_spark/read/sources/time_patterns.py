"""The formats of dates and times, as regular expressions whose groups are named after strftime's letters."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.faults import Integers, Mask, mask_of, shown

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_FIELDS = {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "b": "[a-z]{3,9}",
    "f": r"\d+",
    "p": "[ap]m",
    "z": r"z|(?:utc|gmt)?[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?|utc|gmt",
    "M": r"\d\d",
    "S": r"\d\d",
    # D and E are day and month, in an order that the pattern leaves open.
    **dict.fromkeys("mdHDE", r"\d\d?"),
}
_SAME_FIELD = {"B": "b", "I": "H", "Z": "z"}
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_ANY_TIME = r"(?:(?:[t:_]|,?\s+)%H:%M(?::%S(?:[.,]%f)?)?\s?%p?\s?%z?)?"


def _with_groups(template: str) -> str:
    def group(directive: re.Match[str]) -> str:
        letter = _SAME_FIELD.get(directive[1], directive[1])
        return {"%": "%", "a": _WEEKDAY, "A": _WEEKDAY}.get(letter) or f"(?P<{letter}>{_FIELDS[letter]})"

    return "(?i)^" + re.sub("%(.)", group, template) + "$"


def declared_pattern(time_format: str) -> str:
    """The regular expression for a strftime format. One without a time of day allows any."""
    return _with_groups(re.escape(time_format) + ("" if re.search("%[HI]", time_format) else _ANY_TIME))


KNOWN_PATTERNS = [
    _with_groups("%Y[-/.]%m[-/.]%d" + _ANY_TIME),
    _with_groups(r"(?:%a,? )?%d(?:st|nd|rd|th|\.)?[-/ ]?%b\.?,?[-/ ]?%Y" + _ANY_TIME),
    _with_groups(r"(?:%a,? )?%b\.?[-/ ]%d(?:st|nd|rd|th)?,?[-/ ]%Y" + _ANY_TIME),
    _with_groups("%D[-/.]%E[-/.]%Y" + _ANY_TIME),
    _with_groups(r"(?P<Y>(?:19|20)\d\d)(?P<m>0[1-9]|1[0-2])(?P<d>\d\d)(?:t?(?P<H>\d\d)%M%S(?:\.%f)?%z?)?"),
]


class ParsedTimes(NamedTuple):
    """Dates and times as parsed, before a time zone is applied. Each array has one entry for each value."""

    micros: Integers
    """Microseconds since 1970 in local time, ignoring any offset."""
    offset_micros: Integers
    has_offset: Mask
    is_valid: Mask
    has_nanos: Mask


def times_from_groups(groups: pa.StructArray, texts: pa.Array, setting: str) -> ParsedTimes:
    """Computes times from the `groups` that a pattern matched in `texts`. An error advises to set `setting`."""
    found = dict(zip(groups.type.names, groups.flatten(), strict=True))
    blank = pa.repeat("", len(groups))

    def number(letter: str, default: int = 0) -> Integers:
        if letter not in found:
            return np.full(len(groups), default)
        return np.asarray(pc.ascii_lpad(found[letter], 1, "0").cast(pa.int64()))

    year = number("Y") if "y" not in found else 1969 + (number("y") - 69) % 100
    month, day, hour, minute, second = number("m", 1), number("d", 1), number("H"), number("M"), number("S")
    if "b" in found:
        names = pc.index_in(pc.ascii_lower(found["b"]), pa.array(list(_MONTHS))).fill_null(len(_MONTHS))
        month = np.array([*_MONTHS.values(), 0])[names.to_numpy()]
    if "D" in found:
        month, day = np.minimum(number("D"), number("E")), np.maximum(number("D"), number("E"))
        if len(either_way := texts.filter((month > 0) & (day <= 12) & (day != month))):
            raise ambiguous_date(either_way[0].as_py(), setting)
    half = pc.ascii_lower(found.get("p", blank))
    twelve_hours = mask_of(pc.not_equal(half, ""))
    is_valid = (hour < np.where(twelve_hours, 13, 24)) & (minute < 60) & (second < 60)
    hour = np.where(twelve_hours, hour % 12 + 12 * mask_of(pc.equal(half, "pm")), hour)
    months = (year - 1970) * 12 + month - 1
    first_day, next_first_day = ((months + step).astype("M8[M]").astype("M8[D]").astype(np.int64) for step in (0, 1))
    is_valid &= (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_first_day - first_day)
    fraction = pc.ascii_rtrim(found.get("f", blank), "0")
    found["f"] = pc.ascii_rpad(pc.utf8_slice_codeunits(fraction, 0, 6), 6, "0")
    micros = ((first_day + day - 1) * 86_400 + hour * 3600 + minute * 60 + second) * 1_000_000 + number("f")
    zones = found.get("z", blank).dictionary_encode()
    offsets = np.array([_offset_micros(zone) for zone in zones.dictionary.to_pylist()], np.int64)
    has_offset, has_nanos = pc.not_equal(found.get("z", blank), ""), pc.greater(pc.binary_length(fraction), 6)
    return ParsedTimes(micros, offsets[zones.indices.to_numpy()], mask_of(has_offset), is_valid, mask_of(has_nanos))


def _offset_micros(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-1 if "-" in zone else 1) * (int(digits[:2]) * 60 + int(digits[2:])) * 60_000_000


def ambiguous_date(text: str, setting: str) -> DataError:
    mark = re.sub(r"\d", "", text)[0]
    year = "%Y" if re.match(r"\d+\D\d+\D\d{4}", text) else "%y"
    return DataError(
        f"{shown(text)} can be read as more than one day. "
        f'Set {setting}: "%d{mark}%m{mark}{year}" or {setting}: "%m{mark}%d{mark}{year}".',
        code="ambiguous_value",
    )
