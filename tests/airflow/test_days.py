from datetime import date, datetime, time, timedelta
from types import SimpleNamespace

import pendulum
import pytest
from airflow.timetables.base import TimeRestriction

from layoutflow.errors import PipelineError
from layoutflow.model.periods import Day
from layoutflow_airflow import build_dag
from layoutflow_airflow.run_day import run_day
from layoutflow_airflow.timetable import DailyTimetable
from layoutflow_airflow.trigger_form import run_request

at = datetime.fromisoformat
ZONES = ["UTC", "America/Los_Angeles", "Pacific/Auckland"]


def events(*days):
    return [SimpleNamespace(extra={"day": day} if day else {}) for day in days]


@pytest.mark.parametrize(
    ("run", "timezone", "day"),
    [
        pytest.param({}, "UTC", 19, id="no logical date"),
        pytest.param({}, "Pacific/Auckland", 20, id="the day is already over in the east"),
        pytest.param({"run_after": at("2026-12-20T03:00Z")}, "America/Los_Angeles", 18, id="and not yet in the west"),
        pytest.param({"logical_date": at("2026-12-20T11:59Z")}, "UTC", 19, id="the form fills in today"),
        pytest.param({"logical_date": at("2026-12-25T09:00Z")}, "UTC", 24, id="a run that waits for its date"),
        pytest.param(
            {"logical_date": at("2026-12-15T00:00Z"), "data_interval_start": at("2026-12-13T00:00Z")},
            "America/Los_Angeles",
            15,
            id="a plain date, whatever interval Airflow infers",
        ),
        pytest.param({"logical_date": at("2026-12-15T00:00+13:00")}, "Pacific/Auckland", 15, id="local midnight"),
        pytest.param({"conf": {"date": "2026-12-03"}, "logical_date": at("2026-12-15T00:00Z")}, "UTC", 3, id="param"),
        pytest.param({"conf": {"date": None}}, "UTC", 19, id="an empty form field"),
        pytest.param({"consumed_asset_events": events("2026-12-02", "2026-12-05", None)}, "UTC", 5, id="assets"),
        pytest.param({"consumed_asset_events": events(None)}, "UTC", 19, id="an asset event made by hand"),
    ],
)
def test_the_day_of_a_run(make_run, run, timezone, day):
    assert run_day(make_run(**run), timezone) == date(2026, 12, day)


@pytest.mark.parametrize(
    ("conf", "message"), [({"dat": "2026-12-01"}, "Did you mean 'date'"), ({"date": "12/01/2026"}, "is not a day")]
)
def test_a_wrong_param_is_refused(make_pipeline, make_run, conf, message):
    pipeline = make_pipeline()
    with pytest.raises(PipelineError, match=message):
        run_request({"dag": build_dag(pipeline), "dag_run": make_run(conf=conf)}, pipeline)


def scheduled(timetable, earliest, latest):
    restriction = TimeRestriction(earliest, latest, catchup=True)
    interval = None
    while info := timetable.next_dagrun_info(last_automated_data_interval=interval, restriction=restriction):
        interval = info.data_interval
        yield info


@pytest.mark.parametrize("timezone", ZONES)
@pytest.mark.parametrize("dates_are_local", [False, True])
def test_a_backfill_covers_both_of_its_dates(make_run, timezone, dates_are_local):
    first, last = (pendulum.datetime(2026, 3, day, tz=timezone if dates_are_local else "UTC") for day in (7, 9))
    infos = scheduled(DailyTimetable(timezone, time(3, 30)), first, last)
    runs = [make_run(run_type="backfill", data_interval_start=info.data_interval.start) for info in infos]
    assert [run_day(run, timezone).day for run in runs] == [7, 8, 9]


@pytest.mark.parametrize(("month", "day", "hours"), [(3, 8, 23), (11, 1, 25)])
def test_a_run_covers_its_whole_day_and_starts_on_the_next(month, day, hours):
    timetable = DailyTimetable.deserialize(DailyTimetable("America/Los_Angeles", time(6)).serialize())
    (info,) = scheduled(timetable, *[pendulum.datetime(2026, month, day)] * 2)
    assert (info.data_interval.end - info.data_interval.start).total_seconds() == hours * 3600
    assert info.run_after == pendulum.datetime(2026, month, day + 1, 6, tz="America/Los_Angeles")


@pytest.mark.parametrize("timezone", ZONES)
@pytest.mark.parametrize("catchup", [False, True])
def test_the_first_scheduled_run(make_pipeline, timezone, catchup):
    first = date.today() - timedelta(days=30)
    dag = build_dag(make_pipeline(schedule="daily", start_date=first, timezone=timezone, airflow={"catchup": catchup}))
    restriction = TimeRestriction(dag.start_date, None, dag.catchup)
    info = dag.timetable.next_dagrun_info(last_automated_data_interval=None, restriction=restriction)
    assert info.logical_date.in_timezone(timezone).date() == (first if catchup else Day(timezone).last_finished())
    assert dag.start_date <= min(info.logical_date, pendulum.parse(str(first)))
