"""Days, in a pipeline's time zone."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo


def last_finished_day(timezone: str, now: datetime | None = None) -> date:
    return (now or datetime.now(UTC)).astimezone(ZoneInfo(timezone)).date() - timedelta(days=1)


def days_between(first: date, last: date) -> tuple[date, ...]:
    """Both ends included."""
    return tuple(first + timedelta(days=offset) for offset in range((last - first).days + 1))
