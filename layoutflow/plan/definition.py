"""What a table's rows depend on."""

import ast
import hashlib
import json
from typing import Any

from layoutflow.model.pipeline import Pipeline
from layoutflow.model.rules import source_shape
from layoutflow.model.slice_rules import Slicing
from layoutflow.model.slices import Window
from layoutflow.model.source import Source
from layoutflow.plan.user_code import module_tree, parameters_of, used_code_digest

PERIOD_KEY = "source.period"

_NOT_OF_SOURCE_ROWS = {"path", "optional", "optional_columns", "lookback", "wait"}
_NOT_OF_ROWS: dict[str, Any] = {
    **dict.fromkeys(("audit", "spark", "max_rejected", "vacuum", "incremental", "checks", "allow_empty"), True),
    "retain": True,
    "renamed_from": True,
    "layout": {"partition_limit", "file_limit"},
    "join": {"__all__": {"strategy"}},
}


def definition_of(pipeline: Pipeline, step: str) -> dict[str, str]:
    """The settings that decide a step's rows, by dotted key.

    They are flat so that a refusal can name the key, and without defaults so that a new setting changes nothing.
    """
    table = pipeline.tables[step]
    parts = table.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_OF_ROWS)
    parts["timezone"] = pipeline.timezone
    parts["input"] = table.row_inputs
    # Which inputs are read by batch is not here, since each batch's fingerprints tell that.
    parts["slice"] = {
        name: dict(kind) if isinstance(kind, Window) else kind
        for name, kind in table.input.items()
        if isinstance(kind, Window) or (kind == "partition" and name != table.main_input)
    }
    for join in parts.get("join", ()):
        join["keys"] = [left if left == right else [left, right] for left, right in join["keys"].items()]
    used = parameters_of(pipeline, table)
    # Hashed, since a value from the environment may be a salt, and a refusal shows what has changed.
    parts["params"] = {name: _digest(value) for name, value in sorted(pipeline.param_values.items()) if name in used}
    for name in table.reads:
        if name in pipeline.sources:
            parts["source" if name == table.main_input else f"sources.{name}"] = _source_parts(pipeline.sources[name])
    for name in parts.get("clean", {}).pop("select", ()):
        parts["clean"][f"select.{name}"] = True
    if table.python:
        parts["python"] = [table.python, used_code_digest(pipeline, table.python)]
    flat: dict[str, str] = {}
    for key, value in parts.items():
        members = {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
        flat |= {name: json.dumps(item) for name, item in members.items()}
    main = pipeline.sources.get(table.main_input)
    if main and main.is_dated and table.takes_batches:
        shapes = {table.main_input: source_shape(main, pipeline.timezone)}
        flat[PERIOD_KEY] = Slicing(table, shapes, pipeline.batch_period).period.name
    return flat


def _source_parts(source: Source) -> dict[str, Any]:
    return source.model_dump(mode="json", exclude_defaults=True, exclude={*_NOT_OF_SOURCE_ROWS, "columns"}) | {
        f"columns.{name}": kind if source.header else [position, kind]
        for position, (name, kind) in enumerate(source.columns.items())
    }


def whole_module_setting(pipeline: Pipeline, reference: str) -> str:
    """A `python` transform as version 0.1 stored it, with a digest of all of its module."""
    return json.dumps([reference, _digest(ast.unparse(module_tree(pipeline, reference)))])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
