"""Builds Spark SQL from users' names and values, quoted so that they cannot change the statement."""

from collections.abc import Collection, Iterable, Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import PipelineError, nearest
from layoutflow.model.column_types import quote_name


def column(name: str) -> Column:
    return F.col(quote_name(name))


def whole_condition(text: str) -> Column:
    """In brackets, since Spark would take a stray last word, even AND, for an alias."""
    return F.expr(f"({text}\n)")


def string_literal(text: str) -> str:
    # $ too, since Spark substitutes ${...} before it parses.
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024") + "'"


def is_one_of(name: str, values: Iterable[str | None], kind: str, prefix: str = "") -> str:
    wanted, quoted = set(values), prefix + quote_name(name)
    literals = [
        f"CAST({string_literal(value)} AS {kind})" for value in sorted(value for value in wanted if value is not None)
    ]
    tests = ([f"{quoted} IN ({', '.join(literals)})"] if literals else []) + (
        [f"{quoted} IS NULL"] if None in wanted else []
    )
    return f"({' OR '.join(tests) or 'false'})"


def in_scope(scope: Mapping[str, Collection[str]], columns: Mapping[str, str], prefix: str = "") -> str:
    """A condition that is true for the rows whose partition values are in a merge's scope."""
    return " AND ".join(is_one_of(name, values, columns[name], prefix) for name, values in scope.items()) or "true"


def in_partitions(partitions: Collection[Mapping[str, str | None]], columns: Mapping[str, str]) -> str:
    """A condition for exactly these partitions. It is nested by column, so that thousands stay a shallow tree."""
    if not partitions:
        return "false"
    *outer, last = next(iter(partitions))
    grouped: dict[tuple[str | None, ...], list[str | None]] = {}
    for values in partitions:
        grouped.setdefault(tuple(values[name] for name in outer), []).append(values[last])
    return " OR ".join(
        " AND ".join(
            [
                *(is_one_of(name, [value], columns[name]) for name, value in zip(outer, fixed, strict=True)),
                is_one_of(last, rest, columns[last]),
            ]
        )
        for fixed, rest in grouped.items()
    )


def resolve_columns(frame: DataFrame, names: Iterable[str], setting: str) -> list[str]:
    """Returns the names as the frame spells them, ignoring case as Spark does. Raises for an unknown one."""
    spelled = {name.lower(): name for name in frame.columns}
    for name in names:
        if name.lower() not in spelled:
            raise PipelineError(
                f"{setting}: there is no column {name!r}. {nearest(name, frame.columns)}", code="unknown_column"
            )
    return [spelled[name.lower()] for name in names]
