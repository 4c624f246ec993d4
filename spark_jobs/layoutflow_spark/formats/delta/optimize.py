"""Delta's own OPTIMIZE, for Z-order, clustering, and files that only Delta can rewrite."""

from collections.abc import Collection
from dataclasses import replace

from layoutflow.formats.delta.log import DeltaSnapshot
from layoutflow.formats.records import Record
from layoutflow.formats.table_view import TableView
from layoutflow.layout.planner import SMALL
from layoutflow.model.column_types import quote_name
from layoutflow.model.layout import Layout
from layoutflow.results import Outcome, WriteSummary
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.delta.commit import record_rewrite
from layoutflow_spark.formats.delta.transaction import delta_conflicts, table_name
from layoutflow_spark.sql_text import in_partitions


def optimize(engine: Engine, table: TableView, layout: Layout, partition_names: Collection[str]) -> Outcome:
    spark, before = engine.spark, table.delta
    assert before
    picked = {file.path: file for file in before.files if file.partition_name in partition_names}
    statement = f"OPTIMIZE {table_name(table.path)}"
    if before.partition_by:
        kinds = dict(spark.table(table_name(table.path)).dtypes)
        statement += f" WHERE {in_partitions([file.partition for file in picked.values()], kinds)}"
    if layout.zorder_by:
        statement += f" ZORDER BY ({', '.join(map(quote_name, layout.zorder_by))})"
    sizes = {"maxFileSize": layout.target_file_size, "minFileSize": int(SMALL * layout.target_file_size)}
    engine.progress(f"optimizing {len(picked):,} file(s)")
    with (
        engine.sql_settings({f"spark.databricks.delta.optimize.{key}": str(size) for key, size in sizes.items()}),
        delta_conflicts(table.path),
    ):
        engine.spark.sql(statement).collect()
    after = replace(table, delta=DeltaSnapshot(table.path))
    assert after.delta
    now = {file.path for file in after.delta.files if file.partition_name in partition_names}
    added = tuple(file for file in after.files if file.path in now and file.path not in picked)
    removed = [file for path, file in picked.items() if path not in now]
    record = Record(staging="none", add=added, remove=tuple(file.path for file in removed))
    state = record_rewrite(table.journal, record) if removed else table.state
    summary = WriteSummary(
        partitions=len(partition_names),
        files=len(added),
        bytes=sum(file.bytes for file in added),
        removed_files=len(removed),
        removed_bytes=sum(file.bytes for file in removed),
    )
    return Outcome(version=state.version, write=summary)
