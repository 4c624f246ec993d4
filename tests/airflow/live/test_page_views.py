"""The hourly example, over a 23- and a 25-hour day, against DuckDB's one computation."""

from datetime import UTC, date, datetime

import pytest

pytestmark = [pytest.mark.servers, pytest.mark.jvm, pytest.mark.platform]


@pytest.fixture(scope="module")
def runs(client, succeed):
    client.unpause("page_views")
    spring = client.call(
        "POST",
        "dags/page_views/dagRuns",
        logical_date=datetime.now(UTC).isoformat(),
        data_interval_start="2026-03-26T00:00+01:00",
        data_interval_end="2026-04-02T00:00+02:00",
    )
    return succeed(spring), succeed(client.trigger("page_views", date="2026-10-25"))


@pytest.fixture(autouse=True)
def delivered(runs, sql):
    """The hours of the two runs, and the three before each that `lookback` adds."""
    sql("set timezone = 'Europe/Berlin'")
    sql("""
        create view delivered as
        select ts, user_id, page, ts::date as date from read_csv('$state/data/views/*/*.csv')
        where (ts >= '2026-03-25 21:00' and ts < '2026-04-02') or (ts >= '2026-10-24 21:00' and ts < '2026-10-26')
    """)


def test_each_hour_is_a_batch_of_its_day_in_berlin(client, runs, sql, assert_same):
    assert_same(
        "select epoch(ts), user_id, page, date, epoch(_batch) from stored('views')",
        "select epoch(ts), user_id, page, date, floor(epoch(ts) / 3600) * 3600 from delivered",
    )
    hours = dict(sql("select date, count(distinct _batch) from stored('views') group by date"))
    assert (hours[date(2026, 3, 28)], hours[date(2026, 3, 29)], hours[date(2026, 10, 25)]) == (24, 23, 25)
    extra = client.task(runs[1], "views.audit", "/xcomEntries/return_value?stringify=false")["value"]
    assert (extra["period"], extra["periods"][2:4]) == ("hour", [f"2026-10-25T02:00:00+0{n}:00" for n in (2, 1)])


def test_sessions_across_midnight_are_whole(sql, assert_same):
    assert_same(
        "select date, user_id, epoch(began), epoch(ended), views from stored('sessions')",
        """
        with firsts as (
            select distinct user_id, ts as began from delivered this where not exists (
                from delivered where user_id = this.user_id and epoch(this.ts) - epoch(ts) between 1 and 1800
            )
        )
        select began::date, user_id, epoch(began), epoch(max(ts)), count(*)
        from delivered d asof join (select user_id as id, began from firsts) on user_id = id and ts >= began
        group by user_id, began
        """,
    )
    assert sql("select user_id from stored('sessions') where ended::date > date") != []


def test_the_rolling_week(assert_same):
    assert_same(
        "select date, users from stored('weekly_users')",
        """
        select day, count(distinct user_id)
        from (select distinct date as day from delivered) join delivered on date between day - 6 and day group by day
        """,
    )


def test_the_monthly_rollup(assert_same):
    assert_same(
        "select month, page, views, users from stored('monthly_views')",
        "select date_trunc('month', date)::date, page, count(*), count(distinct user_id) from delivered group by all",
    )
