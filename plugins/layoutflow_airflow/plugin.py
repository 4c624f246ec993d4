"""Registered by the package's entry point. Every Airflow process loads this module, so it imports little."""

from typing import Any

from airflow.sdk.plugins_manager import AirflowPlugin

from layoutflow_airflow.run_periods import run_day
from layoutflow_airflow.timetable import DailyTimetable, PeriodTimetable
from layoutflow_airflow.ui import URL_PREFIX, page_url


class _LazyApp:
    """Only the API server needs FastAPI and the database models."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from layoutflow_airflow.ui.routes import app

        await app(scope, receive, send)


class LayoutflowPlugin(AirflowPlugin):
    name = "layoutflow"
    timetables = [PeriodTimetable, DailyTimetable]
    macros = [run_day]
    fastapi_apps = [{"name": "layoutflow", "app": _LazyApp(), "url_prefix": URL_PREFIX}]
    external_views = [{"name": "Layout", "destination": "dag", "url_route": "layout", "href": page_url("{DAG_ID}")}]
