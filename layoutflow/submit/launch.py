"""Runs jobs without Airflow, and settles the ones that need no Spark at all."""

import os
import subprocess
from collections.abc import Callable, Sequence
from datetime import date

from layoutflow.audit.receipts import write_receipt
from layoutflow.formats.registration import registration_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.change import NothingToDo
from layoutflow.plan.step import plan_step
from layoutflow.results import AuditResult, RunReport
from layoutflow.submit.connections import connected
from layoutflow.submit.job import Event, Job, JobOutput
from layoutflow.submit.submission import prepare_submission


def run_pipeline(
    pipeline: Pipeline,
    days: date | Sequence[date] | None = None,
    *,
    rebuild: bool = False,
    on_event: Callable[[Event], None] | None = None,
) -> list[AuditResult]:
    """Writes and audits every table in one Spark session. `days` defaults to the last finished day."""
    days = days or pipeline.batch_period.last_finished(pipeline.timezone)
    job = Job(
        pipeline=pipeline,
        steps=tuple(pipeline.steps),
        days=(days,) if isinstance(days, date) else tuple(days),
        rebuild=rebuild,
        audit=True,
    )
    return [event.audit for event in submit(job, on_event) if event.audit]


def submit(job: Job, on_event: Callable[[Event], None] | None = None) -> list[Event]:
    events: list[Event] = []

    def note(event: Event) -> None:
        events.append(event)
        if on_event:
            on_event(event)

    output = JobOutput(note)
    with connected(job.spark) as spark, prepare_submission(job, spark=spark) as submission:
        environment = os.environ | dict(submission.environment)
        with subprocess.Popen(
            submission.command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    output.feed(line)
            except BaseException:
                process.terminate()
                raise
        if process.returncode:
            raise output.error()
    return events


def settle_without_spark(job: Job) -> RunReport | None:
    """The report of a one-step, one-day job that has nothing to do; None if it has work."""
    (step,), (day,) = job.steps, job.days
    path = job.pipeline.path_of(step)
    try:
        plan_step(job.pipeline, step, day, job.rebuild)
    except NothingToDo as nothing:
        if (registration := registration_of(job.pipeline, step)) and registration.unregistered_state():
            return None
        report = nothing.report(job.token, step, day)
        if not job.audit:
            write_receipt(path, report)
        return report
    return None
