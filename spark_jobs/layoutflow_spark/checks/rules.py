"""Has Spark SQL judge the rules, on the staged columns that they name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from pyspark.errors import AnalysisException
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from layoutflow.errors import LayoutflowError, PipelineError, nearest
from layoutflow.model.column_types import to_columns
from layoutflow.plan.change import Change
from layoutflow_spark.checks.for_table import bound_rule
from layoutflow_spark.checks.parts import Parts
from layoutflow_spark.checks.spec import CheckSpec, Violations, row_texts
from layoutflow_spark.read.parquet_frame import parquet_frame
from layoutflow_spark.read.scans import EXAMPLE_COUNT
from layoutflow_spark.sql_text import is_one_of, whole_condition


def broken_rules(
    spark: SparkSession, change: Change, spec: CheckSpec, parts: Parts, files: Sequence[str]
) -> dict[str, Violations]:
    """The rules that some rows fail. A rule that is null for a row passes, as a CHECK constraint does in SQL."""
    columns = to_columns(spec.schema_of(spec.for_rules))
    frame, failing = parquet_frame(spark, files, columns), dict[str, Column]()
    for name, text in change.table.checks.rules.items():
        try:
            # A filter takes only a condition on one row: no aggregate or window, which would span batches.
            frame.where(whole_condition(bound_rule(change, text, change.periods[-1])))
        except AnalysisException as error:
            raise _refusal(name, error, spec) from None
        failing[name] = ~_bound_by_part(change, text, parts, columns)
    # Rows mostly pass, and a search for one that does not needs no shuffle.
    if frame.where(reduce(Column.__or__, failing.values())).isEmpty():
        return {}
    (counts,) = frame.agg(*map(F.count_if, failing.values())).collect()
    return {
        name: Violations(count, list(row_texts(frame.where(fails).limit(EXAMPLE_COUNT).toArrow())))
        for (name, fails), count in zip(failing.items(), counts, strict=True)
        if count
    }


def _bound_by_part(change: Change, text: str, parts: Parts, columns: Mapping[str, str]) -> Column:
    if not (parts.dated_by and parts.rows):
        return F.expr(bound_rule(change, text, change.periods[-1]))
    dated = change if change.stamps_batches else replace(change, date_column=parts.dated_by)
    cases = {key: bound_rule(dated, text, start) for key, start in parts.starts.items()}
    if len(set(cases.values())) == 1:
        return F.expr(next(iter(cases.values())))
    kind = columns[parts.dated_by]
    whens = (f"WHEN {is_one_of(parts.dated_by, [key], kind)} THEN ({case}\n)" for key, case in cases.items())
    return F.expr(f"CASE {' '.join(whens)} END")


def _refusal(name: str, error: AnalysisException, spec: CheckSpec) -> LayoutflowError:
    if (error.getCondition() or "").startswith("UNRESOLVED_COLUMN"):
        unknown = (error.getMessageParameters() or {}).get("objectName", "").replace("`", "")
        return PipelineError(
            f"checks.rules.{name}: there is no column {unknown!r}. {nearest(unknown, spec.schema.names)}",
            code="unknown_column",
        )
    reason = " ".join(str(error).partition("SQLSTATE")[0].split())
    return LayoutflowError(
        f"checks.rules.{name}: {reason:.500} Write a condition on one row, such as amount > 0.", code="sql_bad_query"
    )
