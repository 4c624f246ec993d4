"""mode: merge. The row with the greatest (latest_by, batch) wins, in whatever order deliveries arrive."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from pyspark.sql import Column
from pyspark.sql import functions as F

from layoutflow.errors import ConflictError
from layoutflow.formats.delta.log import DeltaSnapshot
from layoutflow.formats.staging import Staging
from layoutflow.formats.table_view import TableView
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.hive_paths import partition_values, value_text
from layoutflow.model.column_types import quote_name
from layoutflow.plan.change import Change
from layoutflow.plan.replacement import plan_replacement
from layoutflow.results import Outcome, WriteSummary
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.delta.merge_rows import DELETED, MergeRows, merge_rows, scope_condition
from layoutflow_spark.formats.delta.transaction import Transaction, delta_conflicts, table_name
from layoutflow_spark.run.new_rows import spill_on_executors
from layoutflow_spark.run.publish import change_record, describe, publish, require_unchanged_inputs
from layoutflow_spark.run.step_inputs import StepInputs
from layoutflow_spark.sql_text import column, is_one_of
from layoutflow_spark.transforms.chain import columns_of
from layoutflow_spark.write.for_table import spec_for
from layoutflow_spark.write.layout_write import LayoutWrite


def merge(engine: Engine, change: Change, staging: Staging) -> Outcome:
    inputs = StepInputs(engine, change, staging.path)
    with merge_rows(inputs, staging) as rows:
        require_unchanged_inputs(change)
        if change.replaces_all and change.target.delta:
            version, summary = _rebuild(engine, change, staging, rows)
        else:
            _prepare_table(engine, change, rows.columns)
            _upsert(change, rows)
            version, summary = _record(change, staging, rows)
    return Outcome(version=version, rows=rows.counts, write=summary, findings=tuple(inputs.findings))


def _prepare_table(engine: Engine, change: Change, columns: Mapping[str, str]) -> None:
    target = change.target
    if target.delta and columns.keys() <= set(target.delta.column_names):
        return
    target.journal.claim()
    transaction = Transaction(engine.spark, target.path)
    transaction.require(transaction.version == (target.delta.version if target.delta else -1))
    transaction.describe(columns, change.table.layout.partition_by)
    transaction.commit(changes_data=True)


def _upsert(change: Change, rows: MergeRows) -> None:
    settings, name = change.table.merge, table_name(change.target.path)
    assert settings
    stored_prefix = f"{name.partition('.')[2]}."

    def stored(column_name: str) -> Column:
        return F.expr(stored_prefix + quote_name(column_name))

    def arriving(column_name: str) -> Column:
        return F.col(f"arriving.{quote_name(column_name)}")

    # Only literal partition values tell Delta that two merges touch different files.
    condition = F.expr(scope_condition(change, rows.columns, stored_prefix))
    for key in settings.keys:
        condition &= stored(key) == arriving(key)
        if key in change.table.layout.partition_by and key not in settings.scope:
            values = [value_text(row[0]) for row in rows.latest.select(column(key)).distinct().collect()]
            condition &= F.expr(is_one_of(key, values, rows.columns[key], stored_prefix))
    order = [*settings.latest_by, BATCH_COLUMN]
    is_newer = F.struct(*map(arriving, order)) >= F.struct(*map(stored, order))
    values_of_row = {quote_name(column_name): arriving(column_name) for column_name in rows.columns}
    writer = rows.latest.alias("arriving").mergeInto(name, condition)
    writer = writer.whenMatched(is_newer & arriving(DELETED)).delete().whenMatched(is_newer).update(values_of_row)
    with delta_conflicts(change.target.path):
        writer.whenNotMatched(~arriving(DELETED)).insert(values_of_row).merge()


def _record(change: Change, staging: Staging, rows: MergeRows) -> tuple[int, WriteSummary]:
    """A merge can be repeated, so its record may follow its Delta commit. It notes what differs within its scope."""
    journal, before = change.target.journal, change.target.files
    while True:
        state = journal.open()
        if state.writers.get(change.writer_name, change.previous) != change.previous:
            raise ConflictError(f"{change.target.path}: another run of this merge committed first.")
        live = _within_scope(change, TableView(journal, state, DeltaSnapshot(change.target.path)).files)
        recorded, earlier = _within_scope(change, state.files), _within_scope(change, before)
        columns = {**(state.description.columns if state.description else {}), **rows.columns}
        differing = (live.keys() ^ recorded.keys()) | (live.keys() ^ earlier.keys())
        record = change_record(change, staging, describe(change, state, columns), {}, rows.side_files).model_copy(
            update={
                "add": tuple(file for path, file in live.items() if path not in recorded),
                "remove": tuple(path for path in recorded if path not in live),
                "changed_folders": tuple(sorted({path.rpartition("/")[0] for path in differing})),
            }
        )
        staging.state = state
        with suppress(ConflictError):
            version = staging.commit(record).version
            break
    added, removed = (
        [live[path] for path in live.keys() - earlier.keys()],
        [earlier[path] for path in earlier.keys() - live.keys()],
    )
    return version, WriteSummary(
        partitions=len(record.changed_folders),
        files=len(added),
        bytes=sum(file.bytes for file in added),
        removed_files=len(removed),
        removed_bytes=sum(file.bytes for file in removed),
    )


def _within_scope(change: Change, files: Sequence[DataFile]) -> dict[str, DataFile]:
    scope = change.table.scope.items()
    return {
        file.path: file
        for file in files
        if all(partition_values(file.folder).get(name) in values for name, values in scope)
    }


def _rebuild(engine: Engine, change: Change, staging: Staging, rows: MergeRows) -> tuple[int, WriteSummary]:
    """This scope from its sources, and the other scopes as they are, all in the new layout."""
    frame = rows.latest.where(~F.col(DELETED)).select(*map(column, rows.columns))
    if len(change.target.state.writers) > 1:
        others = engine.spark.table(table_name(change.target.path)).where(
            f"NOT coalesce({scope_condition(change, rows.columns)}, false)"
        )
        frame = frame.unionByName(others, allowMissingColumns=True)
    columns = columns_of(frame)
    spec = spec_for(change.table.layout, columns, staging.path, change.table)
    _, spill = spill_on_executors(frame, spec)
    write = LayoutWrite(engine, spec, spill)
    staged = write.write()
    state = publish(
        engine, change, staging, columns, staged, plan_replacement(change, spill.folders, False), {}, rows.side_files
    )
    return state.version, write.summary(staged)
