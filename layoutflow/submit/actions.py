"""The job of an adoption, a delete or a retraction."""

import uuid
from collections.abc import Sequence
from datetime import date
from typing import Literal

from layoutflow.errors import PipelineError
from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.request import Action
from layoutflow.submit.job import Job


def action_job(
    pipeline: Pipeline,
    kind: Literal["adopt", "delete", "retract"],
    table: str,
    periods: Sequence[date],
    *,
    where: str = "",
    force: bool = False,
    dry_run: bool = False,
) -> Job:
    """The tables downstream follow, but for an adoption: they may have to be adopted too."""
    step, *_ = pipeline.steps_named([table])
    if step not in pipeline.tables:
        raise PipelineError(f"{table} is a compaction. Name a table.", code="bad_argument")
    if kind == "delete" and not where.strip():
        raise PipelineError("--where is empty. Give a condition, such as user_id = 42.", code="bad_argument")
    return Job(
        pipeline=pipeline,
        steps=(step,) if kind == "adopt" else (step, *pipeline.downstream_of(step)),
        periods=tuple(periods),
        action=Action(kind=kind, table=step, where=where, id=uuid.uuid4().hex),
        force=force,
        dry_run=dry_run,
        audit=True,
    )
