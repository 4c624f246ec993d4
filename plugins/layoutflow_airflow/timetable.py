"""The daily schedule."""

from datetime import UTC, date, datetime, time
from typing import Any, Self
from zoneinfo import ZoneInfo

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable

from layoutflow.model.periods import Day
from layoutflow_airflow.run_day import day_of


class DailyTimetable(Timetable):
    """One run for each calendar day of a time zone, started at `at` on the day after.

    A cron schedule would shift the interval along with `at`, and a backfill between two plain dates would then lose
    its first or last day; so it would in any zone but UTC.
    """

    def __init__(self, timezone: str, at: time) -> None:
        self.timezone = timezone
        self.at = at
        self.description = f"Each day at {at:%H:%M} {timezone}, for the day before"

    @property
    def summary(self) -> str:
        return f"Daily at {self.at:%H:%M} {self.timezone}"

    def serialize(self) -> dict[str, Any]:
        return {"timezone": self.timezone, "at": self.at.isoformat()}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(data["timezone"], time.fromisoformat(data["at"]))

    def start_of(self, day: date) -> datetime:
        """Returns the earliest moment that stands for `day`, since Airflow runs no task before a DAG's start."""
        return min(self._moment(day), pendulum.datetime(day.year, day.month, day.day)).in_timezone(self.timezone)

    def infer_manual_data_interval(self, *, run_after: pendulum.DateTime) -> DataInterval:
        return self._interval(Day(self.timezone).last_finished(run_after))

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        if restriction.earliest is None:
            return None
        day = day_of(restriction.earliest, self.timezone)
        if last_automated_data_interval:
            day = max(day, Day().step(day_of(last_automated_data_interval.start, self.timezone), 1))
        if not restriction.catchup:
            day = max(day, Day(self.timezone).last_finished())
        if restriction.latest and day > day_of(restriction.latest, self.timezone):
            return None
        return DagRunInfo(run_after=self._moment(Day().step(day, 1), self.at), data_interval=self._interval(day))

    def _interval(self, day: date) -> DataInterval:
        return DataInterval(*map(pendulum.instance, Day(self.timezone).interval(day)))

    def _moment(self, day: date, at: time = time()) -> pendulum.DateTime:
        return pendulum.instance(datetime.combine(day, at, ZoneInfo(self.timezone)).astimezone(UTC))
