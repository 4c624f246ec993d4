"""Cuts a job's periods into the runs that each step takes in one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from layoutflow.errors import LayoutflowError, PipelineError
from layoutflow.model.expressions import TIME_PARAMETERS
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.rules import declared_shapes, writers_of
from layoutflow.model.slice_rules import Slicing
from layoutflow.plan.deliveries import deliveries_of
from layoutflow.plan.request import Request
from layoutflow.plan.user_code import parameters_of
from layoutflow.sizes import GIB
from layoutflow.stores.registry import storage_for
from layoutflow.submit.job import Job

# Large enough that a backfill rewrites a partition's last file only a few times; small enough to bound the room
# that staging needs, and the work that a crash undoes.
MOST_PERIODS, MOST_BYTES = 1000, 4 * GIB


def requests_of(job: Job) -> Iterator[Request]:
    periods = job.periods
    request = Request(periods, dry_run=job.dry_run, force=job.force, action=job.action)
    if job.rebuild and (job.relayout or job.forward):
        raise PipelineError(
            "rebuild makes everything anew, so it goes with neither relayout nor forward. Choose one.",
            code="bad_argument",
        )
    if job.action:
        yield request
        return
    if job.rebuild or job.relayout or job.forward:
        # These work on all that a table holds, and only a run for one period may lack that one's delivery.
        yield replace(request, periods=periods[:1], rebuild=job.rebuild, relayout=job.relayout, forward=job.forward)
        request = replace(request, force=job.force and not job.relayout)
        periods = () if job.dry_run and not job.rebuild else periods[1:]
    most = 1 if periods[1:] and _needs_each_periods_state(job) else MOST_PERIODS
    while periods:
        count = _count_that_fits(job, periods[:most]) if periods[1:most] else 1
        yield replace(request, periods=periods[:count])
        periods = periods[count:]


def _needs_each_periods_state(job: Job) -> bool:
    """Whether a batch keeps something of a table that each period changes, as in a join to a daily snapshot."""
    pipeline = job.pipeline
    shapes = declared_shapes(pipeline.sources, pipeline.tables, pipeline.batch_period)
    changing = {name for name, source in pipeline.sources.items() if source.is_dated}
    for step in job.steps:
        if not (table := pipeline.tables.get(step)):
            continue
        is_timed = not parameters_of(pipeline, table).isdisjoint(TIME_PARAMETERS)
        if is_timed or changing.intersection(table.reads):
            changing |= {step, table.into or step, *writers_of(step, pipeline.tables)}
            slicing = Slicing(table, shapes, pipeline.batch_period)
            whole = {name for name in table.reads if name in shapes and slicing.slice_of(name) == "all"}
            if table.takes_batches and (whole & changing or table.main_input in whole):
                return True
    return False


def _count_that_fits(job: Job, periods: Sequence[date]) -> int:
    pipeline = job.pipeline
    reads = {name for step in job.steps if step in pipeline.tables for name in pipeline.tables[step].reads}
    dated = [name for name, source in pipeline.sources.items() if source.is_dated and name in reads]
    if not dated:
        return len(periods)
    sizes: dict[str, int] = {}
    listed = storage_for(pipeline.path_of(dated[0])).prefetch(lambda start: _sizes(pipeline, dated, start), periods, 16)
    for count, found in enumerate(listed):
        sizes |= found
        if count and sum(sizes.values()) > MOST_BYTES:
            return count
    return len(periods)


def _sizes(pipeline: Pipeline, names: Sequence[str], start: date) -> dict[str, int]:
    """By pattern, since several periods can share a delivery."""
    try:
        found = [delivery for name in names for delivery in deliveries_of(pipeline, name, start).values()]
    except LayoutflowError:
        return {}  # The step that reads it meets the error again, and reports it under its name.
    return {delivery.pattern: sum(file.size for file in delivery.files) for delivery in found}
