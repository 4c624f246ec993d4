"""Runs jobs without Airflow, and settles the ones that need no Spark at all."""

import subprocess
from collections.abc import Callable, Sequence
from datetime import date

from layoutflow.formats.registration import registration_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.change import NothingToDo
from layoutflow.plan.step import plan_step
from layoutflow.results import AuditResult, RunReport
from layoutflow.submit.connections import connected
from layoutflow.submit.events import Event, JobMonitor
from layoutflow.submit.job import Job
from layoutflow.submit.processes import end_session, unwinding_on_stop_signals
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
    """Runs the job to its end. On a stop signal it is stopped, before the program's own handler is called."""
    events: list[Event] = []

    def note(event: Event) -> None:
        events.append(event)
        if on_event:
            on_event(event)

    with unwinding_on_stop_signals(), connected(job.spark) as spark, prepare_submission(job, spark=spark) as submission:
        monitor = JobMonitor(submission.events_file, note)
        with subprocess.Popen(
            submission.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **submission.process_options
        ) as process:
            try:
                for line in process.stdout or ():
                    monitor.feed(line)
                process.wait()
            finally:
                end_session(process.pid)
        monitor.read_events()
        if process.returncode:
            raise monitor.error(process.returncode)
    return events


def settle_without_spark(job: Job) -> RunReport | None:
    """The report of a one-step, one-day job that has nothing to do; None if it has work."""
    (step,), (day,) = job.steps, job.days
    try:
        plan_step(job.pipeline, step, day, job.rebuild)
    except NothingToDo as nothing:
        if (registration := registration_of(job.pipeline, step)) and registration.unregistered_state():
            return None
        return nothing.report(job.token, step, day)
    return None
