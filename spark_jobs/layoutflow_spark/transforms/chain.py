"""Chains a table's transforms, and assigns rows to buckets or tasks where the layout leaves that to Spark."""

from collections.abc import Mapping
from datetime import date
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from layoutflow.errors import DataError
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.column_types import to_columns
from layoutflow.model.layout import Layout
from layoutflow.plan.change import Change
from layoutflow_spark.private_pyspark import arrow_schema
from layoutflow_spark.sql_text import column, resolve_columns
from layoutflow_spark.transforms.aggregate import aggregate
from layoutflow_spark.transforms.clean import clean
from layoutflow_spark.transforms.custom import run_python, run_sql
from layoutflow_spark.transforms.join import join_all
from layoutflow_spark.write.spec import HIDDEN_COLUMNS, SLOT_COLUMN


def transform(spark: SparkSession, change: Change, frames: Mapping[str, DataFrame]) -> DataFrame:
    table, frame = change.table, frames[change.main.name]
    if table.sql or table.python:
        frame = _custom(spark, change, frames)
    if table.clean:
        frame = clean(frame, table.clean)
    if table.join:
        frame = join_all(frame, change.main, table.join, frames, change.inputs)
    if table.aggregate:
        return aggregate(frame, table.aggregate)
    keeps_batch = change.stamps_batches or (table.clean and BATCH_COLUMN in table.clean.select)
    return frame if keeps_batch else frame.drop(BATCH_COLUMN)


def _custom(spark: SparkSession, change: Change, frames: Mapping[str, DataFrame]) -> DataFrame:
    table, main = change.table, change.main.name

    def run(frame: DataFrame, day: date) -> DataFrame:
        given = {**frames, main: frame}
        return run_sql(spark, table.sql, given, day) if table.sql else run_python(table.python or "", given)

    if not change.stamps_batches:
        return run(frames[main], change.day)
    # One batch at a time, so that the result is the same however many batches a run takes in.
    days = [change.period.parse(key) for key in change.batches]
    parts = [
        run(frames[main].where(F.col(BATCH_COLUMN) == day), day).withColumn(BATCH_COLUMN, F.lit(day)) for day in days
    ]
    return reduce(DataFrame.unionByName, parts)


def columns_of(frame: DataFrame) -> dict[str, str]:
    visible = frame.drop(*HIDDEN_COLUMNS).schema
    for field in visible:
        if '"variant"' in field.dataType.json():
            raise DataError(
                f"Column {field.name!r} is a variant, which other readers lack. Store it with to_json.",
                code="unsupported_type",
            )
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
