"""Reads a Parquet table with its stored types and buckets, and declares it to a metastore."""

import hashlib
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession

from layoutflow.errors import TableError
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model import locations
from layoutflow.model.column_types import quote_name, to_ddl
from layoutflow.plan.inputs import TableInput
from layoutflow.stores.registry import for_spark, storage_for
from layoutflow_spark.formats.interface import SparkFormat
from layoutflow_spark.formats.metastore import Entry
from layoutflow_spark.private_pyspark import GLOB_OPTION
from layoutflow_spark.read.parquet_frame import parquet_frame, require_readable_names
from layoutflow_spark.sql_text import column, in_partitions, string_literal


class ParquetFormat(SparkFormat):
    def read(self, spark: SparkSession, table: TableInput) -> DataFrame:
        columns = table.description.columns
        if not table.description.layout.buckets:
            frame = parquet_frame(spark, [f"{table.path}/{file.path}" for file in table.files], columns, table.path)
        else:
            frame = _bucketed(spark, table)
            if table.folders is not None:
                frame = frame.where(in_partitions(list(map(partition_values, table.folders)), columns))
        return frame.select(*map(column, columns))

    def declare(self, entry: Entry, table: TableInput, since: int) -> None:
        is_new = entry.declare(bucketed_table_ddl(entry.name, table))
        if table.description.layout.partition_by:
            entry.update_partitions(table.state, since=0 if is_new else since)


FORMAT = ParquetFormat()


def bucketed_table_ddl(name: str, table: TableInput) -> str:
    """The table's CREATE statement. Its bucket count is the committed one: with another, a join would lose rows."""
    layout = table.description.layout

    def clause(words: str, names: Sequence[str]) -> str:
        return f"{words} ({', '.join(map(quote_name, names))})" if names else ""

    order = clause("SORTED BY", layout.row_order)
    buckets = f"{clause('CLUSTERED BY', layout.bucket_by)} {order} INTO {layout.buckets} BUCKETS"
    return (
        f"CREATE TABLE IF NOT EXISTS {name} ({to_ddl(table.description.columns)}) USING parquet "
        f"OPTIONS ({GLOB_OPTION} 'false') "
        f"{clause('PARTITIONED BY', layout.partition_by)} {buckets if layout.buckets else ''} "
        f"LOCATION {string_literal(for_spark(table.path))}"
    )


def _bucketed(spark: SparkSession, table: TableInput) -> DataFrame:
    found = {file.path[len(table.path) + 1 :] for file in storage_for(table.path).walk(table.path)}
    committed = {file.path for file in table.state.files}
    if odd := sorted({name for name in found if not locations.is_hidden(name)} ^ committed):
        raise TableError(
            f"{table.path}: {odd[0]} disagrees with the table's commits, so its buckets cannot be trusted. "
            "Run layoutflow audit on it.",
            code="damaged_table",
        )
    if not committed:
        return parquet_frame(spark, [], table.description.columns)
    require_readable_names(spark, [table.path, *committed])
    spark.conf.set("spark.sql.legacy.bucketedTableScan.outputOrdering", "true")
    name = "layoutflow_" + hashlib.sha256(f"{table.path}:{table.state.fingerprint}".encode()).hexdigest()[:20]
    spark.sql(bucketed_table_ddl(name, table))
    try:
        if table.description.layout.partition_by:
            spark.catalog.recoverPartitions(name)
        return spark.table(name)
    finally:
        # An unpartitioned table's DataFrame no longer needs the catalog, which may be a shared metastore.
        if not table.description.layout.partition_by:
            spark.sql(f"DROP TABLE IF EXISTS {name}")
