"""Writes one change: input, transform, layout, check, commit."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from layoutflow.errors import DataError, PipelineError, TableError
from layoutflow.inputs import DeltaInput, FileInput, TableInput
from layoutflow.modes import Change
from layoutflow.replacement import Replacement, plan_replacement
from layoutflow.results import Outcome, QueryPlan, RowCounts
from layoutflow.s3_settings import s3_environment
from layoutflow.staging import Staging
from layoutflow_spark.engine import Engine
from layoutflow_spark.intake import Intake
from layoutflow_spark.publish import check_before_publishing, publish, reject_files
from layoutflow_spark.scans import Rows, TableScan
from layoutflow_spark.tasks import errors_from_executors, on_executor
from layoutflow_spark.write.bucketed import can_hash
from layoutflow_spark.write.for_table import spec_for, table_columns
from layoutflow_spark.write.layout_write import LayoutWrite
from layoutflow_spark.write.spec import KEPT_WEIGHT, READ_WEIGHT, WriteSpec
from layoutflow_spark.write.spill import Spill, spill_rows, spill_scan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

COLLECTED_ROWS = 200_000


class NewRows(NamedTuple):
    columns: Mapping[str, str]
    spec: WriteSpec
    spill: Spill
    query: QueryPlan | None = None


def write_table(engine: Engine, change: Change, staging: Staging, plans_only: bool = False) -> Outcome:
    intake = Intake(engine, change, staging.path)
    columns, spec, spill, query = _new_rows(intake, staging.path)
    rows = account(intake, spill.totals[READ_WEIGHT], spill.totals[KEPT_WEIGHT], spill.row_count)
    if strange := spill.rows_by_batch.keys() - change.batches.keys():
        raise PipelineError(
            f"The transform changed _batch to {min(strange)}, so a rerun could not find those rows. Leave it as it is."
        )
    stored = change.target.state.description
    replacement = plan_replacement(
        change, spill.folders, has_new_columns=stored is not None and len(columns) > len(stored.columns)
    )
    _require_own_partitions(change, spill.folders, staging)
    everything = Spill.of([spill, *_carried(engine, change, replacement, spec)])
    write = LayoutWrite(engine, spec, everything)
    rows = rows.model_copy(update={"carried": everything.row_count - spill.row_count})
    if plans_only:
        return Outcome(rows=rows, write=write.summary(), query=query, findings=tuple(intake.findings))
    staged = write.write()
    check_before_publishing(change, columns, staged, replacement)
    state = publish(
        engine, change, staging, columns, staged, replacement, spill.rows_by_batch, reject_files(change, intake.tally)
    )
    removed = {
        "removed_files": len(replacement.removed),
        "removed_bytes": sum(file.bytes for file in replacement.removed),
    }
    summary = write.summary(staged).model_copy(update=removed)
    return Outcome(version=state.version, rows=rows, write=summary, query=query, findings=tuple(intake.findings))


def account(intake: Intake, represented: int, kept: int, written: int) -> RowCounts:
    """Stops the step if rows went missing, or appeared, where its transform can do neither."""
    table, read, rejected = intake.change.table, intake.tally.read.total(), intake.tally.rejected.total()
    taken = read - rejected
    if (
        table.sql
        or table.python
        or any(join.how in ("right", "full") or join.relationship != "many_to_one" for join in table.join)
    ):
        return RowCounts(read=read, kept=taken, rejected=rejected, written=written)
    can_filter = (table.clean and table.clean.where) or any(join.how != "left" for join in table.join)
    if represented > taken or (represented < taken and not can_filter):
        raise DataError(
            f"{taken:,} rows went in and {represented:,} came out, which this step cannot explain. Nothing was published. "
            "Audit its input; and for an expression that multiplies rows, such as explode, use sql."
        )
    return RowCounts(
        read=read,
        kept=kept,
        filtered=taken - represented,
        deduplicated=represented - kept,
        rejected=rejected,
        written=written,
    )


def _new_rows(intake: Intake, staging: str) -> NewRows:
    change, main = intake.change, intake.change.main
    if isinstance(main, FileInput) and not intake.columns(main):
        if not (stored := change.target.state.description):
            raise change.nothing(f"{main.name} is empty, and declares no columns")
        return NewRows(stored.columns, spec_for(change.table.layout, stored.columns, staging, change.table), Spill())
    is_delta = isinstance(main, DeltaInput) or (isinstance(main, TableInput) and main.description.format == "delta")
    if not (change.table.has_transform or change.table.layout.distribute or is_delta):
        assert not isinstance(main, DeltaInput)
        columns = table_columns(change, intake.columns(main), drops_batch=not change.table.takes_batches)
        spec = spec_for(change.table.layout, columns, staging, change.table)
        if all(can_hash(spec.schema.field(name).type) for name in spec.bucket_by):
            spills = intake.workers(main).map(partial(spill_scan, spec), intake.scans(main))
            intake.count(main, (spill.tally for spill in spills))
            return NewRows(columns, spec, Spill.of(spills))
    return _transformed_rows(intake, staging)


def _transformed_rows(intake: Intake, staging: str) -> NewRows:
    from layoutflow_spark.query_plan import executed_plan, join_findings
    from layoutflow_spark.transform import columns_of, placed, transform

    change, table = intake.change, intake.change.table
    frames = {name: intake.frame(read) for name, read in change.inputs.items()}
    frame = transform(intake.engine.spark, change, frames)
    columns = table_columns(change, columns_of(frame))
    spec = spec_for(table.layout, columns, staging, table)
    frame = placed(frame, table.layout)
    can_grow = (
        table.sql
        or table.python
        or any(join.relationship != "many_to_one" or join.how in ("right", "full") for join in table.join)
    )
    is_small = intake.engine.is_small(sum(read.byte_count for read in change.inputs.values()))
    if is_small and not can_grow and intake.tally.read.total() <= COLLECTED_ROWS:
        spill = spill_rows(spec, map(Rows, frame._collect_as_arrow()), Spill())  # type: ignore[operator]
    else:
        frame, spill = spill_on_executors(frame, spec)
    query = executed_plan(frame)
    intake.findings += join_findings(change, query)
    return NewRows(columns, spec, spill, query)


def spill_on_executors(frame: "DataFrame", spec: WriteSpec) -> tuple["DataFrame", Spill]:
    environment, names = s3_environment(), frame.columns

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with on_executor(environment):
            spill = spill_rows(spec, (Rows(batch.rename_columns(names)) for batch in batches), Spill())
            yield pa.record_batch({"spill": [pickle.dumps(spill)]})

    # Numbered, because mapInArrow takes a dot in a column's name for a nested field.
    results = frame.toDF(*(f"c{number}" for number in range(len(names)))).mapInArrow(task, "spill binary")
    with errors_from_executors():
        return results, Spill.of(pickle.loads(row[0]) for row in results.collect())


def _carried(engine: Engine, change: Change, replacement: Replacement, spec: WriteSpec) -> list[Spill]:
    if not replacement.carried:
        return []
    if change.target.delta and not change.target.delta.has_plain_files:
        raise TableError(
            f"{change.target.path} has deletion vectors, column mapping or row tracking, which append cannot keep. Turn them off."
        )
    workers = engine.workers(sum(file.bytes for file in replacement.carried))
    scan = TableScan(
        change.target.path, None, set(change.batches) if spec.tracks_batches else None, keeps_batches=False
    )
    scans = scan.over(sorted(replacement.carried, key=lambda file: file.path), workers.parallelism)
    return workers.map(partial(spill_scan, spec), scans)


def _require_own_partitions(change: Change, folders: set[str], staging: Staging) -> None:
    if change.partitions is not None:
        for folder in folders:
            if change.partition_of(folder) not in change.partitions:
                raise DataError(
                    f"The transform moved rows into {folder}, which this run does not recompute. Use mode: replace."
                )
    if staging.folds_case:
        kept = {file.folder for file in change.target.files}
        spelled: dict[str, str] = {}
        for folder in sorted(folders | kept):
            parts = folder.split("/")
            for prefix in ("/".join(parts[: depth + 1]) for depth in range(len(parts))):
                if spelled.setdefault(prefix.casefold(), prefix) != prefix:
                    raise DataError(
                        f"{prefix} and {spelled[prefix.casefold()]} are one folder on this disk. Normalize the column's case in clean."
                    )
