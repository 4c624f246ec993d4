"""Decides which day a DAG run processes."""

from __future__ import annotations

from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from layoutflow.errors import PipelineError
from layoutflow.model.periods import DAY

if TYPE_CHECKING:
    from airflow.sdk.types import DagRunProtocol


def day_of(moment: datetime, timezone: str) -> date:
    """Airflow turns a plain date into midnight UTC. That stands for the date, also where it is still the eve."""
    in_utc = moment.astimezone(UTC)
    return (in_utc if in_utc.time() == time() else moment.astimezone(ZoneInfo(timezone))).date()


def run_day(dag_run: DagRunProtocol, timezone: str = "UTC") -> date:
    """Depends on the run alone, never on the clock, so all tasks, retries and clears of a run agree."""
    if asked := (dag_run.conf or {}).get("date"):
        try:
            return date.fromisoformat(str(asked))
        except ValueError:
            raise PipelineError(
                f"date: {asked!r} is not a day. Write it like 2026-01-31.", code="bad_argument"
            ) from None
    if dag_run.run_type in ("scheduled", "backfill") and dag_run.data_interval_start:
        return day_of(dag_run.data_interval_start, timezone)
    if audited_days := [event.extra["day"] for event in dag_run.consumed_asset_events if "day" in event.extra]:
        return date.fromisoformat(max(map(str, audited_days)))
    if dag_run.logical_date is None:
        return DAY.last_finished(timezone, dag_run.run_after)
    # The trigger form fills in the present as the logical date, and today is not over.
    finished = DAY.last_finished(timezone, max(dag_run.run_after, dag_run.logical_date))
    return min(day_of(dag_run.logical_date, timezone), finished)
