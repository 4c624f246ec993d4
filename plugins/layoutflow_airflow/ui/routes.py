"""Serves the page from the audit results in Airflow's database. Nothing here opens a table."""

import re
from contextlib import suppress

from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from pydantic import ValidationError

from layoutflow.audit.report import render_page
from layoutflow.results import AuditResult
from layoutflow_airflow.private_airflow import xcom_history, xcom_reader_guard
from layoutflow_airflow.ui import RESULT_KEY

RUNS_SHOWN = 30

# Airflow does not guard a plugin's routes, and FastAPI's own documentation routes would escape this guard.
app = FastAPI(openapi_url=None, dependencies=[Depends(xcom_reader_guard())])


@app.get("/dags/{dag_id}")
def layout_page(dag_id: str, task_id: str | None = None, run_id: str | None = None) -> HTMLResponse:
    """Shows all of a DAG's tables as they are now, or one task's as of one run."""
    tables = _audit_history(dag_id, task_id, run_id)
    title = f"{dag_id}, as of {run_id}" if run_id else dag_id
    return HTMLResponse(render_page(title, tables), headers={"Cache-Control": "no-store"})


def _audit_history(dag_id: str, only_task: str | None, last_run: str | None) -> dict[str, list[AuditResult]]:
    tables: dict[str, list[AuditResult]] = {}
    for (task_id, map_index), values in xcom_history(dag_id, RESULT_KEY, RUNS_SHOWN, only_task, last_run).items():
        history: list[AuditResult] = []
        for value in values:
            # Any task may push under this key, and a custom XCom backend leaves only a reference.
            with suppress(ValidationError):
                history.insert(0, AuditResult.model_validate(value))
        if history:
            # A write task has a result only if its rows failed a check.
            name = re.sub(r"\.(audit|write)$", "", task_id) + (f" [{map_index}]" if map_index >= 0 else "")
            tables[name] = sorted([*tables.get(name, ()), *history], key=lambda result: result.audited_at)[-RUNS_SHOWN:]
    return tables
