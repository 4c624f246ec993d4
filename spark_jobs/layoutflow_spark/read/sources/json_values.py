"""Parses JSON one line at a time, for the blocks that Arrow's parser cannot take as a whole."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from layoutflow.errors import DataError
from layoutflow.model.column_types import type_name
from layoutflow_spark.read.sources.faults import shown
from layoutflow_spark.read.sources.json_lines import on_own_lines
from layoutflow_spark.read.sources.names import locate
from layoutflow_spark.read.sources.text_blocks import lines_of

MAX_DEPTH = 60


class Number(str):
    """A number as it was written, so that no digit is lost to a float."""


def _object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key appears twice")
    return members


_DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number, object_pairs_hook=_object_of)


def objects_in(block: bytes) -> Iterator[tuple[bytes, dict[str, Any] | str]]:
    """Yields each line with its object, or with the reason why it is not an object."""
    for line in lines_of(on_own_lines(block)):
        try:
            value = _DECODER.decode(line.decode().removeprefix("\ufeff"))
            if b"\\ud" in line.lower() or line.count(b"[") + line.count(b"{") > MAX_DEPTH:
                # Fails on half a surrogate pair, and on nesting that is too deep.
                as_json(value).encode()
            yield line, value if isinstance(value, dict) else "is not a JSON object"
        except RecursionError:
            yield line, f"is nested over {MAX_DEPTH} levels deep"
        except ValueError as error:
            yield line, f"is not valid JSON: {error}"


def as_json(value: Any, depth: int = 0) -> str:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(key)}:{as_json(item, depth + 1)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(as_json(item, depth + 1) for item in value) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def text_shape(target: pa.DataType) -> pa.DataType:
    """The type `target` with each scalar type in it replaced by string."""
    if pa.types.is_struct(target):
        return pa.struct([(field.name, text_shape(field.type)) for field in target])
    if pa.types.is_map(target):
        return pa.map_(pa.string(), text_shape(target.item_type))
    return pa.list_(text_shape(target.value_type)) if pa.types.is_list(target) else pa.string()


def shaped(value: Any, target: pa.DataType, decimal_separator: str) -> Any:
    """`value` in the form of `text_shape(target)`. Raises ValueError where it has another shape."""
    if value is None:
        return None
    if not target.num_fields:
        if isinstance(value, Number) and target != pa.string() and not pa.types.is_temporal(target):
            # A JSON number is never ambiguous: 1.000 is one, whatever the mark in numbers that come as text.
            return (value + "0" if value.endswith(".000") else value).replace(".", decimal_separator)
        return value if isinstance(value, str) else as_json(value)
    if isinstance(value, list) and pa.types.is_list(target):
        return [shaped(item, target.value_type, decimal_separator) for item in value]
    if isinstance(value, dict) and pa.types.is_map(target):
        return [(key, shaped(item, target.item_type, decimal_separator)) for key, item in value.items()]
    if isinstance(value, dict) and pa.types.is_struct(target):
        return {
            name: shaped(value[key], target.field(name).type, decimal_separator)
            for name, key in keys_for(target, value).items()
        }
    raise ValueError(f"{shown(as_json(value))} is not a value of type {type_name(target)}")


def keys_for(target: pa.DataType, members: dict[str, Any]) -> dict[str, str]:
    """The key in `members` of each field of `target` that is there."""
    names, keys = target.names, list(members)
    if all(name in members for name in names):
        return {name: name for name in names}
    try:
        return {name: keys[position] for name, position in locate(names, keys).items()}
    except DataError as error:
        raise ValueError(str(error)) from None
