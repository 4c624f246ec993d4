"""Renders a DAG's templates as each kind of run would."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import MagicMock

import pendulum
from airflow.sdk import DAG, BaseOperator, Context
from airflow.sdk.definitions.param import ParamsDict

from layoutflow_airflow.private_airflow import template_macros

# Each kind of run, its run type, and whether it has a logical date.
RUN_KINDS = (
    ("a scheduled run", "scheduled", True),
    ("a backfill", "backfill", True),
    ("a run from the trigger form", "manual", True),
    ("a run from the CLI or REST API", "manual", False),
    ("a run after an Asset event", "asset_triggered", False),
)
_NEED_A_LOGICAL_DATE = ("logical_date", "ds", "ts", "data_interval", "prev_data_interval")


def template_problems(dag: DAG) -> Iterator[str]:
    """Finds templates that fail in some kind of run, as `ds` does in a run without a logical date."""
    environment = dag.get_template_env()
    for task in dag.tasks:
        if not isinstance(task, BaseOperator):
            continue
        for field in task.template_fields:
            for kind, run_type, dated in RUN_KINDS:
                try:
                    task.render_template(getattr(task, field), _context(task, run_type, dated), environment)
                except Exception as error:  # A template can call anything.
                    yield f"{dag.dag_id}: {field} of {task.task_id} does not render in {kind}: {error}."
                    break


def _context(task: BaseOperator, run_type: str, dated: bool) -> Context:
    start = pendulum.datetime(2026, 1, 1)
    dates = {"logical_date": start, "data_interval_start": start, "data_interval_end": start.add(days=1)}
    dag_run = SimpleNamespace(
        dag_id=task.dag_id,
        run_id="check",
        run_type=run_type,
        run_after=start.add(days=1),
        start_date=start.add(days=1),
        conf={},
        consumed_asset_events=[],
        **(dates if dated else dict.fromkeys(dates)),
    )
    # XComs, Variables and Connections exist only in a real run.
    context: dict[str, Any] = dict.fromkeys(Context.__annotations__, MagicMock())
    context |= {
        "dag": task.dag,
        "task": task,
        "dag_run": dag_run,
        "run_id": dag_run.run_id,
        "macros": template_macros(),
    }
    context |= {"params": ParamsDict(task.params).dump(), "ds": "2026-01-01", "ts": start.isoformat(), **dates}
    if not dated:
        context = {key: value for key, value in context.items() if not key.startswith(_NEED_A_LOGICAL_DATE)}
    return cast(Context, context)
