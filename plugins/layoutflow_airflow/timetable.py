"""The timetable of every scheduled pipeline."""

from __future__ import annotations

from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any, Self

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable

from layoutflow.model.periods import SCHEDULE_PERIODS, Interval, period_named
from layoutflow_airflow.ticks import ticks_of
from layoutflow_airflow.typed_times import in_utc, periods_at, span_of_backfill

if TYPE_CHECKING:
    from layoutflow.model.pipeline import Pipeline

_INSTANT = timedelta.resolution


class PeriodTimetable(Timetable):
    """A run for each tick of a schedule. Its data interval holds the periods that finished since the tick before.

    Airflow's cron timetables run from tick to tick instead, so a start at 06:00 would shift the interval too.
    """

    def __init__(self, schedule: str, period: str, timezone: str, at: time, start_date: date) -> None:
        self.schedule = schedule
        self.period = period_named(period, timezone)
        self.at = at
        self.start_date = start_date
        self._ticks = ticks_of(schedule, timezone)
        self._start = self.period.moment(self.period.named_by(start_date)[0])
        self.description = f"{self.summary}, for each {period} that has finished"

    @classmethod
    def of(cls, pipeline: Pipeline) -> Self | None:
        if not (pipeline.schedule and pipeline.start_date):
            return None
        period = pipeline.batch_period
        return cls(pipeline.schedule, period.name, period.timezone, pipeline.airflow.at, pipeline.start_date)

    @property
    def summary(self) -> str:
        when = f"{self.schedule.title()} at {self.at:%H:%M}" if self.schedule in SCHEDULE_PERIODS else self.schedule
        return f"{when} {self.period.timezone}"

    def serialize(self) -> dict[str, Any]:
        return {
            "schedule": self.schedule,
            "period": self.period.name,
            "timezone": self.period.timezone,
            "at": self.at.isoformat(),
            "start_date": self.start_date.isoformat(),
        }

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        at, start_date = time.fromisoformat(data["at"]), date.fromisoformat(data["start_date"])
        return cls(data["schedule"], data["period"], data["timezone"], at, start_date)

    @property
    def earliest_logical_date(self) -> datetime:
        """The earliest moment that stands for the first period, since Airflow runs no task before a DAG's start."""
        as_plain_date = datetime.combine(self._start.astimezone(self.period.zone), time(), UTC)
        return pendulum.instance(min(self._start, as_plain_date)).in_timezone(self.period.timezone)

    def due(self, start: date) -> datetime:
        """When the run that takes this period starts."""
        return self._delayed(self._run_of(start)[0])

    def infer_manual_data_interval(self, *, run_after: pendulum.DateTime) -> DataInterval:
        # Any longer interval could not be told from one that was set by hand.
        return DataInterval.exact(run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        if restriction.earliest is None:
            return None
        last = last_automated_data_interval and Interval(*map(in_utc, last_automated_data_interval))
        latest_tick = self._ticks.until(in_utc(pendulum.now("UTC")))
        backfill = restriction.latest and span_of_backfill(self.period, restriction.earliest, restriction.latest)
        wanted = backfill.start if backfill else self.period.moment(periods_at(self.period, restriction.earliest)[0])
        if last:
            wanted = max(wanted, last.end)
        if not restriction.catchup:
            wanted = max(wanted, self.period.moment(self.period.last_finished(latest_tick)))
        if backfill and wanted >= backfill.end:
            return None
        tick, interval = self._run_of(self.period.containing(wanted))
        if last and not backfill and (look := self._second_look(last, latest_tick)) and look[0] < tick:
            tick, interval = look
        elif last:
            # The logical date must be new, also after a change of schedule or a manual run that has taken it.
            interval = Interval(max(interval.start, last.end, last.start + _INSTANT), interval.end)
        return DagRunInfo(pendulum.instance(self._delayed(tick)), DataInterval(*map(pendulum.instance, interval)))

    def _run_of(self, start: date) -> tuple[datetime, Interval]:
        """The tick that takes a period, and all that it takes."""
        last_moment = self.period.interval(start).end - _INSTANT
        before, tick = self._ticks.until(last_moment), self._ticks.after(last_moment)
        # No run reaches across the pipeline's start. Only a backfill asks for what lies before it.
        if last_moment < self._start:
            tick = min(tick, self._start)
        else:
            before = max(before, self._start)
        return tick, Interval(*(self.period.moment(self.period.containing(moment)) for moment in (before, tick)))

    def _second_look(self, last: Interval, latest_tick: datetime) -> tuple[datetime, Interval] | None:
        """The next tick in which no period has finished since the last run's. It takes that run's last period again.

        Logical dates must be unique and rise, so its interval starts a second later for each minute that has passed.
        """
        finished = self.period.interval(self.period.containing(last.end - _INSTANT))
        tick = max(latest_tick, self._ticks.after(self._ticks.after(finished.end - _INSTANT)))
        while self.period.interval(self.period.last_finished(tick)) == finished and last.end == finished.end:
            if (start := finished.start + (tick - finished.end) / 60) > last.start:
                return tick, Interval(start, finished.end)
            tick = self._ticks.after(tick)
        return None

    def _delayed(self, tick: datetime) -> datetime:
        if not self.at.hour:
            return tick + timedelta(minutes=self.at.minute, seconds=self.at.second)
        # By the clock, which may have changed since midnight.
        return datetime.combine(tick.astimezone(self.period.zone), self.at, self.period.zone).astimezone(UTC)


class DailyTimetable(PeriodTimetable):
    """The timetable of DAG versions that 0.1 stored. Airflow loads those to show, clear or finish their runs."""

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return super().deserialize({"schedule": "daily", "period": "day", "start_date": "1970-01-01"} | data)
