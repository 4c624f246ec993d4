"""Spark SQL type names, to and from Arrow types. Schemas are declared and stored in these names."""

import re
from collections.abc import Mapping

import pyarrow as pa

from layoutflow.errors import DataError, nearest

_SIMPLE = {
    "string": pa.string(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}
_ALIASES = {"integer": "int", "long": "bigint", "short": "smallint", "byte": "tinyint", "bool": "boolean"}
# Types that Spark lacks map to the narrowest one that holds every value.
_NAMES = {arrow: name for name, arrow in _SIMPLE.items()} | {
    pa.large_string(): "string",
    pa.string_view(): "string",
    pa.null(): "string",
    pa.large_binary(): "binary",
    pa.binary_view(): "binary",
    pa.uint8(): "smallint",
    pa.uint16(): "int",
    pa.uint32(): "bigint",
    pa.uint64(): "decimal(20,0)",
    pa.float16(): "float",
    pa.date64(): "date",
}
_TOKEN = re.compile(r"`(?:[^`]|``)*`|\w+|\S")


def parse_type(text: str) -> pa.DataType:
    tokens = _TOKEN.findall(text)[::-1]
    try:
        parsed = _take_type(tokens)
    except IndexError:
        parsed = None
    if parsed is None or tokens:
        raise ValueError(f'{text!r} is not a whole type. Write it like bigint, "decimal(10,2)" or array<string>.')
    return parsed


def _take_type(tokens: list[str]) -> pa.DataType:
    def skip(symbol: str) -> None:
        if tokens.pop() != symbol:
            raise IndexError(symbol)

    word = tokens.pop().lower()
    if (simple := _SIMPLE.get(_ALIASES.get(word, word))) is not None:
        return simple
    if word == "decimal":
        skip("(")
        precision, scale = int(tokens.pop()), 0
        if tokens[-1] == ",":
            skip(",")
            scale = int(tokens.pop())
        skip(")")
        if not 0 <= scale <= precision <= 38:
            raise ValueError(f"decimal({precision},{scale}) needs scale <= precision <= 38.")
        return pa.decimal128(precision, scale)
    if word not in ("array", "map", "struct"):
        raise ValueError(f"{word!r} is not a type. {nearest(word, [*_SIMPLE, 'decimal', 'array', 'map', 'struct'])}")
    members: list[pa.Field] = []
    while tokens[-1] != ">":
        skip("," if members else "<")
        name = "element"
        if word == "struct":
            name = tokens.pop()
            name = name[1:-1].replace("``", "`") if name.startswith("`") else name
            skip(":")
        members.append(pa.field(name, _take_type(tokens)))
    skip(">")
    if word == "struct":
        return pa.struct(members)
    if len(members) != (1 if word == "array" else 2):
        raise IndexError(word)
    return pa.list_(members[0]) if word == "array" else pa.map_(members[0].type, members[1].type)


def type_name(arrow: pa.DataType) -> str:
    """The Spark type that holds values of `arrow`. Raises ValueError where there is none."""
    types = pa.types
    if isinstance(arrow, pa.BaseExtensionType):
        return "string" if arrow == pa.uuid() else type_name(arrow.storage_type)
    if arrow in _NAMES:
        return _NAMES[arrow]
    if types.is_timestamp(arrow):
        return "timestamp" if arrow.tz else "timestamp_ntz"
    if types.is_decimal(arrow) and arrow.precision <= 38:
        return f"decimal({arrow.precision},{arrow.scale})"
    if types.is_fixed_size_binary(arrow):
        return "binary"
    if types.is_dictionary(arrow):
        return type_name(arrow.value_type)
    if types.is_map(arrow):
        return f"map<{type_name(arrow.key_type)},{type_name(arrow.item_type)}>"
    if types.is_list(arrow) or types.is_large_list(arrow) or types.is_fixed_size_list(arrow):
        return f"array<{type_name(arrow.value_type)}>"
    if types.is_struct(arrow) and arrow.num_fields:
        spellings: dict[str, str] = {}
        for name in arrow.names:
            if name.lower() in spellings:
                raise ValueError(f"Spark cannot tell the fields {spellings[name.lower()]!r} and {name!r} apart")
            spellings[name.lower()] = name
        return f"struct<{','.join(f'{quote_name(field.name)}:{type_name(field.type)}' for field in arrow)}>"
    raise ValueError(f"the type {arrow} cannot be stored")


def is_widening(was: str, now: str) -> bool:
    """Whether the second type holds every value of the first, unchanged."""
    return _holds(parse_type(now), parse_type(was))


def _holds(wide: pa.DataType, narrow: pa.DataType) -> bool:
    kinds = pa.types
    if kinds.is_map(narrow) and kinds.is_map(wide):
        return _holds(wide.key_type, narrow.key_type) and _holds(wide.item_type, narrow.item_type)
    if kinds.is_list(narrow) and kinds.is_list(wide):
        return _holds(wide.value_type, narrow.value_type)
    if kinds.is_struct(narrow) and kinds.is_struct(wide):
        return wide.names == narrow.names and all(_holds(a.type, b.type) for a, b in zip(wide, narrow, strict=True))
    if kinds.is_decimal(wide) and kinds.is_decimal(narrow):
        return bool(wide.scale >= narrow.scale and wide.precision - wide.scale >= narrow.precision - narrow.scale)
    if kinds.is_decimal(wide) and kinds.is_integer(narrow):
        return bool(wide.precision - wide.scale >= len(str(2**narrow.bit_width // 2)))
    if kinds.is_floating(wide) or (kinds.is_integer(wide) and kinds.is_integer(narrow)):
        is_number = kinds.is_integer(narrow) or kinds.is_floating(narrow)
        return bool(wide == narrow or (is_number and wide.bit_width > narrow.bit_width))
    return bool(wide == narrow)


def is_partition_type(name: str) -> bool:
    """Whether values of this Spark type have one spelling as text, so that a folder name can hold them."""
    return name.partition("(")[0] in ("string", "boolean", "tinyint", "smallint", "int", "bigint", "date", "decimal")


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def to_schema(columns: Mapping[str, str]) -> pa.Schema:
    return pa.schema([(name, parse_type(text)) for name, text in columns.items()])


def to_columns(schema: pa.Schema) -> dict[str, str]:
    columns: dict[str, str] = {}
    seen: set[str] = set()
    for field in schema:
        if field.name.lower() in seen:
            raise DataError(
                f"Two columns are named {field.name!r} (case does not count). Rename or drop one.",
                code="ambiguous_column",
            )
        seen.add(field.name.lower())
        try:
            columns[field.name] = type_name(field.type)
        except ValueError as error:
            raise DataError(
                f"Column {field.name!r}: {error}. Cast it to another type, or leave it out.", code="unsupported_type"
            ) from None
    return columns


def to_ddl(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{quote_name(name)} {text}" for name, text in columns.items())
