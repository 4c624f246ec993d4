"""Turns local times in the pipeline's time zone into instants."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.faults import Converted, nulled, parse_distinct
from layoutflow_spark.read.sources.options import ReadOptions

INSTANT = pa.timestamp("us", "UTC")
_EPOCH = datetime(1970, 1, 1)
# Arrow knows no daylight saving after 2037.
_END_OF_ARROW_RULES = datetime(2037, 12, 1)


def in_zone(local: pa.Array, options: ReadOptions) -> Converted:
    """`local` as instants. A time that the clocks skipped is a fault; one that they repeated needs a setting."""
    if options.timezone == "UTC":
        return Converted(local.view(INSTANT), {})
    first, last = (
        pc.assume_timezone(local, options.timezone, ambiguous=side, nonexistent=side).view(INSTANT)
        for side in ("earliest", "latest")
    )
    unsure = pc.or_(pc.not_equal(first, last), pc.greater(local, _END_OF_ARROW_RULES))
    if not pc.any(unsure).as_py():
        return Converted(first, {})
    resolved, faults = parse_distinct(nulled(local, pc.invert(unsure)), lambda distinct: _one_by_one(distinct, options))
    return Converted(pc.if_else(unsure, resolved, first), faults)


def _one_by_one(local: pa.Array, options: ReadOptions) -> Converted:
    zone = ZoneInfo(options.timezone)
    micros, faults = [], {}
    for position, reading in enumerate(local.to_pylist()):
        before, after = (zone.utcoffset(reading.replace(fold=fold)) or timedelta() for fold in (0, 1))
        if before < after:
            faults[position] = f"'{reading}' does not exist in {zone.key}, where the clocks skipped it"
        elif before > after and options.repeated_times is None:
            raise DataError(
                f"'{reading}' happened twice in {zone.key}, as the clocks went back. "
                "Set repeated_times: earlier or repeated_times: later, or deliver timestamps with an offset.",
                code="ambiguous_value",
            )
        offset = after if options.repeated_times == "later" else before
        micros.append((reading - _EPOCH - offset) // timedelta(microseconds=1))
    return Converted(pa.array(micros, INSTANT), faults)
