"""Serves the page from the audit results in Airflow's database. Nothing here opens a table."""

from contextlib import suppress

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel, build_xcom_read_query, xcom_entity
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from layoutflow.audit.report import render_page
from layoutflow.results import AuditResult
from layoutflow_airflow.ui import RESULT_KEY

RUNS_SHOWN = 30

# Airflow does not guard a plugin's routes, and FastAPI's own documentation routes would escape this guard.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.XCOM))])


@app.get("/dags/{dag_id}")
def layout_page(dag_id: str, task_id: str | None = None, run_id: str | None = None) -> HTMLResponse:
    """All of a DAG's tables as they are now, or one task's as of one run."""
    with create_session(scoped=False) as session:
        tables = _audit_history(session, dag_id, task_id, run_id)
    title = f"{dag_id}, as of {run_id}" if run_id else dag_id
    return HTMLResponse(render_page(title, tables), headers={"Cache-Control": "no-store"})


def _audit_history(
    session: Session, dag_id: str, only_task: str | None, last_run: str | None
) -> dict[str, list[AuditResult]]:
    producers = select(TaskInstance.id).where(TaskInstance.dag_id == dag_id)
    if only_task:
        producers = producers.where(TaskInstance.task_id == only_task)
    results = build_xcom_read_query(producer_ids=producers, key=RESULT_KEY)
    xcom = xcom_entity(results)
    audits = results.with_only_columns(xcom.task_id, xcom.map_index, xcom.timestamp).order_by(xcom.timestamp)
    if last_run:
        audits = audits.where(xcom.run_id == last_run)
    latest = {(task_id, map_index): timestamp for task_id, map_index, timestamp in session.execute(audits)}
    tables = {}
    for (task_id, map_index), timestamp in latest.items():
        recent = results.where(xcom.task_id == task_id, xcom.map_index == map_index, xcom.timestamp <= timestamp)
        history: list[AuditResult] = []
        for row in session.scalars(recent.order_by(xcom.timestamp.desc()).limit(RUNS_SHOWN)):
            # Any task may push under this key, and a custom XCom backend leaves only a reference.
            with suppress(ValidationError):
                history.insert(0, AuditResult.model_validate(XComModel.deserialize_value_primitives(row)))
        if history:
            tables[task_id.removesuffix(".audit") + (f" [{map_index}]" if map_index >= 0 else "")] = history
    return tables
