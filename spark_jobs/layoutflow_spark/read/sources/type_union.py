"""Finds one type for a column whose type differs between files."""

from collections.abc import Sequence

import pyarrow as pa

from layoutflow.errors import DataError
from layoutflow.model.column_types import parse_type, type_name
from layoutflow_spark.read.sources.names import locate, union_of_names


def common_type(kinds: Sequence[pa.DataType], on_conflict: pa.DataType | None = None, name: str = "") -> pa.DataType:
    """The narrowest type that holds every value of `kinds`. If there is none: `on_conflict`, or else an error."""
    types = pa.types
    kinds = [kind for kind in kinds if kind != pa.null()]
    if not kinds:
        return pa.null()
    if all(map(types.is_struct, kinds)):
        members: dict[str, list[pa.DataType]] = {member: [] for member in union_of_names(kind.names for kind in kinds)}
        for kind in kinds:
            for member, position in locate(members, kind.names).items():
                members[member].append(kind.field(position).type)
        return pa.struct([(member, common_type(found, on_conflict, member)) for member, found in members.items()])
    if all(map(types.is_map, kinds)):
        keys = common_type([kind.key_type for kind in kinds], on_conflict, name)
        return pa.map_(keys, common_type([kind.item_type for kind in kinds], on_conflict, name))
    if all(types.is_list(kind) or types.is_large_list(kind) for kind in kinds):
        return pa.list_(common_type([kind.value_type for kind in kinds], on_conflict, name))
    if on_conflict is None:
        kinds = [storable(kind, name) for kind in kinds]
    common = _common_scalar(list(dict.fromkeys(kinds)))
    if common is None and on_conflict is None:
        found = " and ".join(dict.fromkeys(map(type_name, kinds)))
        raise DataError(
            f"column {name!r} is {found} in different files. Choose its type in `columns`.", code="type_mismatch"
        )
    return on_conflict if common is None else common


def storable(kind: pa.DataType, name: str) -> pa.DataType:
    """The column type in which values of the Arrow type `kind` are stored."""
    try:
        return parse_type(type_name(kind))
    except ValueError as error:
        raise DataError(
            f"column {name!r}: {error}. Under `columns`, give it another type (string takes any JSON) or leave it out.",
            code="unsupported_type",
        ) from None


def _common_scalar(kinds: list[pa.DataType]) -> pa.DataType | None:
    types = pa.types
    if len(kinds) == 1:
        return kinds[0]
    if all(map(types.is_integer, kinds)):
        return max(kinds, key=lambda kind: kind.bit_width)
    if all(types.is_floating(kind) or (types.is_integer(kind) and kind.bit_width <= 32) for kind in kinds):
        return pa.float64()
    if all(types.is_decimal(kind) or types.is_integer(kind) for kind in kinds):
        scale = max(getattr(kind, "scale", 0) for kind in kinds)
        digits = max(kind.precision - kind.scale if types.is_decimal(kind) else 19 for kind in kinds)
        return pa.decimal128(digits + scale, scale) if digits + scale <= 38 else None
    return None
