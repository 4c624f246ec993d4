"""All uses of Airflow's internals, each with its reason. Check these first when Airflow is upgraded.

Each function imports what it needs, because one of them must run before Airflow is imported.
"""

from __future__ import annotations

import inspect
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

_own_output: list[io.TextIOWrapper] = []
"""Where Airflow's log goes, once it has been imported for a look-up and not by the program."""


@contextmanager
def keeping_airflow_quiet() -> Iterator[None]:
    """Keeps Airflow off the terminal and away from the program's logging, unless the program has imported it itself.

    Importing Airflow replaces the logging configuration and closes all handlers, and no public switch prevents that.
    """
    if "airflow" not in sys.modules:
        _own_output.append(open(os.devnull, "w"))  # noqa: SIM115  Airflow's handlers keep it.
    if not _own_output:
        yield
        return
    root, hook, logger_class = logging.getLogger(), sys.excepthook, logging.getLoggerClass()
    root_state = root.handlers, root.filters, root.level
    root.handlers, root.filters = [], []
    try:
        with (
            patch("logging.config._clearExistingHandlers"),
            redirect_stdout(_own_output[0]),
            redirect_stderr(_own_output[0]),
            warnings.catch_warnings(),
        ):
            yield
    finally:
        root.handlers, root.filters, level = root_state
        root.setLevel(level)
        sys.excepthook = hook
        logging.setLoggerClass(logger_class)
        logging.getLogger("airflow").propagate = False


def report_import_errors(files: Sequence[Path], errors: Mapping[Path, str]) -> bool:
    """Records `errors` in the DagBag that is running the caller, or returns False if there is none.

    A DAG file has no public way to report an import error of another file.
    """
    from airflow.dag_processing.dagbag import DagBag

    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), DagBag):
        frame = frame.f_back
    if frame is None:
        return False
    bag: DagBag = frame.f_locals["self"]
    for path, message in errors.items():
        bag.log.error("%s", message)
        bag.import_errors[bag._get_relative_fileloc(str(path))] = message
    # Airflow drops the old errors of the files that are listed here as parsed.
    bag.file_last_changed |= dict.fromkeys(map(str, files), "")
    return True


def template_macros() -> ModuleType:
    """Returns `macros` as a template sees it. Only a running task is given the module that holds plugins' macros."""
    from airflow.sdk.execution_time import macros
    from airflow.sdk.plugins_manager import integrate_macros_plugins

    integrate_macros_plugins()
    return macros


def xcom_history(
    dag_id: str, key: str, count: int, only_task: str | None, last_run: str | None
) -> dict[tuple[str, int], list[Any]]:
    """Returns the last `count` values under `key`, the newest first, by task and map index.

    A plugin's route has no public way to read XComs but the REST API of its own server, at a request for each value.
    """
    from airflow.models.taskinstance import TaskInstance
    from airflow.models.xcom import XComModel, build_xcom_read_query, xcom_entity
    from airflow.utils.session import create_session
    from sqlalchemy import select

    producers = select(TaskInstance.id).where(TaskInstance.dag_id == dag_id)
    if only_task:
        producers = producers.where(TaskInstance.task_id == only_task)
    values = build_xcom_read_query(producer_ids=producers, key=key)
    xcom = xcom_entity(values)
    pushes = values.with_only_columns(xcom.task_id, xcom.map_index, xcom.timestamp).order_by(xcom.timestamp)
    if last_run:
        pushes = pushes.where(xcom.run_id == last_run)
    history = {}
    with create_session(scoped=False) as session:
        latest = {(task_id, map_index): timestamp for task_id, map_index, timestamp in session.execute(pushes)}
        for (task_id, map_index), timestamp in latest.items():
            recent = values.where(xcom.task_id == task_id, xcom.map_index == map_index, xcom.timestamp <= timestamp)
            rows = session.scalars(recent.order_by(xcom.timestamp.desc()).limit(count))
            history[task_id, map_index] = [XComModel.deserialize_value_primitives(row) for row in rows]
    return history


def xcom_reader_guard() -> Any:
    """Returns the FastAPI dependency by which Airflow's own routes guard XComs. Plugins are offered no other."""
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.core_api.security import requires_access_dag

    return requires_access_dag("GET", DagAccessEntity.XCOM)
