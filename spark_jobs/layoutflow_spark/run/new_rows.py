"""The rows that a change brings: read, transformed, handed to an exchange and accounted for."""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from layoutflow.errors import DataError, PipelineError
from layoutflow.plan.inputs import FileInput, SnapshotInput, TableInput
from layoutflow.results import QueryPlan, RowCounts
from layoutflow_spark.checks.for_table import with_checks
from layoutflow_spark.collecting import COLLECTED_ROWS
from layoutflow_spark.run.step_inputs import StepInputs
from layoutflow_spark.write.bucketed import can_hash
from layoutflow_spark.write.exchange.interface import Exchange
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import change_spec, table_columns


class NewRows(NamedTuple):
    """The exchange that holds a change's rows, with their columns and the plan of the query that made them."""

    columns: Mapping[str, str]
    exchange: Exchange
    query: QueryPlan | None = None


def checked_row_counts(inputs: StepInputs, represented: int, kept: int, written: int) -> RowCounts:
    """Returns the step's row counts, or raises if rows went missing or appeared where the transform can do neither.

    `represented` is the number of input rows that the output stands for, duplicates included.
    """
    table, read, rejected = inputs.change.table, inputs.read_counts.read.total(), inputs.read_counts.rejected.total()
    taken = read - rejected
    by_input = inputs.rows_by_input if len(inputs.change.inputs) > 1 else {}
    skipped = dict(inputs.read_counts.skipped)
    if table.can_add_rows:
        return RowCounts(read=read, kept=taken, rejected=rejected, written=written, inputs=by_input, skipped=skipped)
    can_filter = (
        inputs.change.deletions or (table.clean and table.clean.where) or any(join.how != "left" for join in table.join)
    )
    if represented > taken or (represented < taken and not can_filter):
        raise DataError(
            f"{taken:,} rows went in and {represented:,} came out, which this step cannot explain. Nothing was "
            "published. Audit its input.",
            code="rows_unaccounted",
        )
    return RowCounts(
        read=read,
        kept=kept,
        filtered=taken - represented,
        deduplicated=represented - kept,
        rejected=rejected,
        written=written,
        inputs=by_input,
        skipped=skipped,
    )


def new_rows(inputs: StepInputs, staging: str) -> NewRows:
    """Reads and transforms a change's rows. Without a transform, they need not enter the JVM."""
    change, main = inputs.change, inputs.change.main
    if isinstance(main, FileInput) and len(change.slicing.spread) <= 1 and not inputs.columns(main):
        if not (stored := change.stored.state.description):
            raise change.nothing(f"{main.name} is empty, and declares no columns")
        return NewRows(stored.columns, exchange_for(inputs.engine, change_spec(change, stored.columns, staging)))
    is_scanned = isinstance(main, FileInput) or (isinstance(main, TableInput) and main.snapshot.is_read_by_file)
    if is_scanned and not (change.table.has_transform or change.table.layout.distribute or change.deletions):
        assert not isinstance(main, SnapshotInput)
        columns = table_columns(change, inputs.columns(main), drops_batch=not change.stamps_batches)
        spec = with_checks(change_spec(change, columns, staging), change, columns)
        if all(can_hash(spec.schema.field(name).type) for name in spec.bucket_by):
            exchange = exchange_for(inputs.engine, spec)
            exchange.add_scans(inputs.scans(main), inputs.workers(main))
            inputs.count(main, [exchange.totals.read_counts])
            return NewRows(columns, exchange)
    return _transformed_rows(inputs, staging)


def _transformed_rows(inputs: StepInputs, staging: str) -> NewRows:
    from layoutflow_spark.transforms.chain import columns_of, distributed, transformed
    from layoutflow_spark.transforms.deleted_rows import was_deleted
    from layoutflow_spark.transforms.query_plan import executed_plan, join_findings

    change, table = inputs.change, inputs.change.table
    frames = transformed(inputs.engine.spark, change, inputs.frames)
    first = next(frames)
    produced = columns_of(first)
    columns = table_columns(change, produced)
    exchange = exchange_for(inputs.engine, with_checks(change_spec(change, columns, staging), change, columns))
    is_small = inputs.engine.is_small(sum(read.byte_count for read in change.inputs.values()))
    for number, frame in enumerate(chain([first], frames)):
        if frame is not first and columns_of(frame) != produced:
            raise PipelineError(
                "The transform gives different columns for different batches. Make them alike.",
                code="invalid_transform",
            )
        frame = frame.where(~was_deleted(change, frame)) if change.deletions else frame
        frame = distributed(frame, table.layout)
        is_few = is_small and not table.can_add_rows and inputs.read_counts.read.total() <= COLLECTED_ROWS
        frame = exchange.add_frame(frame, is_few)
        if number > 0:
            inputs.engine.progress(f"computed {exchange.totals.row_count:,} rows")
    query = executed_plan(frame)
    inputs.findings += join_findings(change, query)
    return NewRows(columns, exchange, query)
