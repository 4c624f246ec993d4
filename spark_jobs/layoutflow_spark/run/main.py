"""The job that spark-submit starts."""

import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from layoutflow.audit.inspection import audit_run
from layoutflow.audit.receipts import write_receipt
from layoutflow.audit.text import failure_message
from layoutflow.errors import AuditError, LayoutflowError
from layoutflow.formats.registration import registration_of
from layoutflow.model.locations import PRIVATE_FOLDER
from layoutflow.stores.registry import table_storage_for
from layoutflow.submit.job import Event, Failure, Job
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.dry_run import DryRun
from layoutflow_spark.run.steps import run_step

# SQLSTATE classes 22 (bad data) and 42 (bad query) fail the same way each time.
_HOPELESS = re.compile(r"\[[A-Z_.]+\].*?SQLSTATE: (22|42(?!K03))\w+", re.DOTALL)


def main(job_file: str, master: str) -> int:
    job = Job.model_validate_json(Path(job_file).read_bytes())
    engine = Engine(master, lambda message: Event(progress=message).emit())
    try:
        if not engine.is_local:
            engine.context  # noqa: B018  YARN fails an application that never starts one.
        run_job(engine, job, Event.emit)
    except Exception as error:
        failure = describe_failure(error)
        Event(failure=failure).emit()
        return failure.exit_status
    finally:
        if not engine.is_local:
            engine.stop()
    return 0


def run_job(engine: Engine, job: Job, emit: Callable[[Event], None]) -> None:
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
                    report = run_step(engine, job, step, day, dry_run)
                emit(Event(report=report))
                skipped |= {step} if report.outcome == "skipped" else set()
                if dry_run:
                    continue
                if not job.audit:
                    write_receipt(pipeline.path_of(step), report)
                elif step not in skipped:
                    result = audit_run(pipeline, step, report)
                    emit(Event(audit=result))
                    if not result.passed:
                        raise AuditError(failure_message(result))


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


def describe_failure(error: Exception) -> Failure:
    """The cause first, out of what may be hundreds of lines of Java stack."""
    step = "".join(f"{note}: " for note in getattr(error, "__notes__", ())[-1:])
    if isinstance(error, LayoutflowError):
        return Failure(message=f"{step}{error}", retryable=error.retryable, exit_status=error.exit_status)
    traceback.print_exception(error, file=sys.stderr)
    text = str(error)
    if found := _HOPELESS.search(text):
        return Failure(message=f"{step}{found[0][:1000]}", retryable=False)
    if type(error).__module__.startswith(("py4j", "pyspark")):
        causes = re.findall(r"^(?:Caused by: |: )?([\w.$]+(?:Error|Exception)\b.*)$", text, re.MULTILINE)
        return Failure(message=f"{step}{(causes[-1] if causes else text)[:1000]}", retryable=True)
    where = traceback.extract_tb(error.__traceback__)[-1]
    is_mistake = isinstance(error, LookupError | TypeError | ValueError | AttributeError | NameError | ArithmeticError)
    return Failure(
        message=f"{step}{type(error).__name__}: {text[:1000]} ({where.filename}:{where.lineno})",
        retryable=not is_mistake,
    )
