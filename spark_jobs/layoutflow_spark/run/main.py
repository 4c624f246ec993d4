"""The job that spark-submit starts."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layoutflow.audit.inspection import audit_run
from layoutflow.audit.receipts import Receipt, write_receipt
from layoutflow.audit.text import failure_message
from layoutflow.errors import AuditError, LayoutflowError
from layoutflow.formats.registration import registration_of
from layoutflow.model.locations import PRIVATE_FOLDER
from layoutflow.results import RunReport
from layoutflow.stores.registry import table_storage_for
from layoutflow.submit.events import Event, append_event
from layoutflow.submit.job import EVENTS_FILE, PLANS_FILE, Job
from layoutflow.submit.planning import NO_PLANS, Plans
from layoutflow.submit.processes import handling_stop_signals, stop_own_jvm, stopping_with_submitter
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.dry_run import DryRun
from layoutflow_spark.run.failures import describe_failure
from layoutflow_spark.run.steps import run_step


def main(job_file: str, master: str) -> int:
    """Runs the job, reports how it ended, and returns the exit status."""
    job, folder = Job.model_validate_json(Path(job_file).read_bytes()), Path(job_file).parent
    if not folder.is_absolute():
        # In cluster mode the driver has only a copy of the job's file, and its output goes to the cluster's log.
        return _run_and_report(master, job, lambda event: print(event.model_dump_json(exclude_none=True), flush=True))
    stop_statuses: list[int] = []

    def stop(number: int) -> None:
        stop_statuses.append(128 + number)
        if len(stop_statuses) == 1:  # A second signal must not cut the clean-up short.
            stop_own_jvm()
            raise SystemExit(stop_statuses[0])

    def emit(event: Event) -> None:
        # An error during the clean-up can replace the SystemExit. It must be neither retried nor reported.
        if stop_statuses:
            raise SystemExit(stop_statuses[0])
        append_event(folder / EVENTS_FILE, event)

    try:
        with handling_stop_signals(stop), stopping_with_submitter(folder):
            return _run_and_report(master, job, emit, _submitted_plans(folder))
    except BaseException:
        if not stop_statuses:
            raise
        return stop_statuses[0]


def _submitted_plans(folder: Path) -> Plans:
    try:
        plans: Plans = pickle.loads((folder / PLANS_FILE).read_bytes())
    except (LayoutflowError, OSError):
        return {}  # Loading a plan opens its tables. Planning again gives the error in its place, if it lasts.
    return plans


def _run_and_report(master: str, job: Job, emit: Callable[[Event], None], plans: Plans = NO_PLANS) -> int:
    engine = Engine(master, lambda message: emit(Event(progress=message)))
    try:
        if not engine.is_local:
            engine.context  # noqa: B018  YARN fails an application that never starts one.
        run_job(engine, job, emit, plans)
    except Exception as error:
        failure = describe_failure(error)
        emit(Event(failure=failure))
        if not job.audit:
            with suppress(LayoutflowError, OSError):  # The warehouse may be what failed.
                write_receipt(job.pipeline.path_of(job.steps[0]), job.token, Receipt(failure=failure))
        return failure.error.exit_status
    finally:
        if not engine.is_local:
            engine.stop()
    return 0


def run_job(engine: Engine, job: Job, emit: Callable[[Event], None], plans: Plans = NO_PLANS) -> None:
    """Runs each step for each day. `plans` serve the first attempts of the first day."""
    unused = dict(plans)
    pipeline = job.pipeline
    for day in job.days:
        skipped: set[str] = set()
        with _dry_run(engine, job) as dry_run:
            for step in job.steps:
                if skipped.intersection(pipeline.upstream_of(step)):
                    skipped.add(step)
                    continue
                emit(Event(progress=f"{step} {day}: starting"))
                with _naming(step), _registering(engine, job, step):
                    plan = unused.pop(step, None) if day == job.days[0] else None
                    report = plan if isinstance(plan, RunReport) else run_step(engine, job, step, day, dry_run, plan)
                emit(Event(report=report))
                skipped |= {step} if report.outcome == "skipped" else set()
                if dry_run:
                    continue
                if not job.audit:
                    write_receipt(pipeline.path_of(step), job.token, Receipt(report=report))
                elif step not in skipped:
                    result = audit_run(pipeline, step, report)
                    emit(Event(audit=result))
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

    if job.rebuild and registration.has_other_layout_than(job.pipeline.tables[step]):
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
