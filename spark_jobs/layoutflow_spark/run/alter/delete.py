"""Deletes the rows that meet a condition, and rewrites only the files that hold some."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import PipelineError, TableError
from layoutflow.formats.records import Batch, Record
from layoutflow.formats.registry import open_table
from layoutflow.formats.staging import Staging
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.planner import FileTarget
from layoutflow.model import locations
from layoutflow.model.periods import key_of
from layoutflow.plan.change import Change
from layoutflow.plan.deletions import Deleting, condition_of
from layoutflow.plan.replacement import Replacement
from layoutflow.results import Outcome, WriteSummary
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.run.alter.relayout import forget_parts
from layoutflow_spark.run.alter.stored_rows import stored_frame
from layoutflow_spark.run.merge_markers import stage_markers
from layoutflow_spark.run.publish import altering_record, commit_files, staging_for
from layoutflow_spark.transforms.chain import distributed
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import change_spec
from layoutflow_spark.write.layout_write import LayoutWrite
from layoutflow_spark.write.parquet_files import StagedFile


def delete(engine: Engine, plan: Deleting) -> tuple[str, Outcome]:
    target, stored = plan.change.target, plan.change.target.state.description
    assert stored
    # A table that is replaced whole may be declared with another layout by now.
    change = replace(plan.change, table=plan.change.table.model_copy(update={"layout": stored.layout}))
    change, condition = replace(change, replaces_all=False), condition_of(change, plan.deletion)
    if change.request.dry_run:
        return f"delete {_matching(engine, change, plan.deletion.where).where(condition).count():,} row(s)", Outcome()
    forget_parts(target.ref)
    with staging_for(change) as staging:
        doomed = _matching(engine, change, plan.deletion.where).where(condition)
        batch = F.col(BATCH_COLUMN) if stored.takes_batches else F.lit(None)
        name = F.col("_metadata.file_name") if target.is_read_by_file and target.files else F.lit("")
        found = doomed.groupBy(name, batch).count().collect()
        count = sum(row[2] for row in found)
        by_batch = Counter[str]()
        for _, start, rows in found:
            by_batch.update({key_of(start): rows} if start else {})
        record = _record(plan, staging, doomed, by_batch)
        if count and not target.is_read_by_file:
            state = spark_format(target).delete_rows(engine, change, staging, record, condition)
            write = WriteSummary.between(target.files, open_table(target.ref).files)
        else:
            files = _with_small_neighbours(change, {row[0] for row in found})
            staged = _without(engine, change, staging, files, condition, count)
            holding = {file.folder for file in files}
            state = commit_files(engine, change, staging, record, staged, Replacement([], files, [], holding))
            write = WriteSummary.between(files, [done.file for done in staged])
    return f"delete {count:,} row(s)", Outcome(version=state.version, write=write)


def _matching(engine: Engine, change: Change, where: str) -> DataFrame:
    """The condition is parsed by itself, so that it cannot reach out of the statements that it is put in."""
    try:
        return stored_frame(engine, change.target, change.target.files).where(F.expr(where))
    except AnalysisException as error:
        reason = str(error).partition("SQLSTATE")[0].strip()
        raise PipelineError(f"--where does not fit {change.step}: {reason:.400}", code="bad_argument") from None


def _record(plan: Deleting, staging: Staging, doomed: DataFrame, by_batch: Mapping[str, int]) -> Record:
    change, held = plan.change, plan.change.previous.batches
    batches: dict[str, Batch] = {}
    if change.table.merge and by_batch and held:
        # An older change of a deleted key must not bring it back, whatever the condition says of that change.
        newest = max(held)
        side_files = (*held[newest].side_files, stage_markers(change, staging, doomed))
        batches = {newest: held[newest].model_copy(update={"side_files": side_files})}
    elif not change.table.merge:
        batches = {
            key: held[key].model_copy(update={"rows": max(0, held[key].rows - rows)})
            for key, rows in by_batch.items()
            if key in held
        }
    deletion = plan.deletion.model_copy(update={"batches": {key: held[key].version for key in batches}})
    return altering_record(change, staging, batches).model_copy(update={"deletion": deletion})


def _with_small_neighbours(change: Change, names: set[str]) -> list[DataFile]:
    """A file that shrinks must not be left as its partition's second small one."""
    layout, files = change.table.layout, change.target.files
    size = FileTarget(layout.target_file_size, layout.max_rows_per_file)
    folders = {file.folder for file in files if locations.name(file.path) in names}
    return [
        file
        for file in files
        if locations.name(file.path) in names or (file.folder in folders and layout.is_planned and size.is_small(file))
    ]


def _without(
    engine: Engine, change: Change, staging: Staging, files: list[DataFile], condition: str, count: int
) -> list[StagedFile]:
    if not files:
        return []
    assert change.target.state.description
    exchange = exchange_for(engine, change_spec(change, change.target.state.description.columns, staging.path))
    kept = stored_frame(engine, change.target, files).where(f"NOT {condition}")
    exchange.add_frame(distributed(kept, change.table.layout))
    if (gone := sum(file.rows for file in files) - exchange.totals.row_count) != count:
        raise TableError(
            f"{change.target.path}: {count:,} rows met the condition, and then {gone:,}. Nothing was changed.",
            code="verification_failed",
        )
    return LayoutWrite(engine, exchange).write()
