from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pendulum
import pytest
from airflow.serialization.serialized_objects import DagSerialization
from airflow.timetables.base import DagRunInfo

from layoutflow.errors import PipelineError
from layoutflow.model.periods import label
from layoutflow_airflow import build_dag
from layoutflow_airflow.run_periods import run_periods

at = pendulum.parse
BERLIN, LOS_ANGELES = "Europe/Berlin", "America/Los_Angeles"
ZONES = ["UTC", BERLIN, LOS_ANGELES, "Pacific/Auckland", "Asia/Kolkata", "Pacific/Honolulu"]


@pytest.fixture
def set_clock(monkeypatch):
    return lambda moment: monkeypatch.setattr(pendulum, "now", lambda _: moment)


@pytest.fixture
def plan(make_pipeline, make_run, set_clock):
    """A pipeline's DAG as the scheduler loads it."""

    class Plan:
        def __init__(self, schedule, start_date="2026-01-01", **settings):
            self.pipeline = make_pipeline(schedule=schedule, start_date=start_date, **settings)
            self.stored = DagSerialization.to_dict(build_dag(self.pipeline))
            self.dag = DagSerialization.from_dict(self.stored)

        def runs(self, now, last=None):
            """The runs of a scheduler that is started at `now` and never stops."""
            now = at(now)
            while True:
                set_clock(now)
                last = self.dag.next_dagrun_info(last_automated_run_info=last)
                assert last.logical_date >= self.dag.start_date
                now = max(now, last.run_after)
                yield last

        def periods(self, info):
            start, end = info.data_interval
            run = make_run(run_type="scheduled", logical_date=start, data_interval_start=start, data_interval_end=end)
            return [label(start) for start in run_periods(run, self.pipeline.batch_period)]

        def first(self, count, now, last=None):
            """For each run: when it starts, its first period, and how many it takes."""
            zone = self.pipeline.timezone
            return [
                (f"{info.run_after.in_timezone(zone):%m-%d %H:%M}", self.periods(info)[0], len(self.periods(info)))
                for info in islice(self.runs(now, last), count)
            ]

        def backfill(self, first, last):
            return [self.periods(info) for info in self.dag.iter_dagrun_infos_between(first, last)]

    return Plan


def test_a_weekday_cron_loses_no_weekend(plan):
    assert plan("30 6 * * 1-5", timezone=BERLIN).first(3, "2026-03-27T12:00Z") == [
        ("03-27 06:30", "2026-03-26", 1),
        ("03-30 06:30", "2026-03-27", 3),
        ("03-31 06:30", "2026-03-30", 1),
    ]


def test_a_weekly_run_takes_seven_days_but_none_before_the_start(plan):
    weekly = plan("weekly", period="day", timezone=LOS_ANGELES, airflow={"catchup": True, "at": "06:00"})
    assert weekly.first(2, "2026-06-01") == [("01-05 06:00", "2026-01-01", 4), ("01-12 06:00", "2026-01-05", 7)]


def test_the_first_month_is_the_one_that_holds_the_start(plan):
    monthly = plan("monthly", "2026-01-15", timezone=BERLIN)
    assert monthly.first(2, "2025-12-01") == [("02-01 00:00", "2026-01-01", 1), ("03-01 00:00", "2026-02-01", 1)]


@pytest.mark.parametrize(
    ("timezone", "day", "hours"),
    [(LOS_ANGELES, "2026-03-08", 23), (LOS_ANGELES, "2026-11-01", 25), ("America/Santiago", "2026-09-06", 23)],
)
def test_a_day_has_all_its_hours_and_at_goes_by_the_clock(plan, timezone, day, hours):
    daily = plan("daily", period="hour", timezone=timezone, airflow={"at": "06:00"})
    runs = daily.first(2, f"{day}T12:00Z")
    assert [(start[-5:], count) for start, _, count in runs] == [("06:00", 24), ("06:00", hours)]


def test_hourly_runs_start_an_hour_apart_when_clocks_go_back(plan):
    assert plan("hourly", timezone=BERLIN, airflow={"at": "00:10"}).first(3, "2026-10-25T00:30Z") == [
        ("10-25 02:10", "2026-10-25T01+02:00", 1),
        ("10-25 02:10", "2026-10-25T02+02:00", 1),
        ("10-25 03:10", "2026-10-25T02+01:00", 1),
    ]


def test_a_tick_in_which_no_period_finished_looks_at_the_last_one_again(plan):
    twice_a_day = plan("0 6,18 * * *")
    assert twice_a_day.first(4, "2026-06-02T07:00Z") == [
        ("06-02 06:00", "2026-06-01", 1),
        ("06-02 18:00", "2026-06-01", 1),
        ("06-03 06:00", "2026-06-02", 1),
        ("06-03 18:00", "2026-06-02", 1),
    ]
    assert twice_a_day.backfill(at("2026-06-01"), at("2026-06-02")) == [["2026-06-01"], ["2026-06-02"]]
    catching_up = plan("0 6,18 * * *", airflow={"catchup": True}).first(2, "2026-06-02")
    assert catching_up == [("01-02 06:00", "2026-01-01", 1), ("01-03 06:00", "2026-01-02", 1)]


@pytest.mark.parametrize("period", ["hour", "day", "week", "month"])
@pytest.mark.parametrize("schedule", ["hourly", "daily", "monthly", "30 2 * * *", "*/30 * * * *", "0 0 * * 1-5"])
@pytest.mark.parametrize("now", ["2026-03-28T12:00Z", "2026-10-24T12:00Z"])
def test_runs_leave_no_gap_and_their_logical_dates_rise(plan, schedule, period, now):
    runs = list(islice(plan(schedule, period=period, timezone=BERLIN).runs(now), 40))
    for earlier, later in pairwise(runs):
        assert earlier.logical_date < later.logical_date
        assert earlier.run_after < later.run_after
        assert later.data_interval.end <= later.run_after
        assert earlier.data_interval.end in later.data_interval


def test_without_catchup_missed_ticks_are_left_out(plan):
    last = DagRunInfo.interval(at("2026-02-01"), at("2026-02-02"))
    assert plan("daily").first(1, "2026-06-02T07:00Z", last) == [("06-02 00:00", "2026-06-01", 1)]


@pytest.mark.parametrize(("end", "expected"), [("2026-06-03", ("2026-06-03", 5)), ("2026-06-01", ("2026-06-01", 7))])
def test_a_run_of_another_schedule_or_by_hand_does_not_block_the_logical_date(plan, end, expected):
    weekly, last = plan("weekly", period="day"), DagRunInfo.interval(at("2026-06-01"), at(end))
    assert weekly.first(1, "2026-06-03T12:00Z", last) == [("06-08 00:00", *expected)]
    assert next(weekly.runs("2026-06-03T12:00Z", last)).logical_date > last.logical_date


@pytest.mark.parametrize("timezone", ZONES)
def test_a_backfill_takes_the_dates_that_were_typed_anywhere(plan, timezone):
    daily = plan("daily", timezone=timezone, airflow={"at": "03:30"})
    typed = [(at("2026-03-07", tz=zone), at("2026-03-09", tz=zone)) for zone in ("UTC", timezone)]
    for browser in map(ZoneInfo, ZONES):
        first = datetime(2026, 3, 7, tzinfo=browser).astimezone(UTC)
        for end in (time(23, 59), time(23, 59, 59, 999_000)):
            typed.append((first, datetime.combine(date(2026, 3, 9), end, browser).astimezone(UTC)))
    for first, last in typed:
        assert daily.backfill(first, last) == [["2026-03-07"], ["2026-03-08"], ["2026-03-09"]], (first, last)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("2026-03-08", "2026-03-08", ("2026-03-08T00-08:00", 23)),
        ("2026-03-08T00:00Z", "2026-03-08T02:00Z", ("2026-03-07T16-08:00", 3)),
        ("2026-03-08T10:00Z", "2026-03-09T09:59Z", ("2026-03-08T03-07:00", 24)),
    ],
)
def test_an_hourly_backfill_takes_dates_or_times(plan, first, last, expected):
    runs = plan("hourly", timezone=LOS_ANGELES).backfill(at(first), at(last))
    assert (runs[0][0], len(runs)) == expected


def test_a_backfill_makes_whole_runs_also_before_the_start(plan):
    runs = plan("weekly", period="day").backfill(at("2025-12-31"), at("2026-01-06"))
    assert [(days[0], len(days)) for days in runs] == [("2025-12-29", 3), ("2026-01-01", 4), ("2026-01-05", 7)]


@pytest.mark.parametrize("timezone", ZONES)
def test_the_start_date_can_be_triggered_as_a_plain_date(plan, timezone):
    daily = plan("daily", timezone=timezone, airflow={"catchup": True})
    assert daily.first(1, "2026-06-01") == [("01-02 00:00", "2026-01-01", 1)]
    assert at("2026-01-01") - timedelta(days=1) < daily.dag.start_date <= at("2026-01-01")


def test_a_dag_that_the_first_release_stored_still_loads_and_runs(plan):
    daily = plan("daily", timezone=BERLIN)
    daily.stored["dag"]["timetable"] = {
        "__type": "layoutflow_airflow.timetable.DailyTimetable",
        "__var": {"timezone": BERLIN, "at": "06:00:00"},
    }
    daily.dag = DagSerialization.from_dict(daily.stored)
    assert daily.first(1, "2026-06-02T12:00Z") == [("06-02 06:00", "2026-06-01", 1)]


@pytest.mark.parametrize(("schedule", "message"), [("hourly", "an hour or more"), ("0 6 * * *", "already says when")])
def test_at_is_refused_where_it_means_nothing(plan, schedule, message):
    with pytest.raises(PipelineError, match=f"airflow.at: .*{message}"):
        plan(schedule, airflow={"at": "01:00"})
