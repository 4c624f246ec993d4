"""Periods, and the paths that name them."""

from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from layoutflow.errors import PipelineError
from layoutflow.model.dated_paths import DatedPath
from layoutflow.model.periods import Day, Hour, Month, Week, key_of, label, start_of

ZONES = ["UTC", "Europe/Berlin", "America/Sao_Paulo", "Asia/Kolkata", "Australia/Lord_Howe"]
GOOD_FIELDS = {
    "hour": ["%Y-%m-%d/%H", "%Y%m%d%H%z", "%Y/%j/%-H"],
    "day": ["%Y-%m-%d", "%F", "%y%m%d", "%Y/%-m/%-d", "%d-%b-%Y", "%Y%j", "%G-W%V-%u"],
    "week": ["%G-W%V", "%Y-%W", "%Y/%U"],
    "month": ["%Y-%m", "%B %Y"],
    "year": ["%Y"],
}


@example(("hour", "%Y-%m-%d/%H"), "Europe/Berlin", datetime(2026, 10, 24, 22), 2)
@given(
    st.sampled_from([(name, fields) for name, all_fields in GOOD_FIELDS.items() for fields in all_fields]),
    st.sampled_from(ZONES[:4]),
    st.sampled_from([datetime(2026, 3, 28, 22), datetime(2026, 10, 24, 22), datetime(2024, 12, 23)]),
    st.integers(0, 300),
)
def test_a_paths_periods_leave_no_gap_and_each_has_a_path_of_its_own(kind, zone, around, hours):
    path = DatedPath(f"in/{{date:{kind[1]}}}/*.csv", zone)
    period, moment = (
        path.period,
        around.replace(tzinfo=UTC) + timedelta(hours=hours % 7 if kind[0] == "hour" else hours),
    )
    assert (path.problem(None), period.name) == (None, kind[0])
    starts = [period.step(period.containing(moment), count) for count in range(-3, 4)]
    intervals = list(map(period.interval, starts))
    assert intervals[3].start <= moment < intervals[3].end
    assert all(earlier.end == later.start for earlier, later in pairwise(intervals))
    assert len(set(map(path.render, starts))) == len(starts)
    assert [period.interval(start_of(key_of(start))) for start in starts] == intervals
    assert [start_of(key) for key in sorted(map(key_of, starts))] == starts


@pytest.mark.parametrize("zone", ZONES)
def test_every_hour_of_a_year_lasts_an_hour_and_can_be_typed(zone):
    hour = Hour(zone)
    starts = hour.between(hour.named_by(date(2026, 1, 1))[0], hour.named_by(date(2026, 12, 31))[-1])
    assert len(starts) == 365 * 24
    assert all(hour.parse_argument("--date", label(start)) == (start,) for start in starts[::7])


@pytest.mark.parametrize(
    ("period", "text", "first", "count"),
    [
        (Hour("Europe/Berlin"), "2026-03-29", "2026-03-29T00+01:00", 23),
        (Hour("Europe/Berlin"), "2026-10-25", "2026-10-25T00+02:00", 25),
        (Hour("Europe/Berlin"), "2026-10-25T02", "2026-10-25T02+02:00", 2),
        (Hour("Europe/Berlin"), "2026-10-25T01Z", "2026-10-25T02+01:00", 1),
        (Hour(), "2026-06-01 13:00", "2026-06-01T13", 1),
        (Week(), "2026-01-01", "2025-12-29", 1),
        (Week(), "2026-W02", "2026-01-05", 1),
        (Month(), "2026-02", "2026-02-01", 1),
        (Month(), "2026-02-17", "2026-02-01", 1),
    ],
)
def test_what_a_typed_date_means(period, text, first, count):
    starts = period.parse_argument("--date", text)
    assert (label(starts[0]), len(starts)) == (first, count)


@pytest.mark.parametrize(
    ("period", "text", "message"),
    [
        (Day(), "2026-06-01T13", "is not a day"),
        (Day(), "2026-11-31", "is not a day"),
        (Day(), "9999-12-31", "is not a day"),
        (Hour(), "13", "Write it like 2026-01-31T13"),
        (Hour("Europe/Berlin"), "2026-03-29T02", "skip 2026-03-29 02:00"),
    ],
)
def test_a_wrong_date_is_refused(period, text, message):
    with pytest.raises(PipelineError, match=message):
        period.parse_argument("--date", text)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("{date:%Y/%m/%d/%H}", "Say period: hour"),
        ("{date:%Y-%-m-%-d}*", "other periods' files"),
        ("*{date:%-d.%m.%Y}.csv", "other periods' files"),
        ("{date:%Y%-m%-d}", "other periods' files"),
        ("{date:%Y}/*{date:%m}*", "other periods' files"),
        ("{date:%Y-W%V}", "%G-W%V"),
        ("{date:yyyy-MM-dd}", "{date:%Y-%m-%d}"),
        ("{date:%m-%d}", "comes round again"),
        ("{date:%Y-%m}/{date:%a}", "comes round again"),
        ("{date:%G-%m-%d}", "comes round again"),
        ("{date:%Y%m%d%H%M}", "%M names no hour"),
    ],
)
def test_a_path_that_does_not_name_each_period_once_is_refused(path, message):
    assert message in DatedPath(path, "UTC").problem(Day())
