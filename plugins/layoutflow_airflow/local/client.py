"""Drives an Airflow through its REST API."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import httpx

from layoutflow.errors import SetupError
from layoutflow.results import AuditResult

Run = dict[str, Any]
FINISHED = ("success", "failed")


def wait_for[Found](what: str, look: Callable[[], Found | None], seconds: float = 600) -> Found:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise SetupError(f"Waited {seconds:.0f} s for {what}.", code="airflow_failed")
        time.sleep(1)
    return found


class AirflowClient:
    def __init__(self, url: str, user: str, password: str, check_alive: Callable[[], None] = lambda: None) -> None:
        login = {"username": user, "password": password}
        token = httpx.post(f"{url}/auth/token", json=login, timeout=60, trust_env=False).raise_for_status().json()
        # No kept connections: the server may close an idle one just as it is used again.
        headers = {"Authorization": f"Bearer {token['access_token']}", "Connection": "close"}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)
        self._check_alive = check_alive

    def call(self, method: str, path: str, **body: Any) -> Any:
        self._check_alive()
        response = self.http.request(method, f"/api/v2/{path}", json=body or None)
        if response.is_error:
            raise SetupError(
                f"Airflow answered {response.status_code} to {method} {path}: {response.text}", code="airflow_failed"
            )
        return response.json()

    def unpause(self, dag_id: str) -> None:
        """Waits until the DAG has been parsed. A scheduled DAG then starts the run of its latest tick."""
        wait_for(f"the DAG {dag_id}", lambda: self.http.get(f"/api/v2/dags/{dag_id}").is_success, seconds=120)
        self.call("PATCH", f"dags/{dag_id}", is_paused=False)

    def trigger(self, dag_id: str, logical_date: str | None = None, **conf: Any) -> Run:
        self.unpause(dag_id)
        run: Run = self.call("POST", f"dags/{dag_id}/dagRuns", logical_date=logical_date, conf=conf)
        return run

    def runs(self, dag_id: str) -> list[Run]:
        return list(self.call("GET", f"dags/{dag_id}/dagRuns?order_by=id")["dag_runs"])

    def first_run(self, dag_id: str) -> Run:
        return wait_for(f"a run of {dag_id}", lambda: self.runs(dag_id))[0]

    def state(self, run: Run) -> str:
        return str(self.call("GET", _path(run))["state"])

    def task_states(self, run: Run) -> dict[str, str | None]:
        tasks = self.call("GET", f"{_path(run)}/taskInstances")["task_instances"]
        return {task["task_id"]: task["state"] for task in tasks}

    def finish(self, run: Run) -> dict[str, str | None]:
        """Waits until the run ends or a task is to be retried, and returns the state of each task."""
        wait_for(
            f"{run['dag_id']} to finish",
            lambda: self.state(run) in FINISHED or "up_for_retry" in self.task_states(run).values(),
        )
        return self.task_states(run)

    def task(self, run: Run, task_id: str, detail: str = "") -> Any:
        return self.call("GET", f"{_path(run)}/taskInstances/{task_id}{detail}")

    def audit_result(self, run: Run, task_id: str) -> AuditResult:
        return AuditResult.model_validate(self.task(run, task_id, "/xcomEntries/audit_result?stringify=false")["value"])

    def log(self, run: Run, task_id: str) -> list[dict[str, Any]]:
        """The records of the task's latest try."""
        task = self.task(run, task_id)
        # A task that waits for its retry has the next try's number already.
        latest = task["try_number"] - (task["state"] == "up_for_retry")
        return list(self.task(run, task_id, f"/logs/{latest}")["content"])

    def failure(self, run: Run, task_id: str) -> str:
        """The message of the exception that ended the task's latest try."""
        details = (record["error_detail"] for record in self.log(run, task_id) if record.get("error_detail"))
        return next((str(detail[0]["exc_value"]) for detail in details), "Its log holds no exception.")


def _path(run: Run) -> str:
    return f"dags/{run['dag_id']}/dagRuns/{quote(run['dag_run_id'])}"
