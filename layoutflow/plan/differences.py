"""Compares a stored definition with the present one, and names the cheapest way to make the two agree."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from layoutflow.errors import TableError
from layoutflow.model.column_types import is_widening
from layoutflow.model.expressions import renamed
from layoutflow.model.layout import Layout
from layoutflow.model.sql_structure import columns_in, split_select
from layoutflow.sizes import format_size

Kind = Literal["layout", "columns", "derived", "transform", "rebuild"]
"""What a setting's change takes: `layout` a relayout, `transform` --forward, and the two between them either."""

_SOURCE_COLUMN = re.compile(r"(source|sources\.[^.]+)\.columns\.")
_SELECTED = "clean.select."
_NEEDS_REBUILD = ("mode", "into", "timezone", "merge.keys", "merge.latest_by", "merge.scope")
_NAMES_COLUMNS = ("layout.", "merge.", "clean.", "aggregate.", "join", "sql")
_DEFAULTS: dict[str, Any] = {f"layout.{name}": value for name, value in Layout()} | {"mode": "replace"}


class Difference(NamedTuple):
    key: str
    kind: Kind
    shown: str


@dataclass(frozen=True)
class Comparison:
    stored: Mapping[str, str]
    current: Mapping[str, str]
    inherited: Mapping[str, str]
    """Today's name for each earlier name of an input table's column."""
    columns: Collection[str] = ()
    """Those that the table has."""

    @cached_property
    def renames(self) -> dict[str, str]:
        """The new name of each column that the definition itself has renamed."""
        was, now = (_value(side, "clean.rename") or {} for side in (self.stored, self.current))
        was = {self.inherited.get(name, name): new for name, new in was.items()}
        # A source's column may have another name now, which clean.rename turns into the same one as before.
        found = {
            was.get(name, name): now.get(name, name)
            for name in {*was, *now}
            if self._is_read(name, self.stored) and self._is_read(name, self.current)
        }
        for key in ("clean.derive", "aggregate.values", "sql"):
            before, after = (_named_parts(key, _value(side, key))[0] for side in (self.stored, self.current))
            before = {name: renamed(text, {**self.inherited, **found}) for name, text in before.items()}
            new_names = {text: name for name, text in after.items() if name not in before}
            for name, text in before.items():
                if name not in after and (new := new_names.get(text)):
                    found[name] = new
        return {old: new for old, new in found.items() if old != new}

    @property
    def changed(self) -> list[str]:
        """The keys that differ. The format is not among them, since the table itself tells that."""
        keys = {*self.stored, *self.current} - {"format"}
        return sorted(key for key in keys if self.stored.get(key) != self.current.get(key))

    @cached_property
    def differences(self) -> list[Difference]:
        return [
            Difference(key, kind, _shown(key, _value(self.stored, key), _value(self.current, key)))
            for key in self.changed
            if (kind := self._kind(key))
        ]

    @property
    def has_new_columns(self) -> bool:
        return len(self.differences) < len(self.changed)

    @cached_property
    def derived(self) -> dict[str, str]:
        """The expression of each column that clean.derive has gained."""
        was, now = (_value(side, "clean.derive") or {} for side in (self.stored, self.current))
        return {name: text for name, text in now.items() if name not in {*was, *self.renames.values()}}

    @property
    def recomputed(self) -> set[str]:
        """The columns, in lower case, that the table has and that another expression makes now."""
        found = set()
        for key in {"clean.derive", "clean.normalize", "aggregate.values", "sql"}.intersection(self.changed):
            was = _with_names(_value(self.stored, key), {**self.inherited, **self.renames})
            before, after = (_named_parts(key, value)[0] for value in (was, _value(self.current, key)))
            found |= {name.lower() for name in {*before, *after} if before.get(name, name) != after.get(name, name)}
        return found & {name.lower() for name in self.columns}

    def of_kind(self, *kinds: Kind) -> list[Difference]:
        return [difference for difference in self.differences if difference.kind in kinds]

    @staticmethod
    def _is_read(name: str, definition: Mapping[str, str]) -> bool:
        declared = [key for key in definition if key.startswith("source.columns.")]
        return not declared or f"source.columns.{name}".lower() in map(str.lower, declared)

    def _kind(self, key: str) -> Kind | None:
        """None for a new column, which old rows simply lack."""
        was, now = _value(self.stored, key), _value(self.current, key)
        if part := _SOURCE_COLUMN.match(key):
            if was is None:
                return None if any(old.startswith(part[0]) for old in self.stored) else "transform"
            return "columns" if now is None or _is_widened(was, now) else "transform"
        if key.startswith(_SELECTED):
            return None if was is None and any(old.startswith(_SELECTED) for old in self.stored) else "columns"
        if key == "clean.rename":
            return "layout" if self.renames else "columns"
        names = {**self.inherited, **self.renames}
        if key.startswith(_NAMES_COLUMNS) and _with_names(was, names) == now:
            return "layout"
        if key.startswith("layout."):
            return "layout"
        if key in ("clean.derive", "aggregate.values", "sql"):
            return self._kind_of_parts(key, _with_names(was, names), now)
        is_other_table = key == "input" and ("source.format" not in self.stored or "source.format" not in self.current)
        return "rebuild" if key in _NEEDS_REBUILD or (is_other_table and was[0] != now[0]) else "transform"

    def _kind_of_parts(self, key: str, was: Any, now: Any) -> Kind:
        (before, rest_before), (after, rest_after) = _named_parts(key, was), _named_parts(key, now)
        if key == "sql" and rest_before == rest_after and set(after.values()) <= set(before.values()):
            is_kept = all(before.get(name, text) == text for name, text in after.items())
            return "transform" if not is_kept else "layout" if self.renames else "columns"
        kept = [(name, text) for name, text in after.items() if name in before]
        if rest_before != rest_after or kept != [(name, text) for name, text in before.items() if name in after]:
            return "transform"
        # An expression that takes the place of a column's own values changes them, whether it comes or goes.
        held = {name.lower() for name in self.columns}
        if any(name.lower() in held for name in after.keys() - before) or any(
            name.lower() in (columns_in(before[name]) or ()) or f"source.columns.{name}" in self.current
            for name in (before.keys() - after if key == "clean.derive" else ())
        ):
            return "transform"
        if len(kept) == len(after):
            return "columns"
        return "derived" if key == "clean.derive" else "transform"


def require_accepted(path: str, comparison: Comparison, relayout: bool, forward: bool) -> None:
    """Raises unless these flags cover every difference."""
    if must := comparison.of_kind("rebuild"):
        raise changed_definition(path, must, "--rebuild")
    needs_relayout = bool(comparison.of_kind("layout") or comparison.renames)
    needs_forward = bool(comparison.of_kind("transform"))
    if not comparison.differences or (
        (relayout or forward) and relayout >= needs_relayout and forward >= needs_forward
    ):
        return
    needs_relayout |= relayout or bool(comparison.of_kind("columns")) or not needs_forward
    needs_forward |= forward
    flags = [flag for flag, is_needed in (("--relayout", needs_relayout), ("--forward", needs_forward)) if is_needed]
    raise changed_definition(path, comparison.differences, *flags)


def changed_definition(path: str, differences: Collection[Difference], *flags: str) -> TableError:
    described = "; ".join(difference.shown for difference in list(differences)[:4])
    return TableError(
        f"{path} was written under another definition: {described}. {advice(*flags)}", code="definition_changed"
    )


def advice(*flags: str) -> str:
    effects = {
        "--relayout": "rewrite the table from its own rows",
        "--forward": "apply the change from the run's date on",
        "--rebuild": "make all of it anew from its inputs",
    }
    also = " --rebuild applies it to all periods, if their inputs are still there." if "--forward" in flags else ""
    return (
        f"Run once with {' '.join(flags)} to {' and '.join(effects[flag] for flag in flags if flag in effects)} "
        f"(in Airflow, tick {' and '.join(flag.lstrip('-') for flag in flags)}), or undo the change.{also}"
    )


def evolved_columns(path: str, stored: Mapping[str, str], current: Mapping[str, str], *also: str) -> dict[str, str]:
    """The stored columns and any new ones. Every other change is refused. `also` has flags that are needed too."""
    for name, kind in stored.items():
        if current.get(name) != kind:
            found = f"is now {current[name]}" if name in current else "is missing now"
            flags = ("--relayout", *also) if is_widening(kind, current.get(name, kind)) else ("--rebuild",)
            raise TableError(
                f"{path}: column {name!r} was {kind} and {found}. {advice(*flags)}", code="definition_changed"
            )
    return {**stored, **current}


def _value(definition: Mapping[str, str], key: str) -> Any:
    text = definition.get(key)
    return text if text is None or (text.isalpha() and text not in ("true", "false", "null")) else json.loads(text)


def _is_widened(was: Any, now: Any) -> bool:
    """Without a header, a column's position stands before its type."""
    if isinstance(was, list) and isinstance(now, list):
        return was[1] == now[1] or is_widening(was[1], now[1])
    return isinstance(was, str) and isinstance(now, str) and is_widening(was, now)


def _named_parts(key: str, value: Any) -> tuple[dict[str, str], str | None]:
    """Each column's expression, and for a query what else it says."""
    return split_select(value) if key == "sql" and value else (value or {}, None)


def _with_names(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _with_names(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_names(item, names) for item in value]
    return names.get(value) or renamed(value, names) if isinstance(value, str) else value


def _shown(key: str, was: Any, now: Any) -> str:
    if key.startswith("params."):
        return f"{key} has changed"
    if key == "python" and was and now and was[0] == now[0]:
        return f"the code of {now[0]} has changed"
    if key.startswith(_SELECTED):
        return f"clean.select has {'lost' if was else 'gained'} {key.removeprefix(_SELECTED)}"
    if isinstance(was or now, dict) and isinstance(now or was, dict):
        was, now = was or {}, now or {}
        changed = [name for name in {**was, **now} if was.get(name) != now.get(name)]
        if changed:
            return "; ".join(_shown(f"{key}.{name}", was.get(name), now.get(name)) for name in changed[:3])
    return "{} was {:.80}, is {:.80}".format(key, *_as_written(key, was, now))


def _as_written(key: str, *values: Any) -> Iterator[str]:
    for given in values:
        value = _DEFAULTS.get(key) if given is None else given
        if key == "layout.target_file_size":
            yield format_size(value or 0).replace(" ", "")
        elif key == "python" and value:
            yield value[0]
        else:
            yield _as_yaml(value) if value not in (None, ()) else "unset"


def _as_yaml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_as_yaml(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    return " ".join(value.split()) if isinstance(value, str) and value.strip() else json.dumps(value)
