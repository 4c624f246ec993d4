"""What follows a write, in a format whose commits only add and replace rows: compaction, ordering and vacuum."""

from collections import Counter

from layoutflow.formats.registry import open_table
from layoutflow.formats.retry import retry_on_conflict
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.planner import OVERSIZED
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.step import plan_maintenance
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.run.compact import compact


def maintain(engine: Engine, change: Change) -> int:
    """Compacts, orders and vacuums the table after a write. Returns its version afterwards."""
    layout, stored = change.table.layout, change.target.state.description
    is_first_load = change.replaces_all or not change.previous.batches
    # Ordering rewrites whole partitions, so after a merge it waits until the size rules call for it.
    is_ordered = bool(layout.zorder_by or layout.cluster_by) and (is_first_load or not change.upserts)

    def attempt() -> int:
        table = open_table(change.target.ref)
        # Clustering that someone else has declared is left alone.
        if layout.cluster_by or (stored and stored.layout.cluster_by):
            spark_format(table).cluster(engine, table, layout.cluster_by)
        if is_ordered:
            _order_new_files(engine, change, table)
            return table.state.version
        try:
            return compact(engine, plan_maintenance(table, change.table)).version
        except NothingToDo as nothing:
            return nothing.version

    version = retry_on_conflict(attempt)
    if age := change.table.vacuum:
        table = open_table(change.target.ref)
        spark_format(table).vacuum(engine, table, age.total_seconds() / 3600)
    return version


def _order_new_files(engine: Engine, change: Change, table: Snapshot) -> None:
    layout, counts = change.table.layout, Counter(file.folder for file in table.files)
    # The order within a partition's only file decides nothing about which files a filter reads.
    folders = {
        file.folder
        for file in set(table.files).difference(change.target.files)
        if counts[file.folder] > 1 or file.bytes > OVERSIZED * layout.target_file_size
    }
    if folders:
        engine.progress(f"optimizing {len(folders):,} partition(s)")
        spark_format(table).optimize(engine, table, layout, folders)
