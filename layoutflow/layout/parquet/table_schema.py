"""Compares files with the schema that a table format's log gives them."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from layoutflow.layout.parquet.arrow_view import arrow_view
from layoutflow.layout.parquet.calendar import calendar_of
from layoutflow.layout.parquet.schema import Node
from layoutflow.layout.parquet.survey import FileKind
from layoutflow.model.column_types import type_name

_ORDINARY = ("", "STRING", "DECIMAL", "DATE", "TIMESTAMP", "INT", "NULL", "LIST", "MAP", "MAP_KEY_VALUE")


def shared_schema(kinds: Iterable[FileKind], table: pa.Schema, partition_by: Collection[str]) -> pa.Schema | None:
    """The table's columns that its files hold.

    None unless pyarrow reads from each kind of file, cast to these, just what the format's own readers would.
    """
    schema = pa.schema(field for field in table if field.name not in partition_by)
    return schema if all(_fits(kind, schema) for kind in kinds) else None


def _fits(kind: FileKind, schema: pa.Schema) -> bool:
    leaves = [leaf for _, leaf in kind.head.schema.leaves()]
    has_int96 = any(leaf.physical_type == "INT96" for leaf in leaves)
    is_dated = has_int96 or any(leaf.annotation in ("DATE", "TIMESTAMP") for leaf in leaves)
    if is_dated and calendar_of(dict(kind.keys), has_int96).is_legacy:
        return False
    return _is_ordinary(kind.head.schema) and _fields_fit(arrow_view(kind.head, {}), schema)


def _is_ordinary(node: Node) -> bool:
    is_ordinary = node.annotation in _ORDINARY and "NANOS" not in node.logical_type
    return is_ordinary and all(map(_is_ordinary, node.children))


def _fields_fit(stored: Iterable[pa.Field], wanted: Iterable[pa.Field]) -> bool:
    """Fields that the log does not name are not part of the table."""
    by_lower_case = {field.name.lower(): field for field in stored}
    return all(
        found.name == field.name and _type_fits(found.type, field.type)
        if (found := by_lower_case.get(field.name.lower())) is not None
        else field.nullable
        for field in wanted
    )


def _type_fits(stored: pa.DataType, wanted: pa.DataType) -> bool:
    if stored == pa.null():
        return True
    if pa.types.is_struct(wanted):
        return pa.types.is_struct(stored) and _fields_fit(stored, wanted)
    if pa.types.is_map(wanted):
        return (
            pa.types.is_map(stored)
            and _type_fits(stored.key_type, wanted.key_type)
            and _type_fits(stored.item_type, wanted.item_type)
        )
    if pa.types.is_list(wanted):
        return pa.types.is_list(stored) and _type_fits(stored.value_type, wanted.value_type)
    if pa.types.is_timestamp(wanted):
        return bool(pa.types.is_timestamp(stored))
    try:
        return type_name(stored) == type_name(wanted)
    except ValueError:
        return False
