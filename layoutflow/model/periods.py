"""Periods: the lengths of time that batches cover. A period is named by its start, in the pipeline's time zone."""

import re
from abc import ABC, abstractmethod
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from layoutflow.errors import PipelineError

DATE_FIELD = re.compile(r"\{date(?::([^}]+))?\}")


class Period(ABC):
    """One length of period, such as the day. Everything that depends on that length is behind this class."""

    name: str
    column_type: str
    """The Spark type of the `_batch` column."""
    text_format: str
    """How a start is typed on the command line, and how a bare {date} is rendered."""

    @abstractmethod
    def parse(self, key: str) -> date:
        """The start that a batch key names. Raises ValueError for other text."""

    @abstractmethod
    def containing(self, moment: datetime, timezone: str) -> date:
        """The start of the period that `moment` falls in."""

    @abstractmethod
    def step(self, start: date, count: int) -> date:
        """The start of the period `count` periods later; earlier if it is negative."""

    @abstractmethod
    def interval(self, start: date, timezone: str) -> tuple[datetime, datetime]:
        """The first moment of the period and of the next one, in UTC."""

    def key(self, start: date) -> str:
        """The name of a period's batch. Keys sort in the order of time, and Arrow and Spark can cast them."""
        return str(start)

    def parse_argument(self, argument: str, text: str) -> date:
        """Like `parse`, for what a user typed as `argument`."""
        try:
            return self.parse(text)
        except ValueError:
            example = datetime(2026, 1, 31).strftime(self.text_format)
            raise PipelineError(
                f"{argument}: {text!r} is not a {self.name}. Write it like {example}.", code="bad_argument"
            ) from None

    def last_finished(self, timezone: str, now: datetime | None = None) -> date:
        return self.step(self.containing(now or datetime.now(UTC), timezone), -1)

    def between(self, first: date, last: date) -> tuple[date, ...]:
        """The starts from `first` to `last`, both included."""
        starts = []
        while first <= last:
            starts.append(first)
            first = self.step(first, 1)
        return tuple(starts)

    def render(self, path: str, start: date) -> str:
        """`path` with its {date} fields filled in."""
        return DATE_FIELD.sub(lambda field: start.strftime(field[1] or self.text_format), path)

    def delivery_start(self, path: str, start: date) -> date:
        """The first period that has the same path as this one: with {date:%Y-%m}, the month's first day."""
        rendered = self.render(path, start)
        for earlier in range(367):
            if self.render(path, self.step(start, -earlier - 1)) != rendered:
                return self.step(start, -earlier)
        return start


class Day(Period):
    name, column_type, text_format = "day", "date", "%Y-%m-%d"

    def parse(self, key: str) -> date:
        return date.fromisoformat(key)

    def containing(self, moment: datetime, timezone: str) -> date:
        return moment.astimezone(ZoneInfo(timezone)).date()

    def step(self, start: date, count: int) -> date:
        return start + timedelta(days=count)

    def interval(self, start: date, timezone: str) -> tuple[datetime, datetime]:
        first, last = (datetime.combine(day, time(), ZoneInfo(timezone)) for day in (start, self.step(start, 1)))
        return first.astimezone(UTC), last.astimezone(UTC)


DAY = Day()


def delivery_span(path: str) -> str:
    """How much time one delivery at a dated path covers: day, week, month or year."""
    later = {"day": date(2024, 1, 10), "week": date(2024, 1, 16), "month": date(2024, 2, 9)}
    first = DAY.render(path, date(2024, 1, 9))
    return next((span for span, day in later.items() if DAY.render(path, day) != first), "year")
