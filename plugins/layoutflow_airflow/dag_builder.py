"""Turns a pipeline into a DAG."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from airflow.sdk import DAG, TaskGroup

from layoutflow.errors import PipelineError
from layoutflow.model.pipeline import Pipeline
from layoutflow_airflow.audit_operator import StepAuditOperator, table_asset
from layoutflow_airflow.dag_text import dag_documentation, dag_summary, step_summary
from layoutflow_airflow.delivery_sensor import DeliverySensor
from layoutflow_airflow.expire_operator import LayoutExpireOperator
from layoutflow_airflow.timetable import PeriodTimetable
from layoutflow_airflow.trigger_form import form_params
from layoutflow_airflow.write_operator import LayoutWriteOperator


def build_dag(pipeline: Pipeline) -> DAG:
    """Makes a DAG with `<step>.write` and `<step>.audit` for each step, after the audits of what the step reads."""
    dag = _empty_dag(pipeline)
    sensors = {
        name: DeliverySensor(task_id=f"{name}.wait", pipeline=pipeline, source=name, wait=source.wait, dag=dag)
        for name, source in pipeline.sources.items()
        if source.wait
    }
    audits: dict[str, StepAuditOperator] = {}
    expiries: dict[str, LayoutExpireOperator] = {}
    for step in pipeline.steps:
        group = TaskGroup(step, tooltip=step_summary(pipeline, step), dag=dag)
        shared: dict[str, Any] = {"pipeline": pipeline, "step": step, "dag": dag, "task_group": group}
        write = LayoutWriteOperator(task_id="write", **shared)
        audits[step] = StepAuditOperator(task_id="audit", write_task_id=write.task_id, **shared)
        reads = pipeline.tables[step].reads if step in pipeline.tables else ()
        write.set_upstream([sensors[name] for name in reads if name in sensors])
        write.set_upstream([audits[name] for name in pipeline.upstream_of(step)])
        write.set_downstream(audits[step])
        if step in pipeline.tables and pipeline.tables[step].retain:
            # After a reader that was skipped, the plan tells whether that one still needs the old rows.
            expiries[step] = LayoutExpireOperator(task_id="expire", trigger_rule="none_failed", **shared)
    for step, expire in expiries.items():
        expire.set_upstream([audits[name] for name in (step, *pipeline.readers_of(step))])
    # Leaving the block registers the DAG with Airflow: last, so that one which failed halfway is not.
    with dag:
        return dag


def _empty_dag(pipeline: Pipeline) -> DAG:
    settings = pipeline.airflow
    default_args: dict[str, Any] = {
        "owner": settings.owner,
        "retries": settings.retries,
        "retry_delay": settings.retry_delay,
        "execution_timeout": settings.timeout,
    }
    if settings.pool:
        default_args["pool"] = settings.pool
    if settings.on_failure:
        default_args["on_failure_callback"] = _callback(pipeline, settings.on_failure)
    return DAG(
        pipeline.name,
        description=dag_summary(pipeline),
        doc_md=dag_documentation(pipeline),
        tags={"layoutflow", *settings.tags},
        catchup=settings.catchup and bool(pipeline.schedule),
        max_active_runs=settings.max_active_runs,
        default_args=default_args,
        params=form_params(pipeline),
        **_schedule(pipeline),
    )


def _schedule(pipeline: Pipeline) -> dict[str, Any]:
    if timetable := PeriodTimetable.of(pipeline):
        return {"schedule": timetable, "start_date": timetable.earliest_logical_date}
    return {"schedule": [table_asset(pipeline.table_ref(name)) for name in pipeline.after] or None}


def _callback(pipeline: Pipeline, name: str) -> Callable[..., Any]:
    if str(pipeline.folder) not in sys.path:
        sys.path.append(str(pipeline.folder))
    try:
        callback: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise PipelineError(
            f"airflow.on_failure: {name} cannot be loaded: {error}. Put its module beside the pipeline file.",
            code="bad_python_reference",
        ) from None
    return callback
