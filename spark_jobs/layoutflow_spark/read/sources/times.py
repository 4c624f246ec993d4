"""Parses dates and timestamps from text."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError
from layoutflow.model.column_types import type_name
from layoutflow_spark.read.sources.faults import Converted, cast_or_none, faults_at, mask_of, matches, nulled, shown
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.time_patterns import (
    KNOWN_PATTERNS,
    ParsedTimes,
    ambiguous_date,
    declared_pattern,
    times_from_groups,
)
from layoutflow_spark.read.sources.time_zones import INSTANT, in_zone

TOO_FINE = "is finer than the microseconds that a timestamp holds (to cut it, set nanoseconds: truncate)"

_LOCAL = pa.timestamp("us")
_DAY_MICROS = 86_400_000_000
_YEARS_1_TO_9999 = range(-62_135_596_800_000_000, 253_402_300_800_000_000)
_YEARS_1990_TO_2099 = range(631_152_000_000_000, 4_102_444_800_000_000)
_EPOCH_DIGITS = {"epoch_seconds": 0, "epoch_millis": 3, "epoch_micros": 6, "epoch_nanos": 9}


def _formats(target: pa.DataType, options: ReadOptions) -> list[str]:
    declared = [options.date_format] if target == pa.date32() else [options.timestamp_format, options.date_format]
    return [time_format for time_format in declared if isinstance(time_format, str)]


def parse_iso(texts: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted | None:
    """The fast path: Arrow's own cast, or None unless all values are ISO 8601 of one kind."""
    if any(time_format.startswith("%Y-%d") for time_format in _formats(target, options)):
        return None
    for kind in (target, _LOCAL) if target == INSTANT else (target,):
        values = cast_or_none(texts, kind)
        # The cast takes the year 0000, which is a placeholder and no date.
        if values is not None and pc.min(values).cast(pa.timestamp("us")).value >= _YEARS_1_TO_9999.start:
            return Converted(values, {}) if kind == target else in_zone(values, options)
    return None


def parse_times(texts: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted:
    """The general path, which tries the declared and the known formats, and reports each value that fits none."""
    found = ParsedTimes(*np.zeros((2, len(texts)), np.int64), *np.zeros((3, len(texts)), bool))
    for positions, parsed in _parse_by_pattern(texts, target, options):
        for whole, part in zip(found, parsed, strict=True):
            whole[positions] = part
    faults = faults_at(~found.is_valid, texts, f"is not a value of type {type_name(target)}")
    for unit in _EPOCH_DIGITS.keys() & _formats(target, options):
        faults = _in_coarser_unit(texts, found, unit) | faults
    if target == pa.date32():
        days, time_of_day = np.divmod(found.micros, _DAY_MICROS)
        timed = faults_at((time_of_day != 0) | found.has_nanos, texts, "has a time of day, which a date would lose")
        return Converted(pa.array(days.astype(np.int32), target), timed | faults)
    if options.nanoseconds != "truncate":
        faults = faults_at(found.has_nanos, texts, TOO_FINE) | faults
    local = pa.array(found.micros, _LOCAL, mask=~found.is_valid)
    if target == _LOCAL:
        zoned = faults_at(found.has_offset, texts, "has an offset, which timestamp_ntz would lose")
        return Converted(local, zoned | faults)
    in_pipeline_zone, gaps = in_zone(nulled(local, found.has_offset), options)
    return Converted(
        pc.coalesce(in_pipeline_zone, pa.array(found.micros - found.offset_micros, INSTANT)), gaps | faults
    )


def _parse_by_pattern(
    texts: pa.Array, target: pa.DataType, options: ReadOptions
) -> Iterator[tuple[pa.Array, ParsedTimes]]:
    """Yields the positions and times that each pattern matches first. Declared formats are tried first."""
    setting = "date_format" if target == pa.date32() else "timestamp_format"
    formats = _formats(target, options)
    positions = np.arange(len(texts))
    for pattern in (*formats, *KNOWN_PATTERNS):
        if not len(texts):
            return
        if pattern in _EPOCH_DIGITS:
            groups = pc.extract_regex(texts, r"^(?P<sign>-?)(?P<whole>\d{1,19})(?:\.(?P<fraction>\d+))?$")
        else:
            groups = pc.extract_regex(texts, declared_pattern(pattern) if pattern in formats else pattern)
        taken = mask_of(groups.is_valid())
        if taken.any():
            if pattern in _EPOCH_DIGITS:
                yield positions[taken], _since_epoch(groups.filter(taken), _EPOCH_DIGITS[pattern])
            else:
                yield positions[taken], times_from_groups(groups.filter(taken), texts.filter(taken), setting)
            texts, positions = texts.filter(~taken), positions[~taken]
    if not formats:
        _refuse_ambiguous(texts, target, setting)


def _since_epoch(groups: pa.StructArray, unit_digits: int) -> ParsedTimes:
    # The decimal point is moved in the text, so that no digit passes through a float.
    sign, whole, fraction = groups.flatten()
    digits = pc.binary_join_element_wise(pc.ascii_lpad(whole, 19, "0"), pc.ascii_rpad(fraction, 6, "0"), "")
    point = 19 + 6 - unit_digits
    excess, kept, finer = (pc.binary_slice(digits.view(pa.binary()), *ends) for ends in _split_at(point))
    micros = np.where(mask_of(pc.equal(sign, "-")), -1, 1) * kept.view(pa.string()).cast(pa.int64()).to_numpy()
    has_excess, has_nanos = (mask_of(pc.match_substring_regex(part, "[1-9]")) for part in (excess, finer))
    is_valid = ~has_excess & (micros >= _YEARS_1_TO_9999.start) & (micros < _YEARS_1_TO_9999.stop)
    return ParsedTimes(micros, np.zeros_like(micros), np.ones_like(is_valid), is_valid, has_nanos)


def _in_coarser_unit(texts: pa.Array, found: ParsedTimes, unit: str) -> dict[int, str]:
    """Faults for numbers that fall in the first weeks of 1970, and would be of our own time in a coarser unit."""
    faults: dict[int, str] = {}
    for coarser, digits in _EPOCH_DIGITS.items():
        factor = 10 ** (_EPOCH_DIGITS[unit] - digits)
        first, end = _YEARS_1990_TO_2099.start // factor, _YEARS_1990_TO_2099.stop // factor
        if factor > 1 and (early := (found.micros >= first) & (found.micros < end)).any():
            reason = f"is early in 1970 as {unit}, and looks like {coarser} (timestamp_format can be set by column)"
            faults |= faults_at(early & mask_of(matches(texts, r"[\d.]+")), texts, reason)
    return faults


def _split_at(point: int) -> list[tuple[int, int]]:
    """The ranges of the digits that are too high for a timestamp, that it holds, and that are too fine."""
    start = max(0, point - 18)
    return [(0, start), (start, point), (point, 1 << 30)]


def _refuse_ambiguous(texts: pa.Array, target: pa.DataType, setting: str) -> None:
    short_years = matches(texts, r"\d\d?[-/.]\d\d?[-/.]\d\d(\D.*)?")
    if len(found := texts.filter(pc.and_(short_years, pc.match_substring_regex(texts, "[1-9]")))):
        raise ambiguous_date(found[0].as_py(), setting)
    if target != pa.date32() and len(found := texts.filter(matches(texts, r"\d{9,19}(\.\d+)?"))):
        raise DataError(
            f"{shown(found[0].as_py())} is a bare number. "
            f"If it counts from 1970, set timestamp_format to its unit: {', '.join(_EPOCH_DIGITS)}.",
            code="ambiguous_value",
        )
