"""A run of a Delta table: the write or merge, then the upkeep that it calls for."""

from collections import Counter
from contextlib import suppress

from layoutflow.errors import ConflictError
from layoutflow.formats.staging import Staging
from layoutflow.formats.table_view import open_table
from layoutflow.model.column_types import quote_name
from layoutflow.model.pipeline import Compaction
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.compaction import plan_compaction
from layoutflow.results import Outcome
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.delta.merge import merge
from layoutflow_spark.formats.delta.optimize import optimize
from layoutflow_spark.formats.delta.transaction import delta_conflicts, table_name
from layoutflow_spark.run.compact import compact
from layoutflow_spark.run.table_write import write_table


def write_delta(engine: Engine, change: Change, staging: Staging) -> Outcome:
    table, path = change.table, change.target.path
    with engine.sql_settings({"spark.sql.parquet.compression.codec": table.layout.compression}):
        outcome = merge(engine, change, staging) if table.merge else write_table(engine, change, staging)
        # The data is committed. Upkeep that loses a race is left to the next run.
        with suppress(ConflictError, NothingToDo), delta_conflicts(path):
            _keep_up(engine, change, outcome)
    if table.vacuum:
        engine.spark.sql(f"VACUUM {table_name(path)} RETAIN {table.vacuum.total_seconds() / 3600} HOURS").collect()
    return outcome


def _keep_up(engine: Engine, change: Change, outcome: Outcome) -> None:
    layout, path = change.table.layout, change.target.path
    written = open_table(path)
    stored = change.target.state.description
    if layout.cluster_by != (
        stored.layout.cluster_by if stored and written.delta and written.delta.is_clustered else ()
    ):
        columns = f"({', '.join(map(quote_name, layout.cluster_by))})" if layout.cluster_by else "NONE"
        engine.spark.sql(f"ALTER TABLE {table_name(path)} CLUSTER BY {columns}")
        written = open_table(path)
    assert written.delta
    is_first_load = change.replaces_all or not change.previous.batches
    if change.table.merge and not (is_first_load and (layout.zorder_by or layout.cluster_by)):
        compact(engine, plan_compaction(path, Compaction(path=path), change.table.scope))
    elif layout.zorder_by or layout.cluster_by:
        record = written.journal.record(outcome.version)
        new = {file.path for file in record.add} if record else set()
        counts = Counter(file.partition_name for file in written.delta.files)
        # The order within a partition's only file decides nothing about which files a filter reads.
        touched = {
            file.partition_name
            for file in written.delta.files
            if file.path in new and (counts[file.partition_name] > 1 or file.bytes > 2 * layout.target_file_size)
        }
        if touched:
            optimize(engine, written, layout, touched)
