"""Runs a merge. For each key, the row with the greatest (latest_by, batch) wins, whatever the order of arrival."""

from pyspark.sql import functions as F

from layoutflow.formats.listing import is_selected
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.staging import Staging
from layoutflow.layout.data_file import DataFile
from layoutflow.plan.change import Change
from layoutflow.plan.replacement import plan_replacement
from layoutflow.results import Outcome, WriteSummary
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.interface import DELETED, OUTDATED
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.run.merge_rows import MergeRows, merge_rows
from layoutflow_spark.run.publish import change_record, publish, vouch_for_inputs
from layoutflow_spark.run.step_inputs import StepInputs
from layoutflow_spark.sql_text import column, in_scope
from layoutflow_spark.transforms.chain import columns_of
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import change_spec
from layoutflow_spark.write.layout_write import LayoutWrite


def merge(engine: Engine, change: Change, staging: Staging) -> Outcome:
    inputs, target = StepInputs(engine, change, staging.path), change.target
    with merge_rows(inputs, staging) as rows:
        stored = target.state.description
        columns = {**(stored.columns if stored and not change.replaces_all else {}), **rows.upsert.columns}
        if change.replaces_all or not target.exists:
            version, summary = _write_all(engine, change, staging, rows)
        else:
            vouch_for_inputs(change)
            record = change_record(change, staging, columns, rows.rows_by_batch, rows.side_files)
            version = spark_format(target).upsert(engine, change, staging, record, rows.upsert).version
            summary = WriteSummary.between(*(_in_scope(change, table) for table in (target, open_table(target.ref))))
    return Outcome(
        version=version, rows=rows.counts, write=summary, findings=tuple(inputs.findings), checks=rows.checks
    )


def _in_scope(change: Change, table: Snapshot) -> list[DataFile]:
    return [file for file in table.files if is_selected(file.folder, change.table.scope)]


def _write_all(engine: Engine, change: Change, staging: Staging, rows: MergeRows) -> tuple[int, WriteSummary]:
    """Writes a first load or a rebuild as planned files: this scope from its sources, and the others as stored."""
    target, columns = change.target, dict(rows.upsert.columns)
    frame = rows.upsert.rows.where(~F.col(DELETED) & ~F.col(OUTDATED)).select(*map(column, columns))
    if target.exists and len(target.state.writers) > 1:
        stored = spark_format(target).read_snapshot(engine.spark, target)
        others = stored.where(f"NOT coalesce({in_scope(change.table.scope, columns)}, false)")
        frame = frame.unionByName(others, allowMissingColumns=True)
        columns = columns_of(frame)
    exchange = exchange_for(engine, change_spec(change, columns, staging.path))
    exchange.add_frame(frame)
    write = LayoutWrite(engine, exchange)
    staged, replacement = write.write(), plan_replacement(change, exchange.totals.folders, columns)
    state = publish(engine, change, staging, columns, staged, replacement, rows.rows_by_batch, rows.side_files)
    return state.version, write.summary(staged).in_place_of(replacement.removed)
