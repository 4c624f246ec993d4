"""Runs one step for one day, planning again whenever another writer comes first."""

import os
import random
import time
from collections.abc import Callable
from datetime import date
from typing import Any, Literal

from layoutflow.audit.rules import finding
from layoutflow.errors import ConflictError, TransientError
from layoutflow.formats.staging import Staging
from layoutflow.model.pipeline import Compaction
from layoutflow.model.rules import REJECTS_SUFFIX
from layoutflow.model.variables import expand_environment
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.compaction import plan_compaction
from layoutflow.plan.step import plan_change
from layoutflow.results import Outcome, RunReport
from layoutflow.sizes import MIB
from layoutflow.submit.job import Job, is_sql_setting
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.compact import compact
from layoutflow_spark.run.dry_run import DryRun
from layoutflow_spark.run.table_write import write_table

MAX_ATTEMPTS = 20
SHUFFLE_PARTITION_BYTES = 16 * MIB
"""Of compressed input; adaptive execution joins partitions that turn out small."""


def run_step(engine: Engine, job: Job, step: str, day: date, dry_run: DryRun | None = None) -> RunReport:
    started, declared = time.monotonic(), job.pipeline.step(step)

    def attempt() -> tuple[str, Outcome]:
        if isinstance(declared, Compaction):
            plan = plan_compaction(job.pipeline.path_of(step), declared)
            return "compaction", Outcome(write=plan.forecast) if dry_run else compact(engine, plan)
        change = (
            dry_run.plan(job, step, day)
            if dry_run
            else plan_change(job.pipeline, step, day, job.rebuild and day == job.days[0])
        )
        return _described(change), _write(
            engine, change, plans_only=dry_run is not None and not dry_run.is_read_later(job, step)
        )

    try:
        message, outcome = _until_no_conflict(engine, attempt)
    except NothingToDo as nothing:
        return nothing.report(job.token, step, day)
    findings = outcome.findings
    if rejected := outcome.rows.rejected:
        remedy = f"See them in {job.pipeline.path_of(step)}{REJECTS_SUFFIX}."
        findings += (finding("rejected_rows", f"{rejected:,} row(s) were rejected.", rejected, 0, remedy),)
    kind: Literal["planned", "committed"] = "planned" if dry_run else "committed"
    details: dict[str, Any] = dict(outcome) | {"findings": findings}
    return RunReport(
        token=job.token,
        step=step,
        day=day,
        outcome=kind,
        message=message,
        seconds=time.monotonic() - started,
        **details,
    )


def _until_no_conflict(engine: Engine, attempt: Callable[[], tuple[str, Outcome]]) -> tuple[str, Outcome]:
    for number in range(1, MAX_ATTEMPTS + 1):
        try:
            return attempt()
        except ConflictError as conflict:
            if number == MAX_ATTEMPTS:
                raise TransientError(f"{conflict} That happened {number} times; run fewer writers at once.") from None
            engine.progress(f"conflict: {conflict} Planning again.")
            time.sleep(random.uniform(0, 0.02 * number * number))
    raise AssertionError("unreachable")


def _write(engine: Engine, change: Change, plans_only: bool) -> Outcome:
    target, table = change.target, change.table
    staging = Staging(target.journal, target.state)
    try:
        with engine.sql_settings(_sql_settings(change, engine.is_local)), staging:
            if table.format == "parquet":
                return write_table(engine, change, staging, plans_only)
            from layoutflow_spark.formats.delta.table import write_delta

            return write_delta(engine, change, staging)
    except (ConflictError, NothingToDo):
        raise
    except Exception as error:
        # Files vanish under a reader when someone else commits; that is a conflict, whatever it looks like.
        is_overtaken = not table.merge and target.journal.has_moved(target.state) and not staging.is_needed_by_record
        if is_overtaken or any(read.has_changed(change.pipeline) for read in change.inputs.values()):
            raise ConflictError(f"{target.path} or its input changed during the run.") from error
        raise


def _sql_settings(change: Change, is_local: bool) -> dict[str, str]:
    settings = change.pipeline.spark.overridden_by(change.table.spark)
    input_bytes = sum(read.byte_count for read in change.inputs.values())
    conf = (
        {"spark.sql.shuffle.partitions": str(max(2 * (os.cpu_count() or 1), input_bytes // SHUFFLE_PARTITION_BYTES))}
        if is_local
        else {}
    )
    if settings.broadcast_threshold is not None:
        conf["spark.sql.autoBroadcastJoinThreshold"] = str(settings.broadcast_threshold or -1)
    conf |= {key: expand_environment(value) for key, value in settings.conf.items() if is_sql_setting(key)}
    return conf | {"spark.sql.session.timeZone": change.pipeline.timezone}


def _described(change: Change) -> str:
    days = sorted(change.batches)
    if change.table.takes_batches:
        batches = f"batch {days[0]}" if len(days) == 1 else f"{len(days):,} batches"
        return f"{'rebuild from' if change.replaces_all else change.table.mode} {batches}"
    return "replace all" if change.partitions is None else f"replace {len(change.partitions):,} partition(s)"
