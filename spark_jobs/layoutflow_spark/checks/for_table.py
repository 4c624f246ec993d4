"""Derives the CheckSpec from the declared checks and the table's columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

import pyarrow as pa

from layoutflow.errors import PipelineError, nearest
from layoutflow.model.column_types import parse_type, to_schema
from layoutflow.model.expressions import TIME_PARAMETERS, bound, parameters_in
from layoutflow.plan.change import Change
from layoutflow_spark.checks.parts import part_columns
from layoutflow_spark.checks.passing_rows import observing
from layoutflow_spark.checks.plain_sql import Term, parse_condition
from layoutflow_spark.checks.screening import can_screen
from layoutflow_spark.checks.spec import CheckSpec
from layoutflow_spark.checks.unique import comparable
from layoutflow_spark.write.spec import WriteSpec


def check_spec(change: Change, columns: Mapping[str, str], staging: str) -> CheckSpec | None:
    """None for a table without checks. Raises for a check that does not fit the columns."""
    checks, merge = change.table.checks, change.table.merge
    if not checks.names:
        return None
    part_by = part_columns(change)
    key = [_plain_column(name, columns, "checks.unique") for name in checks.unique]
    naming = key or [_column(name, columns, "merge.keys") for name in (merge.keys if merge else ())]
    accepted = {}
    for name, values in checks.accepted.items():
        column = _plain_column(name, columns, "checks.accepted")
        accepted[f"accepted.{name}"] = column, _typed(values, column, columns[column])
    named = [*_named_in(checks.rules.values(), columns), *naming, *part_by] or list(columns)[:1]
    return CheckSpec(
        staging=staging,
        schema=to_schema(columns),
        part_by=part_by,
        not_null={f"not_null.{name}": _column(name, columns, "checks.not_null") for name in checks.not_null},
        accepted=accepted,
        key=tuple(key),
        for_rules=tuple(dict.fromkeys(named)) if checks.rules else (),
        conditions=_conditions(change, to_schema(columns)),
        naming=(*naming, *part_by),
    )


def with_checks(spec: WriteSpec, change: Change, columns: Mapping[str, str]) -> WriteSpec:
    """The spec of a write whose rows are observed for the checks. A merge's are observed before they get there."""
    checks = None if change.table.merge else check_spec(change, columns, spec.staging)
    return replace(spec, observer=partial(observing, checks)) if checks else spec


def bound_rule(change: Change, text: str, start: date | None) -> str:
    return bound(text, replace(change, parameters=TIME_PARAMETERS).bindings(start))


def _conditions(change: Change, schema: pa.Schema) -> tuple[Term, ...]:
    """The rules as tasks can screen rows by them. Empty if there is one that they cannot."""
    is_one_batch = change.stamps_batches and len(change.units) == 1
    start = change.units[0].start if is_one_batch else change.periods[-1]
    conditions = []
    for text in change.table.checks.rules.values():
        # Each of several parts may have a date of its own.
        if part_columns(change) and not is_one_batch and set(parameters_in(text)) & set(TIME_PARAMETERS):
            return ()
        condition = parse_condition(bound_rule(change, text, start), schema.names)
        if condition is None or not can_screen(condition, schema):
            return ()
        conditions.append(condition)
    return tuple(conditions)


def _column(name: str, columns: Mapping[str, str], setting: str) -> str:
    """The name as the table spells it. Case does not count, as in Spark."""
    for column in columns:
        if column.lower() == name.lower():
            return column
    raise PipelineError(f"{setting}: there is no column {name!r}. {nearest(name, columns)}", code="unknown_column")


def _plain_column(name: str, columns: Mapping[str, str], setting: str) -> str:
    column = _column(name, columns, setting)
    if "<" in columns[column]:
        raise PipelineError(
            f"{setting}: {column!r} is {columns[column]}. Derive a plain column from it, or write a rule.",
            code="invalid_pipeline",
        )
    return column


def _typed(values: Sequence[str], column: str, kind: str) -> pa.Array:
    typed = []
    for value in values:
        try:
            typed.append(pa.array([value]).cast(parse_type(kind)))
        except pa.ArrowInvalid:
            raise PipelineError(
                f"checks.accepted: {column} is {kind}, and {value!r} is no such value. Correct it. "
                "Null is always accepted, and a timestamp needs its offset.",
                code="invalid_pipeline",
            ) from None
    return comparable(pa.concat_arrays(typed))


def _named_in(rules: Iterable[str], columns: Mapping[str, str]) -> list[str]:
    """The columns whose names occur in the text, or all for a `*`. One too many costs only time."""
    text = "\n".join(rules).lower()
    if re.search(r"[(,]\s*\*", text):
        return list(columns)
    return [name for name in columns if re.search(rf"(?<!\w){re.escape(name.lower().replace('`', '``'))}(?!\w)", text)]
