"""Infers the columns of JSON files that declare none, from all of their lines."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow_spark.read.sources.json_lines import json_blocks
from layoutflow_spark.read.sources.json_reader import parse_block
from layoutflow_spark.read.sources.json_values import Number, objects_in
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.tasks import FileSplit, as_array
from layoutflow_spark.read.sources.type_union import common_type

_DOUBLE_IS_EXACT_BELOW = 2**53
# Stands for whole numbers that a double would hold too, until all types are known.
_SMALL_NUMBER = pa.int32()


def json_columns(split: FileSplit, options: ReadOptions) -> pa.Schema:
    """The keys found in one split, and their types."""
    found = pa.struct([])
    for block in json_blocks(split, options.encoding):
        try:
            table = parse_block(block)
            kinds = [_type_of_members(table.column_names, map(as_array, table.columns))]
        except pa.ArrowInvalid:
            kinds = [_type_of_value(value) for _, value in objects_in(block) if isinstance(value, dict)]
        found = _common([found, *kinds])
    return pa.schema(list(found))


def union_of_json_columns(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """One schema for all splits. A key whose values differ in kind becomes a string, which holds any JSON."""
    united = _common([pa.struct([]), *(pa.struct(list(schema)) for schema in schemas)])
    return pa.schema([(field.name, _final_type(field.type)) for field in united])


def _common(kinds: Iterable[pa.DataType]) -> pa.DataType:
    return common_type(list(dict.fromkeys(kinds)), on_conflict=pa.string())


def _type_of_members(keys: list[str], members: Iterable[pa.Array]) -> pa.DataType:
    if len({key.lower() for key in keys}) < len(keys):
        raise pa.ArrowInvalid("keys differ only in case, and are one column unless an object has both")
    return pa.struct(zip(keys, map(_type_of_array, members), strict=True))


def _type_of_array(values: pa.Array) -> pa.DataType:
    found, types = values.type, pa.types
    if types.is_struct(found):
        return _type_of_members(found.names, values.flatten())
    if types.is_list(found):
        return pa.list_(_type_of_array(values.flatten()))
    if types.is_integer(found) or types.is_floating(found):
        is_small = all(abs(end or 0) < _DOUBLE_IS_EXACT_BELOW for end in pc.min_max(values).as_py().values())
        if types.is_integer(found):
            return _SMALL_NUMBER if is_small else found
        if not is_small:
            raise pa.ArrowInvalid("a whole number may have been rounded")
    # Arrow takes some strings for timestamps.
    return pa.string() if types.is_temporal(found) else found


def _type_of_value(value: Any) -> pa.DataType:
    if isinstance(value, dict):
        return pa.struct([(key, _type_of_value(member)) for key, member in value.items()])
    if isinstance(value, list):
        return pa.list_(_common(map(_type_of_value, value)))
    if not isinstance(value, Number):
        return pa.null() if value is None else pa.bool_() if isinstance(value, bool) else pa.string()
    if not re.fullmatch(r"-?\d+", value):
        return pa.float64()
    if len(value) > 20 or not -(2**63) <= int(value) < 2**63:
        return pa.string()
    return _SMALL_NUMBER if abs(int(value)) < _DOUBLE_IS_EXACT_BELOW else pa.int64()


def _final_type(found: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(found):
        return (
            pa.struct([(field.name, _final_type(field.type)) for field in found]) if found.num_fields else pa.string()
        )
    if pa.types.is_list(found):
        return pa.list_(_final_type(found.value_type))
    return pa.int64() if found == _SMALL_NUMBER else found
