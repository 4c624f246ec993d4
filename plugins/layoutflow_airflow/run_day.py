"""Decides which day a DAG run processes."""

from __future__ import annotations

from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING

from layoutflow.model.periods import Day, Period, start_of

if TYPE_CHECKING:
    from airflow.sdk.types import DagRunProtocol


def day_of(moment: datetime, timezone: str) -> date:
    """Returns the period that a logical date stands for.

    Airflow turns a plain date into midnight UTC. That stands for the date, also where it is still the evening before.
    """
    in_utc = moment.astimezone(UTC)
    return Day("UTC" if in_utc.time() == time() else timezone).containing(moment)


def run_day(dag_run: DagRunProtocol, timezone: str = "UTC", period: Period | None = None) -> date:
    """Returns the period that a run processes. It never depends on the clock, so all tasks and retries agree."""
    period = period or Day(timezone)
    if asked := (dag_run.conf or {}).get("date"):
        return period.parse_argument("date", str(asked))[-1]
    if dag_run.run_type in ("scheduled", "backfill") and dag_run.data_interval_start:
        return day_of(dag_run.data_interval_start, timezone)
    if audited_days := [event.extra["day"] for event in dag_run.consumed_asset_events if "day" in event.extra]:
        return start_of(max(map(str, audited_days)))
    if dag_run.logical_date is None:
        return period.last_finished(dag_run.run_after)
    # The trigger form fills in the present as the logical date, and today is not over.
    finished = period.last_finished(max(dag_run.run_after, dag_run.logical_date))
    return min(day_of(dag_run.logical_date, timezone), finished)
