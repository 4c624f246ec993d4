"""Runs jobs without Airflow."""

import subprocess
from collections.abc import Callable, Sequence
from datetime import date

from layoutflow.model.pipeline import Pipeline
from layoutflow.results import AuditResult
from layoutflow.submit.connections import connected
from layoutflow.submit.events import Event, JobMonitor
from layoutflow.submit.job import Job
from layoutflow.submit.planning import Plans, plan_ahead
from layoutflow.submit.processes import end_session, unwinding_on_stop_signals
from layoutflow.submit.submission import prepare_submission


def run_pipeline(
    pipeline: Pipeline,
    days: date | Sequence[date] | None = None,
    *,
    rebuild: bool = False,
    relayout: bool = False,
    forward: bool = False,
    force: bool = False,
    tables: Sequence[str] = (),
    keep_going: bool = False,
    on_event: Callable[[Event], None] | None = None,
) -> list[AuditResult]:
    """Writes and audits every table, or those named in `tables`, in one Spark session.

    `days` are dates, or for hours datetimes. The default is the last finished period.
    """
    period = pipeline.batch_period
    named = (days,) if isinstance(days, date) else days or (period.last_finished(),)
    job = Job(
        pipeline=pipeline,
        steps=pipeline.steps_named([tables] if isinstance(tables, str) else tables),
        periods=tuple(sorted({start for when in named for start in period.named_by(when)})),
        rebuild=rebuild,
        relayout=relayout,
        forward=forward,
        force=force,
        keep_going=keep_going,
        audit=True,
    )
    return [event.audit for event in submit(job, on_event) if event.audit]


def submit(job: Job, on_event: Callable[[Event], None] | None = None, plans: Plans | None = None) -> list[Event]:
    """Runs the job to its end. On a stop signal it is stopped, before the program's own handler is called."""
    events: list[Event] = []

    def note(event: Event) -> None:
        events.append(event)
        if on_event:
            on_event(event)

    with (
        unwinding_on_stop_signals(),
        connected(job.spark) as spark,
        prepare_submission(job, plans or plan_ahead(job), spark=spark) as submission,
    ):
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
