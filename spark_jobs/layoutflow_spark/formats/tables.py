"""Reads and registers a table of any format."""

from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from layoutflow.errors import DataError
from layoutflow.formats.registration import Registration
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.table_ref import parse_table_ref
from layoutflow.plan.inputs import SnapshotInput, TableInput, table_input
from layoutflow_spark.formats.metastore import drop_former_names, metastore_entry
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.sql_text import column, is_one_of, resolve_columns
from layoutflow_spark.transforms.chain import columns_of


def read_table(spark: SparkSession, path: str | Path) -> DataFrame:
    """A pipeline's table with its stored types. Two that are bucketed alike join without a shuffle or a sort."""
    return table_frame(spark, table_input(str(path), parse_table_ref(path)))


def table_frame(spark: SparkSession, table: TableInput) -> DataFrame:
    """The partitions and batches of a table that a step reads."""
    frame = spark_format(table.snapshot).read(spark, table)
    if table.batches is None:
        return frame
    return frame.where(F.expr(is_one_of(BATCH_COLUMN, table.batches, table.description.columns[BATCH_COLUMN])))


def snapshot_frame(spark: SparkSession, source: SnapshotInput) -> DataFrame:
    """Another job's table, with the columns that the source declares."""
    frame = spark_format(source.snapshot).read_snapshot(spark, source.snapshot)
    if not source.columns:
        return frame
    stored = resolve_columns(frame, source.columns, f"sources.{source.name}.columns")
    frame = frame.select(*map(column, stored)).toDF(*source.columns)
    for name, kind in columns_of(frame).items():
        if kind != source.columns[name]:
            raise DataError(
                f"Source {source.name}: {name!r} is stored as {kind}, not {source.columns[name]}. Declare that, "
                "and cast it in clean.derive.",
                code="type_mismatch",
            )
    return frame


def register(spark: SparkSession, registration: Registration) -> None:
    """Tells the metastore of the table's latest commit."""
    table = table_input(registration.name, registration.table)
    drop_former_names(spark, registration)
    with metastore_entry(spark, registration) as entry:
        spark_format(table.snapshot).declare(entry, table, registration.version)
    registration.note(max(table.state.data_version, table.state.arranged_in))
