"""The one schema that holds the rows of several files unchanged, where there is one."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from layoutflow.layout.parquet.schema import OPTIONAL, REPEATED, REQUIRED, Node
from layoutflow.model import locations

# The names that writers give to the repeated group of a three-level list, and of a map.
_WRAPPER_NAMES = ({"list", "bag"}, {"key_value", "map"})

Found = Sequence[tuple[str, Node]]
"""The same column in several files: each file's name, and its node."""


class CannotJoinError(Exception):
    """One file cannot say what these files say. The message names the column and the files."""


def united(schemas: Found) -> Node:
    """Columns and struct fields that some files lack become optional. Any other difference raises CannotJoinError."""
    widest_first = sorted(schemas, key=lambda found: -len(list(found[1].leaves())))
    return replace(widest_first[0][1], children=_united_fields(widest_first, ""))


def _united_fields(groups: Found, prefix: str) -> tuple[Node, ...]:
    fields: dict[str, list[tuple[str, Node]]] = {}
    spellings: dict[str | int, tuple[str, str]] = {}
    for file, group in groups:
        names = {child.name for child in group.children}
        if len(names) < len(group.children):
            twice = next(name for name in names if sum(child.name == name for child in group.children) > 1)
            raise CannotJoinError(f"{file} has two columns named {prefix + twice!r}")
        for child in group.children:
            fields.setdefault(child.name, []).append((file, child))
            # Spark matches columns whatever their case, and some readers match them by field id.
            identities: list[str | int] = [] if child.field_id is None else [child.field_id]
            for identity in (child.name.lower(), *identities):
                first_file, name = spellings.setdefault(identity, (file, child.name))
                if name not in names:
                    raise CannotJoinError(f"{prefix + name!r} in {first_file} is {prefix + child.name!r} in {file}")
    columns = []
    for name, found in fields.items():
        column = _united_column(found, prefix + name)
        if len(found) < len(groups) and column.repetition == REPEATED:
            raise CannotJoinError(f"{prefix + name!r} cannot be null, and only some files have it")
        columns.append(column.optional() if len(found) < len(groups) else column)
    return tuple(columns)


def _united_column(everywhere: Found, path: str) -> Node:
    # pandas and Polars give the type NULL to a column that has no value in one file.
    found = [entry for entry in everywhere if entry[1].annotation != "NULL"] or everywhere
    first_file, first = found[0]
    for file, node in found:
        if _described(node) != _described(first):
            raise CannotJoinError(f"{path!r} is {_described(first)} in {first_file} and {_described(node)} in {file}")
    if first.annotation in ("LIST", "MAP", "MAP_KEY_VALUE"):
        first = replace(first, children=(_united_wrapper([(file, node.children[0]) for file, node in found], path),))
    elif first.children:
        first = replace(first, children=_united_fields(found, f"{path}."))
        # In a variant, a missing field and a null one mean different things.
        if first.annotation or any(child.name == "typed_value" for child in first.children):
            _require_same_columns(found, path)
    is_optional = first.repetition == REQUIRED and any(node.repetition == OPTIONAL for _, node in everywhere)
    return first.optional() if is_optional else first


def _united_wrapper(found: Found, path: str) -> Node:
    """The repeated child of a list or a map. In the standard layouts, the names below it mean nothing."""
    first = found[0][1]
    names, widths = {node.name for _, node in found}, {len(node.children) for _, node in found}
    if any(names <= usual for usual in _WRAPPER_NAMES) and widths in ({1}, {2}):
        children = (
            _united_column([(file, node.children[at]) for file, node in found], f"{path}.{child.name}")
            for at, child in enumerate(first.children)
        )
        return replace(first, children=tuple(children))
    _require_same_columns([(file, Node({}, (node,))) for file, node in found], path)
    return _united_fields([(file, Node({}, (node,))) for file, node in found], f"{path}.")[0]


def _require_same_columns(found: Found, path: str) -> None:
    layouts = {frozenset(leaf for leaf, _ in node.leaves()): file for file, node in found}
    if len(layouts) > 1:
        raise CannotJoinError(f"{path!r} is laid out differently in {' and '.join(list(layouts.values())[:2])}")


def _described(node: Node) -> str:
    return node.type_text + ("" if node.field_id is None else f" with field id {node.field_id}")


def unrelated_files(columns: Mapping[str, Collection[str]]) -> tuple[str, str] | None:
    """Given each file's columns, two files that seem to be different tables; None if they are one that evolved.

    A file that is named like the wider ones belongs if they have most of its columns. One with another kind of name
    belongs only if they have all its columns, and it has at least half of theirs.
    Hive partitions are one table by their names, so each is looked at by itself.
    """
    seen: dict[str, tuple[str, set[str]]] = {}
    for file in sorted(columns, key=lambda file: (-len(columns[file]), file)):
        folder, own = locations.parent(file), {name.lower() for name in columns[file]}
        widest, known = seen.setdefault(folder if "=" in folder else "", (file, own))
        if _words(file) == _words(widest):
            belongs = own <= known or 2 * len(own & known) > len(own)
        else:
            belongs = own <= known and ("=" in folder or 2 * len(own) >= len(known))
        if not belongs:
            return widest, file
        known |= own
    return None


def _words(path: str) -> list[str]:
    """What is left of a file's path without its partitions, numbers and random parts."""
    named = [part for part in locations.parent(path).split("/") if "=" not in part]
    tokens = re.split(r"[\W_]+", " ".join([*named, locations.name(path).partition(".")[0]]).lower())
    return [token for token in tokens if token.isalpha() and len(token) > 1 and token.strip("abcdef")]
