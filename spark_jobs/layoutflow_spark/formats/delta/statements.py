"""What every statement on a Delta table needs: the table's name, and its failures as our errors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from layoutflow.errors import ConflictError, DataError, TableError
from layoutflow.model.column_types import quote_name
from layoutflow.stores.registry import storage_for
from layoutflow_spark.engine import Engine

_CONFLICTS = ("DELTA_CONCURRENT_", "DELTA_METADATA_CHANGED", "DELTA_PROTOCOL_CHANGED")
_BROKEN_RULES = (
    "DELTA_VIOLATE_CONSTRAINT",
    "DELTA_REPLACE_WHERE_MISMATCH.INVARIANT_VIOLATION",
    "DELTA_NOT_NULL_CONSTRAINT_VIOLATED",
    "DELTA_MISSING_NOT_NULL_COLUMN_VALUE",
    "DELTA_EXCEED_CHAR_VARCHAR_LIMIT",
)
_FORBIDDEN = ("DELTA_CANNOT_MODIFY_APPEND_ONLY",)


def table_name(path: str) -> str:
    return f"delta.{quote_name(storage_for(path).for_spark(path))}"


def run_statement(engine: Engine, path: str, statement: str) -> None:
    with delta_errors(path):
        engine.spark.sql(statement).collect()


def clustering_of(engine: Engine, path: str) -> list[str]:
    """The clustering columns as SQL names them. deltalake does not show them."""
    (detail,) = engine.spark.sql(f"DESCRIBE DETAIL {table_name(path)}").collect()
    return list(detail.clusteringColumns or ())


def set_clustering(engine: Engine, path: str, columns: Sequence[str]) -> None:
    if [name.strip("`") for name in clustering_of(engine, path)] != list(columns):
        names = f"({', '.join(map(quote_name, columns))})" if columns else "NONE"
        run_statement(engine, path, f"ALTER TABLE {table_name(path)} CLUSTER BY {names}")


@contextmanager
def delta_errors(path: str) -> Iterator[None]:
    """Delta's exceptions reach Python untyped, wrapped in Spark's, so its error class is taken from their text."""
    try:
        yield
    except Exception as error:
        found = re.findall(r"\[(DELTA_[A-Z_.]+)\] ([^\n]*(?:\n - [^\n]*)*)", str(error))
        for name, detail in found:
            if name.startswith(_CONFLICTS):
                raise ConflictError(f"{path}: Delta found a conflicting commit.", code="conflict") from error
            if name.startswith(_BROKEN_RULES):
                raise DataError(
                    f"The new rows break a rule of {path}, so nothing was published. Correct or filter them, "
                    f"or drop the rule. {detail:.500}",
                    code="table_rule_broken",
                ) from None
            if name.startswith(_FORBIDDEN):
                raise TableError(
                    f"{path} forbids this write, so nothing was published. {detail:.500}", code="table_rule_broken"
                ) from None
        raise
