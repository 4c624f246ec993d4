from datetime import date, datetime
from types import SimpleNamespace

import pytest

from layoutflow.errors import PipelineError
from layoutflow.model.periods import Day, Hour, Month, Week, label
from layoutflow_airflow import build_dag
from layoutflow_airflow.run_periods import event_extra, run_day, run_periods
from layoutflow_airflow.trigger_form import run_request

at = datetime.fromisoformat
BERLIN, LOS_ANGELES = "Europe/Berlin", "America/Los_Angeles"
NOW = "2026-12-20T11:59Z"


def events(*extras):
    return {"consumed_asset_events": [SimpleNamespace(extra=extra) for extra in extras]}


def interval(start, end, logical_date=NOW):
    return {"logical_date": at(logical_date), "data_interval_start": at(start), "data_interval_end": at(end)}


def scheduled(start, end):
    return interval(start, end, start) | {"run_type": "scheduled"}


@pytest.mark.parametrize(
    ("run", "timezone", "day"),
    [
        pytest.param({}, "UTC", 19, id="no logical date"),
        pytest.param({}, "Pacific/Auckland", 20, id="the day is already over in the east"),
        pytest.param({"run_after": at("2026-12-20T03:00Z")}, LOS_ANGELES, 18, id="and not yet in the west"),
        pytest.param(interval(NOW, NOW), "UTC", 19, id="the form fills in today"),
        pytest.param({"logical_date": at("2026-12-25T09:00Z")}, "UTC", 24, id="a run that waits for its date"),
        pytest.param(
            interval("2026-12-13T08:00Z", "2026-12-14T08:00Z", "2026-12-15T00:00Z"),
            LOS_ANGELES,
            15,
            id="a plain date, whatever interval another timetable infers",
        ),
        pytest.param(interval("2026-12-03T00:00Z", "2026-12-04T00:00Z"), "UTC", 3, id="an interval set by hand"),
        pytest.param({"logical_date": at("2026-12-15T00:00+13:00")}, "Pacific/Auckland", 15, id="local midnight"),
        pytest.param({"conf": {"date": "2026-12-03"}, "logical_date": at("2026-12-15T00:00Z")}, "UTC", 3, id="param"),
        pytest.param({"conf": {"date": None}}, "UTC", 19, id="an empty form field"),
        pytest.param(events({"day": "2026-12-02"}, {"day": "2026-12-05"}, {}), "UTC", 5, id="assets"),
        pytest.param(events({}), "UTC", 19, id="an asset event made by hand"),
        pytest.param(scheduled("2026-12-03T00:00Z", "2026-12-03T00:00Z"), LOS_ANGELES, 3, id="a cron trigger"),
        pytest.param(scheduled("2026-12-03T12:00Z", "2026-12-04T12:00Z"), "UTC", 3, id="a cron interval"),
        pytest.param(scheduled("2026-12-03T00:00Z", "2026-12-03T01:00Z"), LOS_ANGELES, 2, id="an hour"),
    ],
)
def test_the_macro_gives_the_day_of_a_run(make_run, run, timezone, day):
    assert run_day(make_run(**run), timezone) == date(2026, 12, day)


@pytest.mark.parametrize(
    ("run", "period", "expected"),
    [
        ({"conf": {"date": "2026-06-01T13"}}, Hour(BERLIN), ("2026-06-01T13+02:00", 1)),
        ({"conf": {"date": "2026-03-29"}}, Hour(BERLIN), ("2026-03-29T00+01:00", 23)),
        ({"logical_date": at("2026-10-25T00:00Z")}, Hour(BERLIN), ("2026-10-25T00+02:00", 25)),
        (interval(NOW, NOW), Hour(), ("2026-12-20T11", 1)),
        ({}, Month(), ("2026-11-01", 1)),
        (interval("2026-12-20T12:00Z", "2026-12-20T12:00Z", "2026-12-15T00:00Z"), Day(), ("2026-12-15", 1)),
        (interval("2026-12-14T00:00Z", "2026-12-15T00:00Z", "2026-12-15T00:00Z"), Day(), ("2026-12-14", 1)),
        (interval("2026-03-07T00:00+01:00", "2026-03-10T00:00+01:00"), Day(), ("2026-03-07", 3)),
        (interval("2026-03-07T00:00-08:00", "2026-03-09T23:59-07:00"), Day(BERLIN), ("2026-03-07", 3)),
        (interval("2026-03-07T10:00Z", "2026-03-07T12:00Z"), Day(), ("2026-03-07", 1)),
        (interval("2026-03-07T10:00Z", "2026-03-08T10:00Z"), Hour(), ("2026-03-07T10", 24)),
        (events(event_extra(Week(), [date(2026, 6, 1)])), Day(LOS_ANGELES), ("2026-06-01", 7)),
        (events(event_extra(Day(), [date(2026, 5, 31), date(2026, 6, 1)])), Month(), ("2026-05-01", 2)),
        (events(event_extra(Hour(), [at("2026-06-01T23:00Z")])), Day(BERLIN), ("2026-06-02", 1)),
        (events({"day": "2026-10-25"}), Hour(BERLIN), ("2026-10-25T00+02:00", 25)),
        (events({"day": "2026-06-09"}, {"day": "2026-06-01"}, {"day": "2026-06-09"}), Day(), ("2026-06-01", 2)),
    ],
)
def test_the_first_period_of_a_run_and_their_number(make_run, run, period, expected):
    periods = run_periods(make_run(**run), period)
    assert (label(periods[0]), len(periods)) == expected


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"conf": {"dat": "2026-12-01"}}, "Did you mean 'date'"),
        ({"conf": {"date": "11/31/2026"}}, "'11/31/2026' is not a day"),
        ({"conf": {"date": "2026-11-31"}}, "'2026-11-31' is not a day"),
        (interval("2026-03-07T00:00Z", "2026-03-07T00:00Z"), "is empty"),
        (events({"day": "Monday"}), "names no period"),
    ],
)
def test_a_run_that_names_no_period_is_refused(make_pipeline, make_run, run, message):
    pipeline = make_pipeline()
    with pytest.raises(PipelineError, match=message):
        run_request({"dag": build_dag(pipeline), "dag_run": make_run(**run)}, pipeline)
