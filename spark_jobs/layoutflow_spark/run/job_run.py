"""Runs a job's steps for its periods, many in each commit, and narrows a failure down to the period that causes it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date

from layoutflow.audit.inspection import audit_run
from layoutflow.audit.receipts import Receipt, write_receipt
from layoutflow.audit.text import failure_message
from layoutflow.errors import AuditError, MissingInputError
from layoutflow.formats.names import unless_moved
from layoutflow.formats.registration import registration_of
from layoutflow.model.locations import PRIVATE_FOLDER
from layoutflow.model.periods import Interval, label
from layoutflow.plan.request import Action, Request
from layoutflow.plan.units import UndeliveredError
from layoutflow.results import RunReport
from layoutflow.stores.registry import table_storage_for
from layoutflow.submit.events import Event
from layoutflow.submit.job import Job
from layoutflow.submit.planning import NO_PLANS, Plans
from layoutflow.submit.requests import requests_of
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.dry_run import DryRun
from layoutflow_spark.run.failed_periods import Failed, all_of, in_order, is_of_a_period
from layoutflow_spark.run.steps import run_step


def run_job(engine: Engine, job: Job, emit: Callable[[Event], None], plans: Plans = NO_PLANS) -> None:
    """`plans` serve the first attempts of the first request."""
    run, done = _JobRun(engine, job, emit, plans), 0
    for request in requests_of(job):
        if run.failures:  # Catching up on a batch that has failed would fail this request's first period too.
            start = job.pipeline.batch_period.moment(request.periods[0])
            request = replace(request, bounds=Interval(start, request.bounds.end))
        with _dry_run(engine, job) as dry_run:
            for number, _ in enumerate(run.steps(request, dry_run), 1):
                if len(job.periods) > 1:
                    share = (done + len(request.periods) * number / len(job.steps)) / len(job.periods)
                    emit(Event(finished_share=share))
        if job.audit and not (run.failures or job.dry_run or job.action):  # In Airflow, tasks of their own do it.
            run.expire(request)
        done += len(request.periods)
        if run.failures and not job.keep_going:
            raise in_order(run.failures)[0].error
    if run.failures:
        raise all_of(job, run.failures)


class _JobRun:
    def __init__(self, engine: Engine, job: Job, emit: Callable[[Event], None], plans: Plans) -> None:
        self._engine, self._job, self._emit, self._plans = engine, job, emit, dict(plans)
        self._skipped: set[str] = set()
        self.failures: list[Failed] = []

    def steps(self, request: Request, dry_run: DryRun | None) -> Iterator[str]:
        """Runs each step for the periods that the steps before it have passed, and yields its name."""
        job, passed = self._job, dict[str, set[date]]()
        self._skipped.clear()
        for step in job.steps:
            ignored = set() if job.pipeline.may_be_skipped(step) else self._skipped
            upstream = [passed[name] for name in job.pipeline.upstream_of(step) if name in passed.keys() - ignored]
            if self._skipped.intersection(job.pipeline.upstream_of(step)) - ignored:
                self._skipped.add(step)
            periods = set(request.periods).intersection(*upstream)
            if not job.keep_going and (bad := [failed.start for failed in self.failures if failed.start]):
                periods = {start for start in periods if start < min(bad)}
            passed[step] = self._attempt(step, replace(request, periods=tuple(sorted(periods))), dry_run)
            yield step
        self._plans.clear()

    def expire(self, request: Request) -> None:
        """Comes after all steps, so that the tables downstream have taken in what goes."""
        job, expiry = self._job, Request(request.periods[-1:], action=Action(kind="expire"))
        for step in job.steps:
            if step in job.pipeline.tables and job.pipeline.tables[step].retain:
                report = self._write(step, expiry, None)
                if report.outcome == "committed" or report.waiting:
                    self._emit(Event(report=report))
                    self._check(step, report)

    def _attempt(self, step: str, request: Request, dry_run: DryRun | None) -> set[date]:
        """Runs the step for as many of the periods as it can, and returns those that the next steps may take."""
        if not request.periods:
            return set()
        try:
            report = self._write(step, request, dry_run)
        except Exception as error:
            if request.action or not (is_of_a_period(error) and (len(self._job.periods) > 1 or self._job.keep_going)):
                if self._job.keep_going and self.failures:
                    raise all_of(self._job, [*self.failures, Failed(step, error)], is_cut_short=True) from error
                raise
            return self._go_around(error, step, request, dry_run)
        self._emit(Event(report=report))
        if not dry_run:
            self._check(step, report)
        if report.outcome == "skipped":
            self._skipped.add(step)
            return set()
        self._skipped.discard(step)
        return set(request.periods)

    def _go_around(self, error: Exception, step: str, request: Request, dry_run: DryRun | None) -> set[date]:
        job, periods, period = self._job, request.periods, self._job.pipeline.batch_period
        table = job.pipeline.tables.get(step)
        sources = [job.pipeline.sources.get(name) for name in table.reads] if table else []
        is_latest = table and table.write_mode == "replace" and any(source and source.is_dated for source in sources)
        if is_latest and periods[1:] and not dry_run:
            self.failures.append(Failed(step, error, periods[-1]))
            return self._latest_that_passes(step, replace(request, periods=periods[:-1]))
        if isinstance(error, UndeliveredError) and error.by_period.keys() <= set(periods):
            for start, missing in error.by_period.items():
                missing.add_note(step)
                self.failures.append(Failed(step, missing, start))
            first = min(error.by_period)
            rest = [start for start in periods if (start not in error.by_period if job.keep_going else start < first)]
            bounds = request.bounds if job.keep_going else Interval(request.bounds.start, period.moment(first))
            return self._attempt(step, replace(request, periods=tuple(rest), bounds=bounds), dry_run)
        is_by_period = is_latest or (table and table.takes_batches)
        if not (is_by_period and periods[1:]) or isinstance(error, MissingInputError) or dry_run:
            self.failures.append(Failed(step, error, periods[0] if is_by_period and not periods[1:] else None))
            return set()
        middle, count = len(periods) // 2, len(self.failures)
        cut = period.moment(periods[middle])
        earlier = replace(request, periods=periods[:middle], bounds=Interval(request.bounds.start, cut))
        later = replace(request, periods=periods[middle:], bounds=Interval(cut, request.bounds.end))
        passed = self._attempt(step, earlier, dry_run)
        return passed | self._attempt(step, later, dry_run) if job.keep_going or len(self.failures) == count else passed

    def _latest_that_passes(self, step: str, request: Request) -> set[date]:
        """A table of the latest delivery needs only the last period that is good."""
        for count in range(len(request.periods), 0, -1):
            if self._attempt(step, replace(request, periods=request.periods[count - 1 : count]), None):
                return set(request.periods[:count])
        return set()

    def _write(self, step: str, request: Request, dry_run: DryRun | None) -> RunReport:
        first, last = label(request.periods[0]), label(request.periods[-1])
        self._emit(Event(progress=f"{step} {first if first == last else f'{first} to {last}'}: starting"))
        # A plan is for the whole request, which an earlier step's failure narrows.
        plan = self._plans.pop(step, None) if not self.failures else None
        with (
            _naming(step),
            unless_moved(self._job.pipeline.table_ref(step)),
            _registering(self._engine, self._job, step),
        ):
            return (
                plan if isinstance(plan, RunReport) else run_step(self._engine, self._job, step, request, dry_run, plan)
            )

    def _check(self, step: str, report: RunReport) -> None:
        job = self._job
        if not job.audit:
            write_receipt(job.pipeline.table_ref(step), job.token, Receipt(report=report))
        elif report.outcome != "skipped":
            result = audit_run(job.pipeline, step, report)
            self._emit(Event(audit=result))
            if not result.passed:
                raise AuditError(failure_message(result), code="audit_failed")


@contextmanager
def _naming(step: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(step)
        raise


@contextmanager
def _registering(engine: Engine, job: Job, step: str) -> Iterator[None]:
    if job.dry_run or not (registration := registration_of(job.pipeline, step)):
        yield
        return
    from layoutflow_spark.formats import metastore, tables

    if (job.rebuild or job.relayout) and registration.has_other_layout_than(job.pipeline.tables[step]):
        metastore.withdraw(engine.spark, registration)
    yield
    if registration.unregistered_state():
        tables.register(engine.spark, registration)


@contextmanager
def _dry_run(engine: Engine, job: Job) -> Iterator[DryRun | None]:
    if not job.dry_run:
        yield None
        return
    # A cluster's executors share nothing with the driver but the warehouse.
    shared = f"{job.pipeline.resolve(job.pipeline.warehouse)}/{PRIVATE_FOLDER}/.dry-run-{job.token}"
    scratch = tempfile.mkdtemp(prefix="layoutflow-") if engine.is_local else shared
    try:
        yield DryRun(scratch)
    finally:
        table_storage_for(scratch).delete_folder(scratch)
