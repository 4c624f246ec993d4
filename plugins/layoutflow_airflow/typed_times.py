"""Finds the periods that a person meant. Airflow hands on only moments in UTC, whatever was typed and where."""

from datetime import UTC, date, datetime, time, timedelta

from layoutflow.model.periods import Interval, Period

_DAY, _HOUR, _MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)
# A midnight does not tell UTC+13 from UTC-11. This choice is right from Hawaii to New Zealand.
_FARTHEST_EAST = timedelta(hours=13)


def in_utc(moment: datetime) -> datetime:
    """Also turns pendulum's moments, whose arithmetic differs, into the standard library's."""
    return datetime.fromisoformat(moment.isoformat()).astimezone(UTC)


def is_plain_date(moment: datetime) -> bool:
    """Airflow turns a date without a time into midnight UTC."""
    return in_utc(moment).time() == time()


def is_boundary(period: Period, moment: datetime) -> bool:
    return period.moment(period.containing(moment)) == moment


def periods_at(period: Period, moment: datetime) -> tuple[date, ...]:
    """The periods that a logical date stands for. A plain date means that date in every time zone."""
    moment = in_utc(moment)
    return period.named_by(moment.date() if is_plain_date(moment) else moment)


def periods_of_interval(period: Period, start: datetime, end: datetime) -> tuple[date, ...]:
    """The periods of a data interval that was set by hand. Its end is left out."""
    start, end = in_utc(start), _rounded_up(in_utc(end))
    return period.overlapping(_as_own_days(period, start, end) or Interval(start, end))


def span_of_backfill(period: Period, first: datetime, last: datetime) -> Interval:
    """The time from the start of a backfill's first period to the end of its last."""
    first, last = in_utc(first), in_utc(last)
    if (end := _rounded_up(last)) != last and (days := _as_own_days(period, first, end)):
        return days
    are_dates = is_plain_date(first) and is_plain_date(last)
    # Beside a time, midnight UTC is a time too, if a period starts at it.
    firsts, lasts = (
        period.named_by(moment) if is_boundary(period, moment) and not are_dates else periods_at(period, moment)
        for moment in (first, last)
    )
    return Interval(period.moment(firsts[0]), period.interval(lasts[-1]).end)


def _rounded_up(end: datetime) -> datetime:
    """Forms end a day at 23:59 or 23:59:59.999. In UTC, that is the last minute of some quarter of an hour."""
    return end.replace(second=0, microsecond=0) + _MINUTE if end.minute % 15 == 14 else end


def _as_own_days(period: Period, start: datetime, end: datetime) -> Interval | None:
    """Takes whole days of another time zone, such as the browser's, for the same dates in the pipeline's."""
    days = round((end - start) / _DAY)
    # Clocks may have changed in between.
    are_whole_days = days > 0 and abs(end - start - days * _DAY) in (timedelta(), _HOUR / 2, _HOUR)
    if not are_whole_days or (is_boundary(period, start) and is_boundary(period, end)):
        return None
    first = (start + _FARTHEST_EAST).date()
    return Interval(period.moment(first), period.moment(first + days * _DAY))
