"""Periods: the lengths of time that batches cover. A period is named by its start, a date or for hours a moment."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import ClassVar, Literal, NamedTuple
from zoneinfo import ZoneInfo

from layoutflow.errors import PipelineError

PeriodName = Literal["hour", "day", "week", "month"]
MAX_PERIODS = 100_000
"""The most that one run takes: eleven years of hours."""


class Interval(NamedTuple):
    """A span of time in UTC, without its end."""

    start: datetime
    end: datetime


def key_of(start: date) -> str:
    """The name of a period's batch. Keys sort in the order of time, and Arrow and Spark can cast them."""
    return str(start.astimezone(UTC) if isinstance(start, datetime) else start)


def start_of(key: str) -> date:
    """The start that a batch key, or any ISO date or time, names."""
    return date.fromisoformat(key) if len(key) <= len("2026-01-31") else datetime.fromisoformat(key)


def is_date_key(text: str | None) -> bool:
    """Whether `text` is a date, spelled like 2026-01-31."""
    try:
        return str(date.fromisoformat(f"{text}")) == text
    except ValueError:
        return False


def label(start: date) -> str:
    """A start as people read and type it, such as 2026-01-31 or 2026-01-31T13+01:00."""
    if not isinstance(start, datetime):
        return str(start)
    return start.isoformat(timespec="minutes" if start.minute else "hours").removesuffix("+00:00")


@dataclass(frozen=True)
class Period(ABC):
    """One length of period in one time zone. Everything that depends on that length is behind this class."""

    timezone: str = "UTC"
    fields: str = ""
    """For periods of uneven length: the strftime fields that stay the same throughout one."""

    name: ClassVar[str]
    column_type: ClassVar[str] = "date"
    """The Spark type of the `_batch` column."""
    example: ClassVar[str] = "2026-01-31"
    made_of: ClassVar[tuple[str, ...]] = ()
    """The shorter periods that fill this one exactly."""

    @abstractmethod
    def containing(self, moment: datetime) -> date:
        """The start of the period that `moment` falls in."""

    @abstractmethod
    def step(self, start: date, count: int) -> date:
        """The start of the period `count` periods later; earlier if it is negative."""

    def moment(self, start: date) -> datetime:
        """The first moment of a date in this time zone, or the moment itself, in UTC."""
        return (start if isinstance(start, datetime) else datetime.combine(start, time(), self.zone)).astimezone(UTC)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def interval(self, start: date) -> Interval:
        return Interval(self.moment(start), self.moment(self.step(start, 1)))

    def overlapping(self, interval: Interval) -> tuple[date, ...]:
        """The starts of the periods that share a moment with `interval`."""
        return self.between(self.containing(interval.start), self.containing(interval.end - timedelta.resolution))

    def between(self, first: date, last: date) -> tuple[date, ...]:
        """The starts from `first` to `last`, both included."""
        starts: list[date] = []
        while first <= last:
            if len(starts) == MAX_PERIODS:
                raise PipelineError(f"That is over {MAX_PERIODS:,} {self.name}s. Run fewer.", code="bad_argument")
            starts.append(first)
            first = self.step(first, 1)
        return tuple(starts)

    def count(self, first: date, last: date) -> int:
        """How many periods there are from `first` to `last`, both included."""
        count = 1
        while first < last:
            first, count = self.step(first, 1), count + 1
        return count

    def last_finished(self, now: datetime | None = None) -> date:
        return self.step(self.containing(now or datetime.now(UTC)), -1)

    def holds(self, inner: Period) -> bool:
        """Whether each of the `inner` periods lies within one of these."""
        return inner.name in self.made_of or inner == self or (inner.name == self.name and not inner.fields)

    def read_in(self, timezone: str) -> Period:
        """These periods as a pipeline of that zone takes them. A date is the same date in every zone."""
        return replace(self, timezone=timezone) if self.column_type == "date" else self

    def local(self, start: date) -> date:
        """A start of any period by this zone's clock."""
        return start.astimezone(self.zone) if isinstance(start, datetime) else start

    def named_by(self, when: date) -> tuple[date, ...]:
        """The periods that a date or a time stands for. A time without an offset is in this time zone."""
        if not isinstance(when, datetime):
            return self.overlapping(Day(self.timezone).interval(when))
        if when.tzinfo:
            return (self.containing(when),)
        # When clocks go back, a time comes twice. When they go forward, some never come.
        readings = [when.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1)]
        real = [moment for moment in readings if moment.astimezone(self.zone).replace(tzinfo=None) == when]
        if not real:
            raise PipelineError(f"The clocks of {self.timezone} skip {when:%Y-%m-%d %H:%M}.", code="bad_argument")
        return tuple(dict.fromkeys(map(self.containing, real)))

    def parse_argument(self, argument: str, text: str) -> tuple[date, ...]:
        """The periods that a user means by typing `text` as `argument`."""
        try:
            when = start_of(self._completed(text.strip()))
            if 1 < when.year < 9999 and (self.column_type == "timestamp" or not isinstance(when, datetime)):
                return self.named_by(when)
        except ValueError:
            pass
        article = "an" if self.name == "hour" else "a"
        raise PipelineError(
            f"{argument}: {text!r} is not {article} {self.name}. Write it like {self.example}.", code="bad_argument"
        )

    def _completed(self, text: str) -> str:
        return text

    def _local_date(self, moment: datetime) -> date:
        return moment.astimezone(self.zone).date()


class Hour(Period):
    """Starts carry their offset from UTC, which tells the two hours apart that have one name when clocks go back."""

    name, column_type, example = "hour", "timestamp", "2026-01-31T13"

    def containing(self, moment: datetime) -> date:
        # By one fixed offset, so that hours keep their length where clocks move by half an hour.
        shift = self.zone.utcoffset(datetime(2026, 1, 1)) or timedelta()
        start = (moment.astimezone(UTC) + shift).replace(minute=0, second=0, microsecond=0) - shift
        return start.astimezone(timezone(start.astimezone(self.zone).utcoffset() or timedelta()))

    def step(self, start: date, count: int) -> date:
        return self.containing(self.moment(start) + timedelta(hours=count))

    def count(self, first: date, last: date) -> int:
        return (self.moment(last) - self.moment(first)) // timedelta(hours=1) + 1


class Day(Period):
    name, made_of = "day", ("hour",)

    def containing(self, moment: datetime) -> date:
        return self._local_date(moment)

    def step(self, start: date, count: int) -> date:
        return start + timedelta(days=count)

    def count(self, first: date, last: date) -> int:
        return (last - first).days + 1


class Week(Period):
    """From Monday to Sunday."""

    name, made_of = "week", ("hour", "day")

    def containing(self, moment: datetime) -> date:
        day = self._local_date(moment)
        return day - timedelta(days=day.weekday())

    def step(self, start: date, count: int) -> date:
        return start + timedelta(weeks=count)


class Month(Period):
    name, made_of = "month", ("hour", "day")

    def containing(self, moment: datetime) -> date:
        return self._local_date(moment).replace(day=1)

    def step(self, start: date, count: int) -> date:
        year, month = divmod(start.year * 12 + start.month - 1 + count, 12)
        return date(year, month + 1, 1)

    def _completed(self, text: str) -> str:
        return f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text


class Year(Period):
    """No pipeline runs by the year, but a source may be delivered so."""

    name, made_of = "year", ("hour", "day", "month")

    def containing(self, moment: datetime) -> date:
        return date(self._local_date(moment).year, 1, 1)

    def step(self, start: date, count: int) -> date:
        return date(start.year + count, 1, 1)


class _AsNamed(Period):
    """Periods of uneven length, as some paths name them."""

    unit: ClassVar[type[Period]]

    def containing(self, moment: datetime) -> date:
        return self._farthest(self.unit(self.timezone).containing(moment), -1)

    def step(self, start: date, count: int) -> date:
        direction = 1 if count > 0 else -1
        for _ in range(abs(count)):
            start = self.unit(self.timezone).step(self._farthest(start, direction), direction)
        return self._farthest(start, -1)

    def _farthest(self, start: date, direction: int) -> date:
        unit = self.unit(self.timezone)
        start = unit.step(start, 0)  # A key is in UTC, and the fields are by the local clock.
        name = start.strftime(self.fields)
        while (beyond := unit.step(start, direction)).strftime(self.fields) == name:
            start = beyond
        return start


class _ClockHour(_AsNamed):
    """Hours by a clock that goes back once a year, when two of them share a path."""

    name, column_type, unit = Hour.name, Hour.column_type, Hour


class _WeekOfYear(_AsNamed):
    """Weeks as %U and %W count them, which a new year cuts in two."""

    name, made_of, unit = Week.name, Week.made_of, Day


_EVEN: dict[str, type[Period]] = {kind.name: kind for kind in (Hour, Day, Week, Month, Year)}
_UNEVEN: dict[str, type[Period]] = {kind.name: kind for kind in (_ClockHour, _WeekOfYear)}
SCHEDULE_PERIODS: dict[str, PeriodName] = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}


def period_named(name: str, timezone: str, fields: str = "") -> Period:
    return (_UNEVEN if fields else _EVEN)[name](timezone, fields)
