"""Reads what the fields of a Delta schema state, in the JSON form that the log holds."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

_TYPE_PARTS = ("elementType", "keyType", "valueType")
PHYSICAL_NAME = "delta.columnMapping.physicalName"


def maps_columns(properties: Mapping[str, str]) -> bool:
    """Whether a table with these properties gives its fields physical names."""
    return properties.get("delta.columnMapping.mode", "none") != "none"


def name_pairs(fields: Collection[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """The name and the physical name of each field, at any depth."""
    for field in fields:
        yield field["name"], field["metadata"].get(PHYSICAL_NAME, field["name"])
        yield from name_pairs(_fields_within(field["type"]))


def _fields_within(kind: Any) -> list[Mapping[str, Any]]:
    if not isinstance(kind, dict):
        return []
    return [*kind.get("fields", ()), *(field for part in _TYPE_PARTS for field in _fields_within(kind.get(part)))]


def has_comment(field: Mapping[str, Any]) -> bool:
    return bool(field["metadata"].get("comment")) or any(map(has_comment, _fields_within(field["type"])))


def has_rule(field: Mapping[str, Any]) -> bool:
    """Whatever a field states beyond its type, its comment and its mapping is a rule, known to us or not."""
    stated = {key for key in field["metadata"] if not key.startswith(("comment", "delta.columnMapping."))}
    return bool(stated - {"delta.typeChanges"}) or not field["nullable"] or any(_nested_rules(field["type"]))


def _nested_rules(kind: Any) -> Iterator[bool]:
    if isinstance(kind, dict):
        yield False in (kind.get("containsNull"), kind.get("valueContainsNull"))
        yield from map(has_rule, kind.get("fields", ()))
        for part in _TYPE_PARTS:
            yield from _nested_rules(kind.get(part))
