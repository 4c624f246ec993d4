"""A file's statistics as the Delta log holds them, from its footer."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.layout.data_file import BATCH_COLUMN

INDEXED_COLUMNS = 32
LONGEST_STRING = 64
_EPOCH = datetime(1970, 1, 1)
_LAST_CHARACTER = "\U0010ffff"
_Leaf = tuple[tuple[str, ...], pa.DataType]


def delta_statistics(footer: pq.FileMetaData, schema: pa.Schema) -> str:
    """A bound that is left out only means that Delta cannot skip the file."""
    stated: dict[str, dict[str, Any]] = {"minValues": {}, "maxValues": {}, "nullCount": {}}

    def state(group: str, names: Sequence[str], value: object) -> None:
        reduce(lambda inner, name: inner.setdefault(name, {}), names[:-1], stated[group])[names[-1]] = value

    columns = [(position, *leaf) for position, leaf in enumerate(_leaves(schema)) if leaf]
    for number, (position, names, kind) in enumerate(columns):
        if number >= INDEXED_COLUMNS and names != (BATCH_COLUMN,):
            continue
        chunks = [footer.row_group(group).column(position).statistics for group in range(footer.num_row_groups)]
        if not all(chunk is not None and chunk.has_null_count for chunk in chunks):
            continue
        state("nullCount", names, sum(chunk.null_count for chunk in chunks))
        if all(chunk.has_min_max for chunk in chunks):
            low = _bound(min(_comparable(chunk.min_raw, kind) for chunk in chunks), kind)
            high = _bound(max(_comparable(chunk.max_raw, kind) for chunk in chunks), kind, is_upper=True)
            if low is not None and high is not None:
                state("minValues", names, low)
                state("maxValues", names, high)
    return json.dumps({"numRecords": footer.num_rows, **stated})


def _leaves(fields: Iterable[pa.Field], above: tuple[str, ...] = ()) -> Iterator[_Leaf | None]:
    """One for each Parquet column, in order. None for those within a list or map, which have no statistics."""
    for field in fields:
        names, kind = (*above, field.name), field.type
        inner = _leaves(map(kind.field, range(kind.num_fields)), names)
        if pa.types.is_struct(kind):
            yield from inner
        elif kind.num_fields:
            yield from (None for _ in inner)
        else:
            yield names, kind


def _comparable(raw: Any, kind: pa.DataType) -> Any:
    is_wide_decimal = pa.types.is_decimal(kind) and isinstance(raw, bytes)
    return int.from_bytes(raw, "big", signed=True) if is_wide_decimal else raw


def _bound(raw: Any, kind: pa.DataType, is_upper: bool = False) -> object:
    try:
        if pa.types.is_signed_integer(kind) or (pa.types.is_floating(kind) and math.isfinite(raw)):
            return raw
        if pa.types.is_decimal(kind):
            # Only where the JSON number that Python prints is the very value.
            exact = Decimal(f"{raw}e{-kind.scale}")
            return float(exact) if Decimal(repr(float(exact))) == exact else None
        if pa.types.is_string(kind):
            text = raw.decode()
            start = text[:LONGEST_STRING]
            if start == text or not is_upper:
                return start
            return None if text[LONGEST_STRING] == _LAST_CHARACTER else start + _LAST_CHARACTER
        if pa.types.is_date32(kind):
            return (_EPOCH + timedelta(days=raw)).date().isoformat()
        if pa.types.is_timestamp(kind) and kind.unit == "us":
            # The protocol cuts timestamps to milliseconds, and its readers allow for that.
            return (_EPOCH + timedelta(microseconds=raw)).isoformat(timespec="milliseconds") + ("Z" if kind.tz else "")
    except OverflowError, UnicodeDecodeError:
        pass
    return None
