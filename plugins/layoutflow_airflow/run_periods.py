"""Decides which periods a DAG run processes. That never depends on the clock, so all tasks and retries agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from layoutflow.errors import PipelineError
from layoutflow.model.periods import Day, Interval, Period, label, period_named, start_of
from layoutflow_airflow.typed_times import in_utc, is_boundary, is_plain_date, periods_at, periods_of_interval

if TYPE_CHECKING:
    from airflow.sdk.types import DagRunProtocol


def run_periods(dag_run: DagRunProtocol, period: Period, interval_is_inferred: bool = False) -> tuple[date, ...]:
    """Returns the starts of a run's periods, oldest first."""
    if asked := str((dag_run.conf or {}).get("date") or "").strip():
        return period.parse_argument("date", asked)
    interval = _data_interval(dag_run)
    if dag_run.logical_date and dag_run.run_type in ("scheduled", "backfill"):
        return _scheduled(period, dag_run.logical_date, interval)
    if audited := {start for event in dag_run.consumed_asset_events for start in _audited(period, event.extra)}:
        return tuple(sorted(audited))
    if interval and not interval_is_inferred:
        if interval.start >= interval.end:
            raise PipelineError(
                f"The data interval from {interval.start:%F %R} to {interval.end:%F %R} UTC is empty. "
                f"Its end is left out, so end it where the next {period.name} starts, or give date instead.",
                code="bad_argument",
            )
        return periods_of_interval(period, *interval)
    if dag_run.logical_date is None:
        return (period.last_finished(in_utc(dag_run.run_after)),)
    # The trigger form fills in the present as the logical date, and the present period is not over.
    finished = period.last_finished(in_utc(max(dag_run.run_after, dag_run.logical_date)))
    return tuple(start for start in periods_at(period, dag_run.logical_date) if start <= finished) or (finished,)


def run_day(dag_run: DagRunProtocol, timezone: str = "UTC") -> date:
    """The macro for any DAG: the first day of a run, or the latest day of the Asset events that it follows."""
    inferred = False
    if interval := _data_interval(dag_run):
        # Other timetables give a manual run their last finished interval. The hour allows for a change of clocks.
        replaced = interval.end + (interval.end - interval.start) + timedelta(hours=1)
        inferred = any(at and interval.end <= at < replaced for at in (dag_run.logical_date, dag_run.run_after))
    return run_periods(dag_run, Day(timezone), inferred)[-1 if dag_run.consumed_asset_events else 0]


def event_extra(period: Period, starts: Sequence[date]) -> dict[str, Any]:
    """What an Asset event says of its periods."""
    return {"period": period.name, "periods": [start.isoformat() for start in starts], "day": label(starts[-1])}


def periods_text(starts: Sequence[date]) -> str:
    first, last = label(starts[0]), label(starts[-1])
    return f"{len(starts):,} periods from {first} to {last}" if starts[1:] else first


def _data_interval(dag_run: DagRunProtocol) -> Interval | None:
    """None also for the single moment that Airflow fills in where neither a person nor the schedule set one."""
    start, end = dag_run.data_interval_start, dag_run.data_interval_end
    if not (start and end) or (start == end and start in (dag_run.logical_date, dag_run.run_after)):
        return None
    return Interval(in_utc(start), in_utc(end))


def _scheduled(period: Period, logical_date: datetime, interval: Interval | None) -> tuple[date, ...]:
    if interval and is_boundary(period, interval.end):
        return period.overlapping(interval)
    # The run was not planned for these periods, so only its logical date counts.
    if interval and not is_plain_date(interval.end):
        return period.named_by(in_utc(logical_date))
    return periods_at(period, logical_date)


def _audited(period: Period, extra: Mapping[str, Any]) -> Iterator[date]:
    """The periods that share time with an event's. Its dates are taken for the same dates in this time zone."""
    try:
        theirs = period_named(extra.get("period", Day.name), period.timezone)
        for start in extra.get("periods") or filter(None, [extra.get("day")]):
            yield from period.overlapping(theirs.interval(start_of(start)))
    except KeyError, TypeError, ValueError:
        raise PipelineError(
            f'The Asset event with the extra {dict(extra)} names no period. Write it like {{"day": "{Day.example}"}}.',
            code="bad_argument",
        ) from None
