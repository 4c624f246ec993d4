"""Plans a job's steps before it is submitted. The plans size the JVM, and the job carries them out."""

from collections.abc import Mapping

from layoutflow.audit.receipts import Failure
from layoutflow.errors import LayoutflowError
from layoutflow.formats.registration import registration_of
from layoutflow.formats.registry import FORMATS
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.step import Plan, plan_step
from layoutflow.results import RunReport
from layoutflow.sizes import MIB
from layoutflow.stores.registry import table_storage_for
from layoutflow.submit.job import Job
from layoutflow.submit.requests import requests_of

Plans = Mapping[str, Plan | RunReport]
"""The plan of each step for the job's first request, or its report if it has nothing to do."""
NO_PLANS: Plans = {}

LITTLE_WORK_BYTES = 48 * MIB
LITTLE_WORK_PERIODS = 200


def plan_ahead(job: Job) -> Plans:
    """Plans each step whose table and inputs no earlier step will change. The job plans the others in their turn."""
    pipeline, request = job.pipeline, next(requests_of(job))
    for step in job.steps:
        table_storage_for(pipeline.table_ref(step).location)  # Refuses a store that cannot hold tables.
    plans: dict[str, Plan | RunReport] = {}
    changing: set[str] = set()
    for step in job.steps:
        reads = pipeline.tables[step].reads if step in pipeline.tables else ()
        if changing.isdisjoint(map(pipeline.path_of, (step, *reads, *pipeline.upstream_of(step)))):
            try:
                plans[step] = plan_step(pipeline, step, request)
            except NothingToDo as nothing:
                plans[step] = report = nothing.report(job.token, step, request.periods)
                if report.outcome == "unchanged":
                    continue
            except LayoutflowError as error:
                if step == job.steps[0] and len(job.periods) == 1 and not job.keep_going:
                    raise Failure.of(error, f"{step}: ").error from None
                break  # The job runs the steps and periods before this one, and then meets the error itself.
        changing.add(pipeline.path_of(step))
    return plans


def report_without_spark(job: Job, plans: Plans) -> RunReport | None:
    """Returns the report of a one-step job that has nothing to write and nothing to register."""
    (step,) = job.steps
    if not isinstance(report := plans.get(step), RunReport) or report.day != job.periods[-1]:
        return None
    registration = registration_of(job.pipeline, step)
    return None if registration and registration.unregistered_state() else report


def has_little_jvm_work(job: Job, plans: Plans) -> bool:
    """Estimates whether the JVM itself will handle only a little data. Unplanned steps read earlier steps' output."""
    tables = [table for step, table in job.pipeline.tables.items() if step in job.steps]
    if job.action and job.action.kind in ("adopt", "delete"):
        return False
    if not any(table.has_transform or table.layout.distribute or FORMATS[table.format].packages for table in tables):
        return True
    changes = [plan for plan in plans.values() if isinstance(plan, Change)]
    if job.relayout or job.forward:
        return False
    if not changes:
        return len(job.periods) == 1  # A first request without work says nothing of the later ones.
    total = sum(read.byte_count for change in changes for read in change.inputs.values())
    total += sum(file.bytes for change in changes if change.upserts for file in change.target.files)
    planned = changes[0].periods
    return total * len(job.periods) // len(planned) <= LITTLE_WORK_BYTES and len(job.periods) <= LITTLE_WORK_PERIODS
