"""Decodes Parquet's INT96 timestamps from their bytes, as Spark does.

pyarrow takes the day for unsigned and cannot undo Spark's overflow, so far dates come out wrong in each of its units.
"""

import numpy as np
import pyarrow as pa

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.faults import mask_of
from layoutflow_spark.read.sources.time_zones import INSTANT
from layoutflow_spark.read.sources.times import TOO_FINE

_STORED = np.dtype([("nanos", "<i8"), ("julian_day", "<i4")])
_JULIAN_DAY_OF_1970 = 2_440_588
_DAY_MICROS = 86_400_000_000


def decoded(values: pa.Array, stated: pa.DataType, truncates: bool) -> pa.Array:
    """`values` with instants wherever they have twelve bytes and the file's `stated` type has a timestamp."""
    found, types = values.type, pa.types
    if found == pa.binary(_STORED.itemsize) and types.is_timestamp(stated):
        return _instants(values, truncates)
    if found == stated or not found.num_fields:
        return values
    missing = values.is_null() if values.null_count else None
    if types.is_struct(found):
        members = [decoded(child, field.type, truncates) for child, field in zip(values.flatten(), stated, strict=True)]
        return pa.StructArray.from_arrays(members, found.names, mask=missing)
    if types.is_map(found):
        keys, items = (
            decoded(values.keys, stated.key_type, truncates),
            decoded(values.items, stated.item_type, truncates),
        )
        return pa.MapArray.from_arrays(values.offsets, keys, items, mask=missing)
    lists = values.cast(pa.list_(found.value_field))
    return pa.ListArray.from_arrays(lists.offsets, decoded(lists.values, stated.value_type, truncates), mask=missing)


def _instants(values: pa.Array, truncates: bool) -> pa.Array:
    stored = np.frombuffer(values.buffers()[1] or b"", _STORED, len(values), values.offset * _STORED.itemsize)
    is_null = mask_of(values.is_null())
    micros, rest = np.divmod(stored["nanos"], 1000)
    # Spark overflows when it writes the last years, and overflowing here too gives them back.
    micros += (stored["julian_day"].astype(np.int64) - _JULIAN_DAY_OF_1970) * _DAY_MICROS
    if not truncates and len(fine := np.flatnonzero((rest != 0) & ~is_null)):
        moment = f"{micros[fine[0]].astype('M8[us]')}{rest[fine[0]]:03}"
        raise DataError(f"'{moment}' {TOO_FINE}.", code="nanoseconds")
    return pa.array(micros, INSTANT, mask=is_null)
