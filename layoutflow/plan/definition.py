"""What a table's rows depend on, and whether rows made under two definitions may mix."""

import ast
import hashlib
import json
import re
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from typing import Any

from layoutflow.errors import TableError
from layoutflow.model.periods import delivery_span
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.source import Source

REBUILD_ADVICE = "Run once with --rebuild (in Airflow, the rebuild Param), or undo the change."
PERIOD_KEY = "source.period"

_NOT_OF_SOURCE_ROWS = {"path", "optional", "optional_columns", "lookback", "wait"}
_NOT_OF_ROWS: dict[str, Any] = {
    **dict.fromkeys(("audit", "spark", "max_rejected", "vacuum", "incremental"), True),
    "layout": {"partition_limit", "file_limit"},
    "join": {"__all__": {"strategy"}},
}
# A name added under these keys is a new column, which old rows simply lack.
_MAY_GROW = re.compile(r"(source|sources\.[^.]+)\.columns\.|clean\.select\.")


def definition_of(pipeline: Pipeline, step: str) -> dict[str, str]:
    """The settings that decide a step's rows, by dotted key.

    They are flat so that a refusal can name the key, and without defaults so that a new setting changes nothing.
    """
    table = pipeline.tables[step]
    parts = table.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_OF_ROWS)
    parts["timezone"] = pipeline.timezone
    for name in table.reads:
        if name in pipeline.sources:
            parts["source" if name == table.input[0] else f"sources.{name}"] = _source_parts(pipeline.sources[name])
    for name in parts.get("clean", {}).pop("select", ()):
        parts["clean"][f"select.{name}"] = True
    if table.python:
        parts["python"] = [table.python, _code_digest(table.python.partition(":")[0], pipeline)]
    flat: dict[str, str] = {}
    for key, value in parts.items():
        members = {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
        flat |= {name: json.dumps(item) for name, item in members.items()}
    main = pipeline.sources.get(table.input[0])
    return flat | ({PERIOD_KEY: delivery_span(main.path)} if main and main.is_dated and table.takes_batches else {})


def _source_parts(source: Source) -> dict[str, Any]:
    return source.model_dump(mode="json", exclude_defaults=True, exclude={*_NOT_OF_SOURCE_ROWS, "columns"}) | {
        f"columns.{name}": kind if source.header else [position, kind]
        for position, (name, kind) in enumerate(source.columns.items())
    }


def require_compatible(path: str, stored: Mapping[str, str], current: Mapping[str, str]) -> None:
    """Raises if the definition has changed in any way other than by a new column."""

    def is_new_column(key: str) -> bool:
        part = _MAY_GROW.match(key)
        return part is not None and key not in stored and any(old.startswith(part[0]) for old in stored)

    changed = [
        key for key in sorted({*stored, *current}) if stored.get(key) != current.get(key) and not is_new_column(key)
    ]
    if changed:
        described = "; ".join(
            f"{key} was {stored.get(key, 'unset'):.80}, is {current.get(key, 'unset'):.80}" for key in changed[:4]
        )
        raise TableError(
            f"{path} was written under another definition: {described}. {REBUILD_ADVICE}", code="definition_changed"
        )


def evolved_columns(path: str, stored: Mapping[str, str], current: Mapping[str, str]) -> dict[str, str]:
    """The stored columns and any new ones. Every other change is refused."""
    for name, kind in stored.items():
        if current.get(name) != kind:
            found = f"is now {current[name]}" if name in current else "is missing now"
            raise TableError(
                f"{path}: column {name!r} was {kind} and {found}. {REBUILD_ADVICE}", code="definition_changed"
            )
    return {**stored, **current}


def _code_digest(module: str, pipeline: Pipeline) -> str:
    """Hashes a module's syntax tree, so that comments and formatting do not count. Nothing is imported."""
    places, spec = [str(pipeline.folder), *sys.path], None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, places)
        places = list(spec.submodule_search_locations or ()) if spec else []
    source = spec.loader.get_source(spec.name) if spec and spec.loader else None  # type: ignore[attr-defined]
    return hashlib.sha256(ast.unparse(ast.parse(source or "")).encode()).hexdigest()[:16]
