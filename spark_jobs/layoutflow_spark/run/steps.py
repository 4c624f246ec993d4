"""Runs one step for a run's periods, planning again whenever another writer comes first."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from layoutflow.audit.rules import finding
from layoutflow.formats.registry import open_table
from layoutflow.formats.retry import retry_on_conflict
from layoutflow.model.variables import expand_environment
from layoutflow.plan.adoption import Adoption
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.compaction import CompactionPlan
from layoutflow.plan.relayout import Conversion, Relayout
from layoutflow.plan.request import Request
from layoutflow.plan.step import Alteration, Plan, plan_step
from layoutflow.results import Outcome, RunReport
from layoutflow.sizes import MIB
from layoutflow.submit.job import Job, is_sql_setting
from layoutflow_spark.checks.verdict import warnings_of
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.alter.dispatch import alter
from layoutflow_spark.run.compact import compact
from layoutflow_spark.run.dry_run import DryRun
from layoutflow_spark.run.maintenance import maintain
from layoutflow_spark.run.publish import staging_for
from layoutflow_spark.run.table_write import write_change

SHUFFLE_PARTITION_BYTES = 16 * MIB
"""The compressed input for each shuffle partition. Adaptive execution joins those that turn out small."""
FOR_SMALL_QUERIES = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
}
"""Compiling and replanning a query over a few rows costs more than running it."""


def run_step(
    engine: Engine, job: Job, step: str, request: Request, dry_run: DryRun | None = None, planned: Plan | None = None
) -> RunReport:
    """Runs a step and reports on it. `planned` is the submitter's plan, which serves the first attempt."""
    started, plans = time.monotonic(), [planned] if planned else []
    done: list[tuple[str, Outcome]] = []

    def attempt() -> Mapping[str, str]:
        nonlocal request
        is_forecast = step in job.pipeline.tables and not request.may_lack_input
        if dry_run and is_forecast:
            change = _resolved(engine, dry_run.plan(job, step, request))
            done.append((change.summary, _write(engine, change, plans_only=not dry_run.is_read_later(job, step))))
            return change.labelled_waiting
        plan = plans.pop() if plans else plan_step(job.pipeline, step, request)
        while not isinstance(plan, Change | CompactionPlan):
            done.extend(filter(None, [_altered(engine, plan)]))
            if dry_run and done:
                return {}
            request = replace(request, is_relaid=request.is_relaid or isinstance(plan, Relayout))
            plan = plan_step(job.pipeline, step, request)
        if isinstance(plan, CompactionPlan):
            done.append(("compaction", Outcome(write=plan.forecast) if dry_run else compact(engine, plan)))
            return {}
        if dry_run:
            raise plan.nothing("it has its declared layout and definition")
        change = _resolved(engine, plan)
        done.append((change.summary, _maintained(engine, change, _write(engine, change, plans_only=False))))
        return change.labelled_waiting

    def before_retry(conflict: Exception) -> None:
        engine.held.close()
        engine.progress(f"conflict: {conflict} Planning again.")

    try:
        with engine.held:
            waiting = retry_on_conflict(attempt, on_retry=before_retry)
    except NothingToDo as nothing:
        if not done:
            return nothing.report(job.token, step, request.periods)
        waiting = nothing.waiting
    message = ", then ".join(summary for summary, _ in done)
    outcome = next((each for _, each in reversed(done) if each.write.files), done[-1][1])
    outcome = outcome.model_copy(update={"version": done[-1][1].version})
    findings = (*outcome.findings, *warnings_of(outcome.checks))
    if rejected := outcome.rows.rejected:
        remedy = f"See them in {job.pipeline.table_ref(step).rejects_folder}."
        findings += (finding("rejected_rows", f"{rejected:,} row(s) were rejected.", rejected, 0, remedy),)
    details: dict[str, Any] = dict(outcome) | {"findings": findings, "seconds": time.monotonic() - started}
    kind = "planned" if dry_run else "committed"
    return RunReport.of(job.token, step, request.periods, kind, message, waiting, **details)


def _altered(engine: Engine, plan: Alteration) -> tuple[str, Outcome] | None:
    change = plan.change
    with engine.sql_settings(_sql_settings(change, engine.is_local)):
        done = alter(engine, plan)
    if not done or change.request.dry_run:
        return done
    is_rewritten = isinstance(plan, Conversion | Adoption) or (isinstance(plan, Relayout) and done[1].write.files > 0)
    return done[0], _maintained(engine, replace(change, replaces_all=is_rewritten), done[1])


def _maintained(engine: Engine, change: Change, outcome: Outcome) -> Outcome:
    is_converting = change.target.format_name != change.table.format
    if (open_table(change.target.ref) if is_converting else change.target).compacts_in_commit:
        return outcome
    with engine.sql_settings(_sql_settings(change, engine.is_local)):
        return outcome.model_copy(update={"version": maintain(engine, change)})


def _resolved(engine: Engine, change: Change) -> Change:
    if change.changed_folders is None:
        return change
    from layoutflow_spark.transforms.derived_partitions import with_derived_partitions  # It imports pyspark.

    with engine.sql_settings(_sql_settings(change, engine.is_local)):
        return with_derived_partitions(engine.spark, change)


def _write(engine: Engine, change: Change, plans_only: bool) -> Outcome:
    with engine.sql_settings(_sql_settings(change, engine.is_local)), staging_for(change) as staging:
        if not change.upserts:
            return write_change(engine, change, staging, plans_only)
        from layoutflow_spark.run.merge import merge  # It imports pyspark, which a plain write does not need.

        return merge(engine, change, staging)


def _sql_settings(change: Change, is_local: bool) -> dict[str, str]:
    settings = change.pipeline.spark_of(change.step)
    input_bytes = sum(read.byte_count for read in change.inputs.values())
    conf = (
        {"spark.sql.shuffle.partitions": str(max(2 * (os.cpu_count() or 1), input_bytes // SHUFFLE_PARTITION_BYTES))}
        if is_local
        else {}
    )
    conf |= FOR_SMALL_QUERIES if change.has_many_small_units else {}
    if settings.broadcast_threshold is not None:
        conf["spark.sql.autoBroadcastJoinThreshold"] = str(settings.broadcast_threshold or -1)
    conf |= {key: expand_environment(value) for key, value in settings.conf.items() if is_sql_setting(key)}
    return conf | {"spark.sql.session.timeZone": change.pipeline.timezone}
