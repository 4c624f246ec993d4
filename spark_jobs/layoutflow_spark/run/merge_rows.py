"""The rows that a merge brings: one for each key, without those that it must reject."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import DataError, PipelineError
from layoutflow.formats.staging import Staging
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.layout.hive_paths import NULL_VALUE, value_text
from layoutflow.model.column_types import parse_type
from layoutflow.model.expressions import constant
from layoutflow.model.periods import key_of
from layoutflow.plan.change import Change
from layoutflow.results import CheckResult, RowCounts
from layoutflow_spark.checks.for_table import check_spec
from layoutflow_spark.checks.of_frame import observe_frame
from layoutflow_spark.checks.spec import Observed
from layoutflow_spark.checks.verdict import judge
from layoutflow_spark.collecting import COLLECTED_ROWS
from layoutflow_spark.formats.interface import DELETED, Upsert
from layoutflow_spark.read.scans import EXAMPLE_COUNT, POSITION
from layoutflow_spark.run.merge_markers import stage_frame, stage_markers, stored_markers, with_outdated
from layoutflow_spark.run.new_rows import checked_row_counts
from layoutflow_spark.run.publish import reject_files
from layoutflow_spark.run.step_inputs import StepInputs
from layoutflow_spark.run.thin_input import require_rows
from layoutflow_spark.sql_text import column, in_scope, resolve_columns, whole_condition
from layoutflow_spark.transforms.chain import bound_by_batch, columns_of, transformed
from layoutflow_spark.transforms.clean import keep_latest
from layoutflow_spark.transforms.deleted_rows import was_deleted
from layoutflow_spark.write.for_table import change_spec, table_columns
from layoutflow_spark.write.partitioned import require_few_partitions
from layoutflow_spark.write.spec import READ_WEIGHT

_REASON, _TIED = "_layoutflow_reason", "_layoutflow_tied"


@dataclass(frozen=True)
class MergeRows:
    upsert: Upsert
    counts: RowCounts
    side_files: list[tuple[str, str]]
    """The rejects and delete markers that its batches have from now on, each with its batch."""
    rows_by_batch: Mapping[str, int]
    """Each batch's changes, deletes included."""
    checks: tuple[CheckResult, ...]


@contextmanager
def merge_rows(inputs: StepInputs, staging: Staging) -> Iterator[MergeRows]:
    change, settings = inputs.change, inputs.change.table.merge
    assert settings
    frame = reduce(DataFrame.unionByName, transformed(inputs.engine.spark, change, inputs.frames))
    columns = table_columns(change, columns_of(frame))
    _require_plain_scope(change, columns)
    keys, latest_by = (
        resolve_columns(frame, settings.keys, "merge.keys"),
        resolve_columns(frame, settings.latest_by, "merge.latest_by"),
    )
    reasons = [F.when(column(key).isNull(), f"the key {key} is null") for key in keys]
    reasons += [
        F.when(column(name).isNull(), f"{name} is null, so its place among the changes is unknown")
        for name in latest_by
    ]
    reasons.append(
        F.when(
            ~F.coalesce(F.expr(in_scope(change.table.scope, columns)), F.lit(False)), "it is outside the merge's scope"
        )
    )
    for name in change.table.layout.partition_by:
        reasons.append(
            F.when(
                column(name).cast("string").isin("", NULL_VALUE), f"{name} would not be read back from a folder name"
            )
        )
    frame = frame.withColumns(
        {
            _REASON: F.coalesce(*reasons),
            DELETED: F.coalesce(whole_condition(bound_by_batch(change, settings.delete_when or "false")), F.lit(False))
            | was_deleted(change, frame),
            READ_WEIGHT: F.col(READ_WEIGHT) if READ_WEIGHT in frame.columns else F.lit(1).cast("bigint"),
        }
    ).persist()
    try:
        good = frame.where(F.col(_REASON).isNull()).drop(_REASON)
        side_files, represented, rows_by_batch = _stage_side_files(inputs, staging, frame, columns)
        require_rows(inputs, rows_by_batch)
        checks = _checked(inputs, staging, good, columns, rows_by_batch)
        order = [*latest_by, BATCH_COLUMN]
        position = [POSITION] if POSITION in good.columns else []
        latest = keep_latest(good, keys, order + position, _TIED).persist()
        partition = F.struct(F.lit(0), *map(column, change.table.layout.partition_by))
        totals = latest.agg(F.count("*"), F.count_distinct(partition), F.bool_or(_TIED))
        ((kept, partition_count, is_tied),) = totals.collect()
        if is_tied:
            raise _tie_error(change, latest, keys, latest_by)
        require_few_partitions(partition_count, change_spec(change, columns, staging.path))
        markers = stored_markers(change)
        latest = with_outdated(latest, [path for _, path in markers], change, columns, keys, order)
        side_files += [(key, path) for key, path in markers if key in change.batches]
        counts = checked_row_counts(inputs, represented, kept, kept)
        yield MergeRows(Upsert(latest, columns, keys, order), counts, side_files, rows_by_batch, checks)
    finally:
        inputs.engine.spark.catalog.clearCache()


def _checked(
    inputs: StepInputs, staging: Staging, good: DataFrame, columns: Mapping[str, str], rows_by_batch: Counter[str]
) -> tuple[CheckResult, ...]:
    """Judges all of each batch's changes, since which of them are the latest depends on the run's other batches."""
    engine, change = inputs.engine, inputs.change
    if not (spec := check_spec(change, columns, staging.path)):
        return ()
    is_small = engine.is_local and rows_by_batch.total() <= COLLECTED_ROWS
    observed = Observed.of(observe_frame(spec, good.where(~F.col(DELETED)), is_small))
    return judge(engine, change, spec, observed, {(key,): count for key, count in rows_by_batch.items()})


def _require_plain_scope(change: Change, columns: Mapping[str, str]) -> None:
    """Refuses a scope value such as 01 for 1, since scopes are compared as text, also with folder names."""
    for name, values in change.table.scope.items():
        for value in values:
            try:
                spelled = value_text(pa.scalar(value).cast(parse_type(columns[name])).as_py())
            except pa.ArrowInvalid:
                spelled = None
            if spelled != value:
                advice = f"Write it as {spelled}." if spelled else "Correct it."
                raise PipelineError(
                    f"merge.scope: {name} is {columns[name]}, and {value!r} is no such value. {advice}",
                    code="invalid_pipeline",
                )


def _stage_side_files(
    inputs: StepInputs, staging: Staging, frame: DataFrame, columns: Mapping[str, str]
) -> tuple[list[tuple[str, str]], int, Counter[str]]:
    """Stages rejected rows and delete markers.

    Returns them, how many input rows the good ones stand for, and how many good ones each batch has.
    """
    change, read_counts = inputs.change, inputs.read_counts
    is_rejected = F.col(_REASON).isNotNull()
    counted = frame.groupBy(BATCH_COLUMN, is_rejected, DELETED).agg(F.sum(READ_WEIGHT), F.count("*")).collect()
    groups, rows_by_batch = [row[:4] for row in counted], Counter[str]()
    for day, is_bad, _, _, count in counted:
        rows_by_batch.update({} if is_bad else {key_of(day): count})
    rejected = frame.where(is_rejected).select(
        F.lit(change.main.name).alias("file"),
        F.to_json(F.struct(*map(column, columns))).alias("raw"),
        F.col(_REASON).alias("reason"),
        BATCH_COLUMN,
    )
    rejecting = {day for day, is_bad, _, _ in groups if is_bad}
    if rejecting:
        for day, is_bad, _, weight in groups:
            read_counts.rejected[key_of(day)] += weight if is_bad else 0
        read_counts.examples += [f"{row.reason}, in {row.raw:.120}" for row in rejected.take(EXAMPLE_COUNT)]
        inputs.require_few_rejected(read_counts, change.main.name)
        read_counts.reject_files += [
            (key_of(day), stage_frame(rejected.where(F.col(BATCH_COLUMN) == F.expr(constant(day))), staging))
            for day in rejecting
        ]
    markers = frame.where(~is_rejected & F.col(DELETED))
    deleting = {day for day, is_bad, is_deleted, _ in groups if is_deleted and not is_bad}
    side_files = [
        (key_of(day), stage_markers(change, staging, markers.where(F.col(BATCH_COLUMN) == F.expr(constant(day)))))
        for day in deleting
    ]
    represented = sum(weight for _, is_bad, _, weight in groups if not is_bad)
    return side_files + reject_files(change, read_counts), represented, rows_by_batch


def _tie_error(change: Change, latest: DataFrame, keys: list[str], latest_by: list[str]) -> DataError:
    (example,) = latest.where(_TIED).select(F.to_json(F.struct(*map(column, [*keys, *latest_by])))).head(1)
    return DataError(
        f"merge: {change.main.name} has different rows for {example[0]:.200} in one batch, and nothing tells which is "
        "the later. File order counts only for a source that is merged without sql or python. Nothing was published. "
        "Add a sequence column to latest_by, or pick a row with clean.dedupe.",
        code="tied_changes",
    )
