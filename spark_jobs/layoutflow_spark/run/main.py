"""The job that spark-submit starts."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from layoutflow.audit.receipts import Receipt, write_receipt
from layoutflow.errors import LayoutflowError
from layoutflow.submit.events import Event, append_event
from layoutflow.submit.job import EVENTS_FILE, PLANS_FILE, Job
from layoutflow.submit.planning import NO_PLANS, Plans
from layoutflow.submit.processes import handling_stop_signals, stop_own_jvm, stopping_with_submitter
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.failures import describe_failure
from layoutflow_spark.run.job_run import run_job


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
    except LayoutflowError, OSError:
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
                write_receipt(job.pipeline.table_ref(job.steps[0]), job.token, Receipt(failure=failure))
        return failure.error.exit_status
    finally:
        if not engine.is_local:
            engine.stop()
    return 0
