"""Reads some of a table's own files, in the columns that the table is to have."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.data_file import DataFile
from layoutflow.model.column_types import parse_type
from layoutflow.model.expressions import bound
from layoutflow.plan.change import Change
from layoutflow.plan.relayout import ColumnMap
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import TableScan
from layoutflow_spark.read.sources.splitting import OPENING_COST_BYTES
from layoutflow_spark.write.bucketed import can_hash
from layoutflow_spark.write.exchange.interface import Exchange

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def add_stored_rows(
    engine: Engine, change: Change, files: Sequence[DataFile], mapping: ColumnMap, exchange: Exchange
) -> None:
    """`files` are whole partitions. Their rows enter the JVM only where Spark must read or compute something."""
    target, stored, spec = change.target, change.target.state.description, exchange.spec
    assert stored
    needs_spark = mapping.fills or change.table.layout.distribute or not target.can_copy_rows(files, stored.columns)
    if needs_spark or not all(can_hash(spec.schema.field(name).type) for name in spec.bucket_by):
        add_mapped_frame(change, stored_frame(engine, target, files), mapping, exchange)
        return
    types = {name: parse_type(stored.columns[name]) for name in stored.layout.partition_by}
    keeps_folders = list(types.items()) == [(name, spec.schema.field(name).type) for name in spec.partition_by]
    scan = TableScan(target.path, None if keeps_folders and not mapping.renames else types, renames=mapping.renames)
    workers = engine.workers(sum(file.bytes + OPENING_COST_BYTES // 4 for file in files))
    exchange.add_scans(scan.over(files, workers.parallelism), workers)


def stored_frame(engine: Engine, table: Snapshot, files: Collection[DataFile]) -> DataFrame:
    """The rows of these files. In a format that Spark must read by its log, all rows of their partitions."""
    from layoutflow.plan.inputs import TableInput
    from layoutflow_spark.formats.tables import table_frame
    from layoutflow_spark.read.parquet_frame import parquet_frame

    assert table.state.description
    if table.is_read_by_file:
        paths = [f"{table.path}/{file.path}" for file in files]
        return parquet_frame(engine.spark, paths, table.state.description.columns, table.path)
    folders = None if len(files) == len(table.files) else {file.folder for file in files}
    return table_frame(engine.spark, TableInput(table.ref.name, table, folders=folders))


def add_mapped_frame(change: Change, frame: DataFrame, mapping: ColumnMap, exchange: Exchange) -> None:
    from pyspark.sql import functions as F

    from layoutflow_spark.sql_text import column
    from layoutflow_spark.transforms.chain import distributed

    # A log may spell a column in another case than the step does.
    names = {name.lower(): name for name in mapping.columns} | {
        old.lower(): new for old, new in mapping.renames.items()
    }
    frame = frame.toDF(*(names.get(name.lower(), name) for name in frame.columns))
    held = {name: column(name).cast(kind) for name, kind in mapping.columns.items() if name in frame.columns}
    frame = frame.withColumns(held)
    for name, text in mapping.fills.items():
        frame = frame.withColumn(name, F.expr(bound(text, change.bindings(None))))
    values = (
        (column(name) if name in frame.columns else F.lit(None)).cast(kind).alias(name)
        for name, kind in mapping.columns.items()
    )
    exchange.add_frame(distributed(frame.select(*values), change.table.layout))
