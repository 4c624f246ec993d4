"""Chains a table's transforms, and assigns rows to buckets or tasks where the layout leaves that to Spark."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date
from functools import reduce

from pyspark.errors import PySparkTypeError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from layoutflow.errors import DataError, PipelineError
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.column_types import to_columns
from layoutflow.model.expressions import bound, constant
from layoutflow.model.layout import Layout
from layoutflow.plan.change import Change, Unit
from layoutflow_spark.private_pyspark import arrow_schema
from layoutflow_spark.sql_text import column, resolve_columns
from layoutflow_spark.transforms.aggregate import aggregate
from layoutflow_spark.transforms.clean import clean
from layoutflow_spark.transforms.custom import run_python, run_sql
from layoutflow_spark.transforms.join import join_all
from layoutflow_spark.write.spec import HIDDEN_COLUMNS, SLOT_COLUMN

UNITS_AT_ONCE = 32
"""How many batches or dates go into one query. Spark's planning time grows faster than their number."""

Frames = Callable[[Unit | None], Mapping[str, DataFrame]]
"""Gives each input's slice for one unit, or for None all that the change reads."""


def transformed(spark: SparkSession, change: Change, frames: Frames) -> Iterator[DataFrame]:
    """The change's new rows, in one frame or several."""
    if not change.goes_unit_by_unit:
        rows = _transform(spark, change, frames(None), change.bindings(change.periods[-1]), set())
        # With no date to compute, the query only tells the columns: an aggregate would make a row of nothing.
        yield rows.limit(0) if change.date_column else rows
        return
    unique, are_small = set[object](), change.has_many_small_units
    for at in range(0, len(change.units), UNITS_AT_ONCE):
        units = change.units[at : at + UNITS_AT_ONCE]
        rows = reduce(DataFrame.unionByName, [_of_unit(spark, change, unit, frames(unit), unique) for unit in units])
        yield rows.coalesce(spark.sparkContext.defaultParallelism) if are_small else rows


def bound_by_batch(change: Change, expression: str) -> str:
    """Binds an expression over rows of several batches."""
    cases = {unit.start: bound(expression, change.bindings(unit.start)) for unit in change.units}
    if len(set(cases.values())) == 1:
        return next(iter(cases.values()))
    whens = (f"WHEN {constant(start)} THEN ({text}\n)" for start, text in cases.items() if start)
    return f"CASE {BATCH_COLUMN} {' '.join(whens)} END"


def _of_unit(
    spark: SparkSession, change: Change, unit: Unit, frames: Mapping[str, DataFrame], unique: set[object]
) -> DataFrame:
    values = change.bindings(unit.start)
    frame = _transform(spark, change, frames, values, unique)
    if change.stamps_batches and unit.start:
        return frame.drop(BATCH_COLUMN).withColumn(BATCH_COLUMN, F.expr(constant(unit.start)))
    if change.date_column and change.table.has_window:
        (name,) = resolve_columns(frame, [change.date_column], "layout.partition_by")
        if (kind := dict(frame.dtypes)[name]) not in ("date", "string"):
            raise PipelineError(
                f"layout.partition_by: under a window, {name!r} must be a date, not {kind}.", code="invalid_layout"
            )
        return frame.where(column(name).eqNullSafe(F.lit(unit.start and unit.key).cast(kind)))
    return frame


def _transform(
    spark: SparkSession,
    change: Change,
    frames: Mapping[str, DataFrame],
    values: Mapping[str, str | date | None],
    unique: set[object],
) -> DataFrame:
    table, frame = change.table.with_expressions(lambda _, text: bound(text, values)), frames[change.main.name]
    if table.sql:
        frame = run_sql(spark, table.sql, frames)
    if table.python:
        frame = run_python(change, frames, {name: values[name] for name in change.parameters})
    if table.clean:
        frame = clean(frame, table.clean)
    if table.join:
        frame = join_all(frame, change.main, table.join, frames, change.inputs, unique)
    if table.aggregate:
        return aggregate(frame, table.aggregate)
    keeps_batch = change.stamps_batches or (table.clean and BATCH_COLUMN in table.clean.select)
    return frame if keeps_batch else frame.drop(BATCH_COLUMN)


def columns_of(frame: DataFrame) -> dict[str, str]:
    visible = frame.drop(*HIDDEN_COLUMNS).schema
    for field in visible:
        if '"variant"' in field.dataType.json():
            raise DataError(
                f"Column {field.name!r} is a variant, which other readers lack. Store it with to_json.",
                code="unsupported_type",
            )
        try:
            arrow_schema(StructType([field]))
        except PySparkTypeError:
            raise DataError(
                f"Column {field.name!r} is {field.dataType.simpleString()}, which cannot be stored. "
                "Cast it to another type, or leave it out.",
                code="unsupported_type",
            ) from None
        except ValueError:
            # Arrow refuses the type of array() and map(), whose elements are void and yet never null.
            raise DataError(
                f"Column {field.name!r} is {field.dataType.simpleString()}, and void cannot be stored. "
                "Give it a type, as in CAST(array() AS array<string>) or CAST(map() AS map<string,int>).",
                code="unsupported_type",
            ) from None
    return to_columns(arrow_schema(visible))


def distributed(frame: DataFrame, layout: Layout) -> DataFrame:
    """Adds SLOT_COLUMN, with each row's bucket or task, if the layout has `buckets` or `distribute`."""
    if layout.buckets:
        return frame.withColumn(SLOT_COLUMN, F.pmod(F.hash(*map(column, layout.bucket_by)), F.lit(layout.buckets)))
    if not (plan := layout.distribute):
        return frame
    keys = [
        column(name)
        for name in resolve_columns(frame, [*plan.columns, *filter(None, [plan.spread])], "layout.distribute")
    ]
    if plan.method == "coalesce":
        frame = frame.coalesce(plan.tasks)
    elif plan.method == "range":
        # Spark samples the rows to find the ranges, which would compute them twice.
        frame = frame.localCheckpoint(eager=False).repartitionByRange(plan.tasks, *keys)
    else:
        frame = frame.repartition(plan.tasks, *keys)
    return frame.withColumn(SLOT_COLUMN, F.spark_partition_id())
