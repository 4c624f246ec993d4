"""The moments at which a schedule fires."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Protocol
from zoneinfo import ZoneInfo

from layoutflow.model.periods import SCHEDULE_PERIODS, Period, period_named


class Ticks(Protocol):
    def after(self, moment: datetime) -> datetime:
        """The first tick that is later than `moment`, in UTC."""

    def until(self, moment: datetime) -> datetime:
        """The last tick that is not later than `moment`, in UTC."""


@dataclass(frozen=True)
class _PeriodTicks:
    period: Period

    def after(self, moment: datetime) -> datetime:
        return self.period.interval(self.period.containing(moment)).end

    def until(self, moment: datetime) -> datetime:
        return self.period.moment(self.period.containing(moment))


@dataclass(frozen=True)
class _CronTicks:
    text: str
    zone: ZoneInfo

    def after(self, moment: datetime) -> datetime:
        return self._nearest(moment.replace(second=0, microsecond=0), backwards=False)

    def until(self, moment: datetime) -> datetime:
        return self._nearest(moment.replace(second=0, microsecond=0) + timedelta(minutes=1), backwards=True)

    def _nearest(self, moment: datetime, backwards: bool) -> datetime:
        # Imported here, because every Airflow process loads this module.
        from croniter import croniter

        cron = croniter(self.text, moment.astimezone(self.zone))
        return datetime.fromtimestamp(cron.get_prev(float) if backwards else cron.get_next(float), UTC)


def ticks_of(schedule: str, timezone: str) -> Ticks:
    if schedule in SCHEDULE_PERIODS:
        return _PeriodTicks(period_named(SCHEDULE_PERIODS[schedule], timezone))
    return _CronTicks(schedule, ZoneInfo(timezone))
