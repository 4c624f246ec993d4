"""Rewrites another job's table in its folder, with the declared layout and a batch for its rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import DataError
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model import locations
from layoutflow.model.expressions import bound, constant
from layoutflow.model.periods import start_of
from layoutflow.plan.adoption import Adoption
from layoutflow.plan.inputs import FileInput
from layoutflow.plan.relayout import ColumnMap
from layoutflow.plan.replacement import plan_replacement
from layoutflow.results import Outcome, RowCounts
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.run.alter.produced_columns import produced_columns
from layoutflow_spark.run.alter.stored_rows import add_mapped_frame
from layoutflow_spark.run.publish import change_record, check_before_publishing, commit_files, staging_for
from layoutflow_spark.run.step_inputs import StepInputs
from layoutflow_spark.sql_text import column, resolve_columns, whole_condition
from layoutflow_spark.transforms.chain import columns_of
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import change_spec, require_fitting_layout
from layoutflow_spark.write.layout_write import LayoutWrite


def adopt(engine: Engine, plan: Adoption) -> tuple[str, Outcome]:
    change, target = replace(plan.change, inputs={}), plan.change.target
    if not (produced := produced_columns(engine, plan.change)):
        raise plan.refusal("the columns of its source are not known yet. Declare them")
    require_fitting_layout(change, produced, rebuild=True)
    summary = f"adopt through {change.label(plan.through)}"
    plan.require_no_later_date({file.folder for file in target.files})
    with staging_for(change) as staging:
        frame, mapping = _foreign_rows(engine, plan, produced, staging.path)
        frame = frame.withColumn(BATCH_COLUMN, F.expr(constant(start_of(plan.through))))
        _require_merged_rows(plan, frame)
        if change.request.dry_run:
            return f"{summary}: {frame.count():,} rows", Outcome()
        exchange = exchange_for(engine, change_spec(change, produced, staging.path))
        add_mapped_frame(change, frame, mapping, exchange)
        count, write = exchange.totals.row_count, LayoutWrite(engine, exchange)
        plan.require_no_later_date(exchange.totals.folders)
        if target.is_read_by_file and count != (stored := sum(file.rows for file in target.files)):
            raise plan.refusal(f"its files have {stored:,} rows, and {count:,} were read. Audit it")
        staged, replacement = write.write(), plan_replacement(change, exchange.totals.folders, produced)
        check_before_publishing(change, produced, staged, replacement)
        record = change_record(change, staging, produced, {plan.through: count}, ())
        update = {
            "writer": record.writer.model_copy(update={"adopted_through": plan.through}),
            "description": change.description(produced).model_copy(update={"format": target.format_name}),
        }
        state = commit_files(engine, change, staging, record.model_copy(update=update), staged, replacement)
    written = write.summary(staged).in_place_of([file for file in target.files if not locations.is_hidden(file.path)])
    return summary, Outcome(version=state.version, rows=RowCounts(read=count, kept=count, written=count), write=written)


def _foreign_rows(
    engine: Engine, plan: Adoption, produced: Mapping[str, str], staging: str
) -> tuple[DataFrame, ColumnMap]:
    """Plain files are read as a source's are, since any tool may have written them."""
    target = plan.change.target
    if not target.is_read_by_file:
        frame = spark_format(target).read_snapshot(engine.spark, target)
        return frame, plan.column_map(columns_of(frame), produced)
    as_found = plan.reading({})
    in_folders = {name for file in target.files for name in partition_values(file.folder)}
    try:
        found = StepInputs(engine, as_found, staging).columns(cast(FileInput, as_found.main))
    except DataError as error:
        if error.code != "type_mismatch":
            raise
        # Its advice is for a source. Here no declared type may decide what stored values mean.
        raise plan.refusal(f"{str(error).rpartition('. ')[0]}. Rewrite the odd files first") from None
    mapping = plan.column_map(found | dict.fromkeys(in_folders, ""), produced)
    inputs = StepInputs(engine, plan.reading({name: produced[name] for name in mapping.renames.values()}), staging)
    try:
        (frame,) = inputs.frames(None).values()
    except DataError as error:
        if error.code != "too_many_rejected":
            raise
        raise plan.refusal(f"not every value fits its column, as in {str(error).partition('\n')[2].strip()}") from None
    return frame, mapping


def _require_merged_rows(plan: Adoption, frame: DataFrame) -> None:
    if not (merge := plan.change.table.merge):
        return
    keys = list(map(column, resolve_columns(frame, merge.keys, "merge.keys")))
    for (key,) in frame.groupBy(*keys).count().where("count > 1").select(F.to_json(F.struct(*keys))).take(1):
        raise plan.refusal(f"it has several rows for the key {key:.200}. Keep one of each")
    deleted = whole_condition(bound(merge.delete_when or "false", plan.change.bindings(start_of(plan.through))))
    unfit = reduce(or_, [deleted, *(key.isNull() for key in keys)])
    for (key,) in frame.where(unfit).select(F.to_json(F.struct(*keys), {"ignoreNullFields": "false"})).take(1):
        raise plan.refusal(f"the row {key:.200} has a null key, or meets delete_when. Delete such rows first")
