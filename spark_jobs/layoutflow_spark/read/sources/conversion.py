"""Converts the values of any source format to their declared type. A value is kept exactly, or reported."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import DataError
from layoutflow.model.column_types import type_name
from layoutflow_spark.read.sources import numbers, times
from layoutflow_spark.read.sources.faults import Converted, cast_or_none, faults_at, mask_of, nulled, parse_distinct
from layoutflow_spark.read.sources.names import locate
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.time_zones import in_zone

_PART_ROWS = 2048
_TRUE = ["true", "t", "yes", "y", "1"]
_FALSE = ["false", "f", "no", "n", "0"]


def convert(values: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted:
    """`values` as the type `target`, with the reason for each value that does not fit."""
    found, types = values.type, pa.types
    if found == pa.string() and options.null_values:
        values = nulled(values, pc.is_in(values, pa.array(options.null_values)))
    if found == target and not types.is_nested(found):
        return Converted(values, {})
    if values.null_count == len(values):
        return Converted(pa.nulls(len(values), target), {})
    if found == pa.uuid() and target == pa.string():
        return Converted(_uuid_texts(values.storage), {})
    if isinstance(found, pa.BaseExtensionType):
        return convert(values.storage, target, options)
    if types.is_dictionary(found):
        return convert(values.dictionary_decode(), target, options)
    if types.is_nested(found) or types.is_nested(target):
        return _convert_nested(values, target, options)
    if found == pa.string():
        return _parse(values, target, options)
    try:
        if types.is_timestamp(found) and types.is_timestamp(target):
            return _convert_timestamps(values, target, options)
        if _is_exact_cast(found, target) and (exact := cast_or_none(values, target)) is not None:
            return Converted(exact, {})
        # By way of text, so that one set of rules says what fits a type.
        return _parse(values.cast(pa.string()), target, replace(options, decimal_separator="."))
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise _mismatch(found, target) from None


def _uuid_texts(values: pa.Array) -> pa.Array:
    stored = values.buffers()[1].slice(16 * values.offset, 16 * len(values))
    digits = np.frombuffer(stored.hex().lower(), np.uint8).reshape(-1, 32)
    spelled = pa.py_buffer(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).tobytes())
    texts = pa.Array.from_buffers(pa.binary(36), len(values), [None, spelled]).cast(pa.binary()).view(pa.string())
    return nulled(texts, values.is_null())


def _is_exact_cast(found: pa.DataType, target: pa.DataType) -> bool:
    types = pa.types
    return bool(
        (types.is_integer(found) and types.is_integer(target))
        or (types.is_decimal(found) and types.is_decimal(target))
        or (types.is_floating(found) and types.is_floating(target) and found.bit_width < target.bit_width)
        or (target == pa.binary() and "binary" in str(found))
    )


def _mismatch(found: pa.DataType, target: pa.DataType) -> DataError:
    return DataError(
        f"values of type {found} cannot be read as {type_name(target)}. Change its type in `columns`.",
        code="type_mismatch",
    )


def _parse(texts: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted:
    if target in (pa.string(), pa.binary()):
        return Converted(texts.cast(target), {})
    if texts.null_count == len(texts):
        return Converted(pa.nulls(len(texts), target), {})
    parse = _parse_booleans
    if target != pa.bool_():
        is_time = pa.types.is_temporal(target)
        parse_plain = times.parse_iso if is_time else numbers.parse_plain
        parse = times.parse_times if is_time else numbers.parse_numbers
        if plain := parse_plain(texts, target, options):
            return plain
        # Where values are plain as a rule, an odd one slows down only its neighbours.
        if len(texts) > _PART_ROWS and len(top := texts[:64].drop_null()) and parse_plain(top, target, options):
            parts = {
                at: _parse(texts.slice(at, _PART_ROWS), target, options) for at in range(0, len(texts), _PART_ROWS)
            }
            faults = {at + position: fault for at, part in parts.items() for position, fault in part.faults.items()}
            return Converted(pa.concat_arrays([part.values for part in parts.values()]), faults)
    trimmed = pc.utf8_trim_whitespace(texts)
    present = nulled(trimmed, pc.is_in(trimmed, pa.array(["", *options.null_values])))
    return parse_distinct(present, lambda distinct: parse(distinct, target, options))


def _parse_booleans(texts: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted:
    spelling = pc.index_in(pc.ascii_lower(texts), pa.array(_TRUE + _FALSE))
    return Converted(pc.less(spelling, len(_TRUE)), faults_at(mask_of(spelling.is_null()), texts, "is not a boolean"))


def _convert_timestamps(values: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted:
    if values.type.tz and not target.tz:
        raise _mismatch(values.type, target)
    faults = {}
    if values.type.unit == "ns":
        micros, rest = np.divmod(values.view(pa.int64()).fill_null(0).to_numpy(), 1000)
        if options.nanoseconds != "truncate":
            faults = faults_at(rest != 0, values, times.TOO_FINE)
        values = pa.array(micros, pa.timestamp("us", values.type.tz), mask=mask_of(values.is_null()))
    if values.type.tz or not target.tz:
        return Converted(values.cast(target), faults)
    instants, gaps = in_zone(values.cast(pa.timestamp("us")), options)
    return Converted(instants, gaps | faults)


def _convert_nested(values: pa.Array, target: pa.DataType, options: ReadOptions) -> Converted:
    found, types = values.type, pa.types
    missing = values.is_null() if values.null_count else None
    if types.is_struct(found) and types.is_struct(target):
        positions, children = locate(target.names, found.names), values.flatten()
        members = []
        faults: dict[int, str] = {}
        for field in target:
            child = children[positions[field.name]] if field.name in positions else pa.nulls(len(values))
            member, member_faults = convert(child, field.type, options)
            members.append(member)
            faults |= {position: f"{field.name}: {fault}" for position, fault in member_faults.items()}
        return Converted(pa.StructArray.from_arrays(members, fields=list(target), mask=missing), faults)
    if types.is_map(found) and types.is_map(target):
        entries, faults = _convert_nested(values.cast(_as_list(found)), _as_list(target), options)
        # A bad key has become null, which a map cannot hold; those rows are rejected anyway.
        entries = entries.take(pa.array(np.arange(len(values)), mask=np.isin(np.arange(len(values)), list(faults))))
        keys, items = entries.values.flatten()
        return Converted(pa.MapArray.from_arrays(entries.offsets, keys, items, target, mask=entries.is_null()), faults)
    if types.is_list(target) and not types.is_map(found) and hasattr(found, "value_field"):
        offsets = np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy()))
        elements, faults = convert(values.flatten(), target.value_type, options)
        lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), elements, target, mask=missing)
        return Converted(lists, {int(offsets.searchsorted(at, "right")) - 1: fault for at, fault in faults.items()})
    raise _mismatch(found, target)


def _as_list(map_type: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct([("key", map_type.key_type), ("value", map_type.item_type)]))
