"""Runs by the hour, week and month, and runs over many periods. None needs a JVM."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from layoutflow.errors import DataError, MissingInputError, TableError
from layoutflow.submit import requests
from tests.safety.pipelines import HEADER, declare_chain, rows_everywhere

BERLIN = ZoneInfo("Europe/Berlin")
HOURLY = """
period: hour
timezone: Europe/Berlin
sources: {{raw: {{path: "in/{{date:%Y-%m-%d/%H}}/*.csv", format: csv, columns: {{id: int}}, {source}}}}}
tables:
  taken: {{input: raw, mode: append, format: {format}}}
"""


def hours_of(day):
    first, last = (datetime(2026, *day, tzinfo=BERLIN) + timedelta(days=count) for count in (0, 1))
    count = round(last.timestamp() - first.timestamp()) // 3600
    return [first.astimezone(UTC) + timedelta(hours=hour) for hour in range(count)]


@pytest.mark.parametrize(("day", "hours"), [((3, 29), 23), ((10, 25), 25)])
@pytest.mark.parametrize(("zone", "source"), [(BERLIN, ""), (UTC, "path_timezone: UTC")])
@pytest.mark.parametrize("table_format", ["parquet", "delta"])
def test_each_hour_of_a_short_or_long_day_is_taken_once(project, day, hours, zone, source, table_format):
    project.declare(HOURLY.format(source=source, format=table_format))
    for number, hour in enumerate(hours_of(day)):
        project.deliver(f"in/{hour.astimezone(zone):%Y-%m-%d/%H}/{number}.csv", [(number,)], "id")
        if number < 5:
            project.run(hour.isoformat())
    project.run(str(date(2026, *day)))
    project.deliver(f"in/{hours_of(day)[3].astimezone(zone):%Y-%m-%d/%H}/3.csv", [(-3,)], "id")
    project.run(hours_of(day)[3].isoformat())
    assert project.rows("taken", "id") == sorted((-3 if number == 3 else number,) for number in range(hours))
    assert project.rows("taken", "epoch(_batch)")[-1] == (hours_of(day)[-1].timestamp(),)
    assert project.run(str(date(2026, *day)))["taken"].outcome == "unchanged"


def test_files_in_an_hour_that_the_clocks_skip_stop_the_run(project):
    project.declare(HOURLY.format(source="", format="parquet"))
    for hour in (2, 3):
        project.deliver(f"in/2026-03-29/{hour:02}/a.csv", [(hour,)], "id")
    with pytest.raises(DataError, match="path_timezone: UTC"):
        project.run("2026-03-29T03")


def test_lookback_counts_hours(project):
    project.declare(HOURLY.format(source="lookback: 2", format="parquet"))
    for hour in range(4):
        project.deliver(f"in/2026-06-01/{hour:02}/a.csv", [(hour,)], "id")
    project.run("2026-06-01T03")
    assert project.rows("taken", "id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(("period", "first"), [("week", date(2026, 1, 5)), ("month", date(2026, 1, 1))])
def test_a_week_or_month_takes_the_files_of_all_its_days(project, period, first):
    declare_chain(project).declare(f"period: {period}\n" + project.file.read_text().split("\n", 2)[2])
    for day in (5, 11):
        project.deliver(f"in/2026-01-{day:02}.csv", [(day, "a")], HEADER)
        project.run("2026-01-07")
    assert project.rows("events", "id, _batch") == [(5, first), (11, first)]
    with pytest.raises(MissingInputError, match=r"2026-02-0\d.csv to .*2026-02-\d\d.csv"):
        project.run("2026-02-04")


def test_a_batch_of_several_deliveries_never_loses_one_that_has_expired(project):
    project.declare("""
        period: week
        sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: int}, lookback: 1}}
        tables: {t: {input: raw, mode: append}}
    """)
    deliver_days(project, [5, 6])
    project.run("2026-01-05")
    (project.folder / "in/2026-01-05.csv").unlink()
    deliver_days(project, [7, 12])
    for week in ("2026-01-05", "2026-01-12"):
        with pytest.raises(TableError, match="raw has lost some files, kept some and gained others"):
            project.run(week)
    (project.folder / "in/2026-01-07.csv").unlink()
    project.run("2026-01-12")
    with pytest.raises(TableError, match="A rebuild would lose them"):
        project.run("2026-01-12", rebuild=True)
    assert project.rows("t", "id") == [(5,), (6,), (12,)]


def deliver_days(project, days, bad=()):
    for day in days:
        project.deliver(f"in/2026-01-{day:02}.csv", [("bad" if day in bad else day, "a")], HEADER)


def commits(project, table):
    return len(list((project.warehouse / "_layoutflow" / table / "records").iterdir()))


def test_a_range_is_one_commit_for_each_table(project):
    deliver_days(declare_chain(project), range(1, 32))
    reports = project.run("2026-01-01", through="2026-01-31")
    assert len(rows_everywhere(project)) == 31
    assert [commits(project, table) for table in reports] == [1, 1, 1]
    assert (reports["copy"].first_day, reports["copy"].day) == (date(2026, 1, 1), date(2026, 1, 31))
    assert [event.finished_share for event in project.events if event.finished_share] == pytest.approx(
        [1 / 3, 2 / 3, 1]
    )


def test_a_large_range_is_cut_by_its_bytes(project, monkeypatch):
    deliver_days(declare_chain(project), range(10, 20))
    monkeypatch.setattr(requests, "MOST_BYTES", 4 * (project.folder / "in/2026-01-10.csv").stat().st_size)
    project.run("2026-01-10", through="2026-01-19")
    assert (len(rows_everywhere(project)), commits(project, "taken")) == (10, 3)


@pytest.mark.parametrize(
    ("days", "bad", "error"), [(range(1, 10), [6], DataError), ([1, 2, 3, 4, 5, 7], [], MissingInputError)]
)
def test_a_range_stops_at_its_first_bad_period_with_all_before_it_done(project, days, bad, error):
    deliver_days(declare_chain(project, source="lookback: 1"), days, bad)
    with pytest.raises(error, match="2026-01-06"):
        project.run("2026-01-01", through="2026-01-09")
    assert rows_everywhere(project, "id") == [(day,) for day in range(1, 6)]


def test_keep_going_leaves_out_just_the_bad_periods_and_lists_them(project):
    deliver_days(declare_chain(project, source="lookback: 2"), [1, 3, 4, 5, 6, 7, 9], bad=[4])
    with pytest.raises(DataError, match=r"(?s)3 of 9 day.*-02 \[missing_input.*-04 \[too_many_rejected.*-08 \[missing"):
        project.run("2026-01-01", through="2026-01-09", keep_going=True)
    assert rows_everywhere(project, "id") == [(1,), (3,), (5,), (6,), (7,), (9,)]


def test_a_table_of_the_latest_delivery_takes_the_last_that_a_range_has(project):
    project.declare("sources: {raw: {path: 'in/{date}.csv', format: csv}}\ntables: {t: {input: raw, mode: replace}}")
    deliver_days(project, [1, 2])
    with pytest.raises(MissingInputError, match="2026-01-03"):
        project.run("2026-01-01", through="2026-01-04")
    assert project.rows("t", "id") == [("2",)]


def test_a_table_without_batches_fails_as_a_whole_and_says_so(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: int, part: string}}}
        tables:
          log: {input: raw, mode: append, layout: {partition_by: part}}
          copy: {input: log, mode: replace_partitions, layout: {partition_by: part}, checks: {unique: id}}
          latest: {input: raw, mode: replace, checks: {unique: id}}
    """)
    for day, ids in enumerate([[1], [2], [3, 3], [4, 4]], 1):
        project.deliver(f"in/2026-01-0{day}.csv", [(key, "a") for key in ids], HEADER)
    with pytest.raises(
        DataError, match=r"2 of 4 day\(s\) failed. Not up to date, like the tables that read them: copy"
    ):
        project.run("2026-01-01", through="2026-01-04", keep_going=True)
    assert [len(project.rows("log")), project.rows("copy"), project.rows("latest", "id")] == [6, [], [(2,)]]


def test_a_column_that_vanishes_within_a_range_stops_it_there(project):
    project.declare(
        "sources: {raw: {path: '{date}.parquet', format: parquet}}\ntables: {t: {input: raw, mode: append}}"
    )
    for day, columns in enumerate([{"id": [1], "note": ["x"]}, {"id": [2], "remark": ["y"]}], 1):
        project.deliver(f"2026-01-0{day}.parquet", columns)
    with pytest.raises(TableError, match="'note' was string and is missing now"):
        project.run("2026-01-01", through="2026-01-02")
    assert project.rows("t", "id") == [(1,)]


@pytest.mark.parametrize("path", ["in/events_{date}_*.csv", "in/*/{date}/*.csv"])
def test_a_run_lists_only_its_own_deliveries(project, path, monkeypatch):
    from layoutflow.stores.disk import LocalStorage

    listed, walk = [], LocalStorage.walk
    monkeypatch.setattr(LocalStorage, "walk", lambda *args: (listed.append(file.path) or file for file in walk(*args)))
    declare_chain(project, path=path)
    for day in (1, 2):
        project.deliver(path.format(date=f"2026-01-0{day}").replace("*", "x"), [(day, "a")], HEADER)
    project.run("2026-01-02")
    assert rows_everywhere(project, "id") == [(2,)]
    assert {"2026-01-02" in file for file in listed if "/in/" in file} == {True}


@pytest.mark.parametrize("unfinished", ["_temporary/0/task/b.csv", "b.csv.part", "b.csv.partial", "b.csv._COPYING_"])
@pytest.mark.parametrize("source", ["", "optional: true"])
def test_a_delivery_that_is_being_written_is_not_taken_half(project, unfinished, source):
    declare_chain(project, path="in/{date}/*.csv", source=source)
    for name in ("a.csv", unfinished):
        project.deliver(f"in/2026-01-01/{name}", [(1, "a")], HEADER)
    with pytest.raises(MissingInputError, match="still being written"):
        project.run()
    assert rows_everywhere(project) == []
    project.deliver("in/2026-01-01/_SUCCESS", [], "")
    project.run()
    assert rows_everywhere(project) == [(1, "a")]


def test_an_optional_file_that_is_being_uploaded_is_not_taken_for_absent(project):
    declare_chain(project, source="optional: true").deliver("in/2026-01-01.csv.part", [(1, "a")], HEADER)
    with pytest.raises(MissingInputError, match="still being written"):
        project.run()


def test_an_earlier_delivery_that_is_being_written_waits_and_holds_up_nothing(project):
    declare_chain(project, path="in/{date}/*.csv", source="lookback: 1")
    for name in ("01/a.csv", "01/b.csv.part", "02/a.csv"):
        project.deliver(f"in/2026-01-{name}", [(int(name[:2]), "a")], HEADER)
    assert project.run("2026-01-02")["taken"].waiting == ("2026-01-01 (raw is still being written)",)
    assert rows_everywhere(project, "id") == [(2,)]
    assert [found.code for event in project.events if event.audit for found in event.audit.findings] == ["waiting"]
