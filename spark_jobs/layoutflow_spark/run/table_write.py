"""Writes one change: input, transform, layout, check, commit."""

from collections.abc import Collection, Mapping

from layoutflow.errors import DataError, PipelineError
from layoutflow.formats.staging import Staging
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.replacement import Replacement, plan_replacement
from layoutflow.results import CheckResult, Outcome
from layoutflow_spark.checks.for_table import check_spec
from layoutflow_spark.checks.spec import Observed
from layoutflow_spark.checks.verdict import judge
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import TableScan
from layoutflow_spark.run.new_rows import NewRows, checked_row_counts, new_rows
from layoutflow_spark.run.publish import audit_findings, check_before_publishing, publish, reject_files
from layoutflow_spark.run.step_inputs import StepInputs
from layoutflow_spark.run.thin_input import require_rows
from layoutflow_spark.write.exchange.interface import Exchange, Totals
from layoutflow_spark.write.layout_write import LayoutWrite
from layoutflow_spark.write.spec import KEPT_WEIGHT, READ_WEIGHT


def write_change(engine: Engine, change: Change, staging: Staging, plans_only: bool = False) -> Outcome:
    inputs = StepInputs(engine, change, staging.path)
    return write_new_rows(inputs, new_rows(inputs, staging.path), staging, plans_only)


def write_new_rows(inputs: StepInputs, brought: NewRows, staging: Staging, plans_only: bool = False) -> Outcome:
    """Checks, lays out and commits rows that are in an exchange. A user's own job has no `change.inputs`."""
    engine, change = inputs.engine, inputs.change
    columns, exchange, query = brought
    new = exchange.totals
    rows = checked_row_counts(inputs, new.weights[READ_WEIGHT], new.weights[KEPT_WEIGHT], new.row_count)
    if strange := new.rows_by_batch.keys() - change.batches.keys():
        raise PipelineError(
            f"The transform changed _batch to {min(strange)}, so a rerun could not find those rows. Leave it as it is.",
            code="invalid_transform",
        )
    replacement = plan_replacement(change, new.folders, columns)
    _require_own_partitions(change, new.folders, staging)
    require_rows(inputs, _filled(change, new))
    checks = _checked(engine, change, staging, columns, new)
    add_rewritten_rows(engine, change, replacement, exchange)
    write = LayoutWrite(engine, exchange)
    rows = rows.model_copy(update={"carried": exchange.totals.row_count - new.row_count})
    if change.is_forecast:
        inputs.findings += audit_findings(change, columns, write.forecast())
    if plans_only:
        return Outcome(rows=rows, write=write.summary(), query=query, findings=tuple(inputs.findings), checks=checks)
    staged = write.write()
    if not change.is_forecast:
        check_before_publishing(change, columns, staged, replacement)
    state = publish(
        engine,
        change,
        staging,
        columns,
        staged,
        replacement,
        new.rows_by_batch,
        reject_files(change, inputs.read_counts),
    )
    summary = write.summary(staged).in_place_of(replacement.removed)
    return Outcome(
        version=state.version, rows=rows, write=summary, query=query, findings=tuple(inputs.findings), checks=checks
    )


def _filled(change: Change, new: Totals) -> Collection[str | None]:
    """The batches, dates or folders that get rows. The one row of an aggregate over no rows does not count."""
    if not new.weights[KEPT_WEIGHT]:
        return ()
    if change.date_column:
        return {change.partition_of(folder)[0] for folder in new.folders}
    return new.rows_by_batch.keys() or new.folders


def _checked(
    engine: Engine, change: Change, staging: Staging, columns: Mapping[str, str], new: Totals
) -> tuple[CheckResult, ...]:
    if not (spec := check_spec(change, columns, staging.path)):
        return ()
    if change.table.merge:  # A dry run, whose forecast knows neither deletes nor rejected keys.
        from layoutflow_spark.run.merge_rows import merge_rows  # It imports pyspark.

        with merge_rows(StepInputs(engine, change, staging.path), staging) as rows:
            return rows.checks
    observed = Observed.of(new.observed)
    return judge(engine, change, spec, observed, observed.rows)


def add_rewritten_rows(engine: Engine, change: Change, replacement: Replacement, exchange: Exchange) -> None:
    if not replacement.rewritten:
        return
    workers = engine.workers(sum(file.bytes for file in replacement.rewritten))
    scan = TableScan(
        change.target.path, None, set(change.batches) if exchange.spec.tracks_batches else None, keeps_batches=False
    )
    scans = scan.over(sorted(replacement.rewritten, key=lambda file: file.path), workers.parallelism)
    exchange.add_scans(scans, workers)


def _require_no_partition_left_behind(change: Change, folders: set[str]) -> None:
    """Without a date partition, :date is the run's. A filter on it would empty every other partition."""
    stored = {file.folder for file in change.target.files} if change.previous.day != change.newest_key else set()
    has_several = (
        isinstance(change.main, TableInput)
        and len({change.partition_of(file.folder) for file in change.main.files}) > 1
    )
    if stored - folders or (has_several and len(folders) == 1 and not change.table.cleaned_partitions):
        raise DataError(
            "This run would leave other partitions empty, because :date is the run's date: the table has no date "
            "partition for it to belong to. Nothing was published. Partition it and its input by a date; or, to keep "
            "only the rows of the run's date, use mode: replace.",
            code="invalid_transform",
        )


def _require_own_partitions(change: Change, folders: set[str], staging: Staging) -> None:
    if change.partitions is not None:
        for folder in folders:
            if change.partition_of(folder) not in change.partitions:
                raise DataError(
                    f"The transform moved rows into {folder}, which this run does not recompute. Use mode: replace.",
                    code="invalid_transform",
                )
    if change.table.mode == "replace_partitions" and change.uses_time and not change.date_column:
        _require_no_partition_left_behind(change, folders)
    if staging.folds_case:
        kept = {file.folder for file in change.target.files}
        spelled: dict[str, str] = {}
        for folder in sorted(folders | kept):
            parts = folder.split("/")
            for prefix in ("/".join(parts[: depth + 1]) for depth in range(len(parts))):
                if spelled.setdefault(prefix.casefold(), prefix) != prefix:
                    raise DataError(
                        f"{prefix} and {spelled[prefix.casefold()]} are one folder on this disk. "
                        "Normalize the column's case in clean.",
                        code="bad_partition_value",
                    )
