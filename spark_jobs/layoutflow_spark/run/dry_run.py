"""Plans a run against a scratch folder, so that the warehouse stays as it is."""

from dataclasses import replace

from layoutflow.formats.registry import open_table
from layoutflow.model.format_features import PLAIN_FORMAT
from layoutflow.model.table_ref import PathRef, TableRef
from layoutflow.plan.change import Change
from layoutflow.plan.request import Request
from layoutflow.plan.step import plan_change
from layoutflow.submit.job import Job


class DryRun:
    """Forecasts each step as if its table were empty, so the figures cover only the rows that the run brings."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._moved: dict[TableRef, TableRef] = {}

    def plan(self, job: Job, step: str, request: Request) -> Change:
        pipeline = job.pipeline
        ref = pipeline.table_ref(step)
        own = {ref: PathRef(f"{self._scratch}/{ref.name}")}
        reads_scratch = any(pipeline.table_ref(name) in self._moved for name in pipeline.upstream_of(step))
        real_inputs = {real: moved for real, moved in self._moved.items() if real != ref}
        change = plan_change(pipeline, step, request, real_inputs | own if reads_scratch else real_inputs)
        self._moved |= own
        table = change.table.model_copy(update={"format": PLAIN_FORMAT})
        change = replace(change, forecast_of=None if reads_scratch else change.target)
        return replace(change, table=table, target=open_table(own[ref]), replaces_all=True, is_forecast=True)

    @staticmethod
    def is_read_later(job: Job, step: str) -> bool:
        return any(step in job.pipeline.upstream_of(other) for other in job.steps if other in job.pipeline.tables)
