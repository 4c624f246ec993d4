"""`layoutflow status`, and the periods in an audit's result."""

import json
import shutil
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from layoutflow import audit_table
from layoutflow.audit.report import render_page
from layoutflow.cli.commands import app
from layoutflow.errors import TableError
from layoutflow.plan.request import Action
from layoutflow.status import waits as waits_module
from layoutflow.status.inspection import status_of
from layoutflow.status.stored_step import StoredStep
from layoutflow.stores.disk import LocalStorage
from tests.safety.interference import WRITES, Interference, Killed, interfering
from tests.safety.pipelines import HEADER, declare_chain, take_in

NOW = datetime(2026, 1, 25, 12, tzinfo=UTC)
BY_DAY = """
schedule: daily
start_date: 2026-01-01
sources:
  raw: {path: "in/{date}.csv", format: csv, columns: {id: int, day: date}}
tables:
  events: {input: raw, mode: append, layout: {partition_by: [day]}}
  days: {input: events, mode: replace_partitions, layout: {partition_by: [day]}}
"""


def status(project, *names, now=NOW):
    """Each table's status. No call may so much as try a write."""
    with interfering(project.warehouse, Interference()) as seen:
        found = status_of(project.pipeline, names, now)
    assert [operation for operation in seen.operations if operation[0] in WRITES] == []
    return {table.step: table for table in found.tables}


def spans(coverage):
    return [(span.kind, span.first, span.last, span.count) for span in coverage.spans]


def waits(table):
    return [(wait.kind, *wait.inputs, *wait.periods) for wait in table.waits]


def january(project, *days, run=True):
    for day in days:
        project.deliver(f"in/2026-01-{day:02}.csv", [(day, f"2026-01-{day:02}")], "id,day")
        if run:
            project.run(f"2026-01-{day:02}")


@pytest.mark.parametrize("table_format", ["parquet", "delta"])
def test_a_missing_day_shows_in_the_status_and_on_the_page(project, table_format):
    started = datetime.now(UTC) - timedelta(seconds=2)
    january(project.declare(f"{BY_DAY}  batches: {{input: raw, mode: append, format: {table_format}}}"), 18, 19, 21)
    expected = [
        ("held", "2026-01-18", "2026-01-19", 2),
        ("missing", "2026-01-20", "2026-01-20", 1),
        ("held", "2026-01-21", "2026-01-21", 1),
    ]
    events, days = map(status(project).get, ("batches", "days"))
    assert spans(events.periods) == [*expected, ("awaited", "2026-01-22", "2026-01-24", 3)]
    assert (spans(days.periods), days.periods.column) == (expected, "day")
    assert events.columns == {"id": "int", "day": "date", "_batch": "date"}
    assert (events.newest_run, events.waits, days.waits) == ("2026-01-21", (), ())
    assert [events.last_commit.version] == [
        e.report.version for e in project.events if e.report and e.report.step == "batches"
    ]
    assert started < events.last_commit.at <= datetime.now(UTC)

    result = next(event.audit for event in project.events if event.audit)
    assert spans(result.periods) == spans(audit_table(project.warehouse / "batches").periods) == expected
    page = render_page("test", {"events": [result]})
    assert "1 day missing" in page and "<b>Missing:</b> 2026-01-20 (1 day)" in page

    january(project, 20)
    assert status(project)["events"].periods.counts == {"held": 4, "awaited": 3}
    assert "missing</span>" not in render_page("test", {"events": [audit_table(project.warehouse / "events")]})


def test_the_command(project):
    january(project.declare(BY_DAY), 19, 21)

    def call(*arguments):
        return CliRunner().invoke(app, ["status", str(project.file), *arguments])

    shown = call()
    assert shown.exit_code == 0 and "\n  missing        2026-01-20 (1 day)\n" in shown.stdout
    (table,) = json.loads(call("--json", "--table", "days").stdout)["tables"]
    assert (table["step"], table["periods"]["counts"]) == ("days", {"held": 2, "missing": 1})
    refused = call("--table", "event")
    assert refused.exit_code == 2 and "Did you mean 'events'?" in refused.stderr


def test_a_day_without_an_optional_delivery_is_no_gap(project):
    january(project.declare(BY_DAY.replace("format: csv", "format: csv, optional: true")), 19, 21)
    for table in status(project).values():
        assert (table.periods.counts["absent"], table.periods.gap_count) == (1, 0)


def test_what_waits_is_what_the_next_runs_do(project):
    january(project.declare(BY_DAY), 17, 18, run=False)
    events, days = status(project).values()
    assert (events.format, waits(events)) == (None, [("input", "raw", "2026-01-17", "2026-01-18")])
    assert (waits(days), waits(status(project, "days")["days"])) == ([("upstream", "events")], [("blocked",)])
    assert not project.warehouse.exists()

    january(project, 17, 18, 19, 21)
    (project.folder / "in/2026-01-17.csv").unlink()
    january(project, 18, 20, 22, run=False)
    events, days = status(project).values()
    assert waits(events) == [("input", "raw", "2026-01-18", "2026-01-20", "2026-01-22")]
    assert waits(days) == [("upstream", "events")]

    project.run("2026-01-18", "events", through="2026-01-22")
    assert list(map(waits, status(project).values())) == [[], [("input", "events")]]
    project.run("2026-01-22")
    shutil.rmtree(project.folder / "in")
    assert list(map(waits, status(project).values())) == [[], []]


def test_an_unfinished_delivery_is_named_and_hides_no_other(project):
    project.declare(BY_DAY.replace("{date}.csv", "{date}*"))
    january(project, 18)
    january(project, 19, 20, run=False)
    project.deliver("in/2026-01-19-b.csv.part", [], "id,day")
    assert waits(status(project)["events"]) == [("blocked", "2026-01-19"), ("input", "raw", "2026-01-20")]


def test_a_changed_definition_shows_the_very_stop_of_the_next_run(project):
    declare_chain(project).deliver("in/2026-01-05.csv", [(1, "a")], HEADER)
    project.run("2026-01-05")
    (project.folder / "in/2026-01-05.csv").unlink()
    declare_chain(project, layout="partition_by: [part], sort_by: [id]")
    taken, events, copy = status(project).values()
    assert (waits(taken), waits(copy)) == ([], [("upstream", "events")])
    with pytest.raises(TableError) as refusal:
        project.run("2026-01-05", "events")
    assert [(wait.kind, wait.code, wait.message) for wait in events.waits] == [
        ("stop", "definition_changed", str(refusal.value))
    ]

    project.deliver("in/2026-01-06.csv", [(2, "a", "x")], f"{HEADER},note")
    declare_chain(project, columns="id: bigint, part: string, note: date", source="delimiter: ';'")
    assert waits(status(project)["taken"]) == [("stop",), ("input", "raw", "2026-01-06")]
    declare_chain(project, columns="id: int, part: string, note: string")
    assert waits(status(project)["taken"]) == [("definition",), ("input", "raw", "2026-01-06")]


def test_a_replace_table_has_no_periods_and_waits_for_a_newer_delivery(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv}}
        tables: {latest: {input: raw, mode: replace}}
    """)
    january(project, 17, 19)
    january(project, 18, run=False)
    assert (status(project)["latest"].periods, waits(status(project)["latest"])) == (None, [])
    january(project, 21, run=False)
    assert waits(status(project)["latest"]) == [("input", "raw")]


def test_a_pending_commit_is_reported_and_left_alone_also_by_the_plans_of_its_readers(project, monkeypatch):
    january(project.declare(BY_DAY), 18)

    def killed(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(LocalStorage, "move", killed)
        january(project, 19)
    events, days = status(project).values()
    assert (waits(events), waits(days)) == ([("pending_commit",)], [("input", "events")])
    assert "layoutflow recover" in events.waits[0].message


def test_a_rename_is_shown_and_not_made(project):
    january(project.declare(BY_DAY), 18)
    renamed = BY_DAY.replace("events", "clicks").replace("mode: append", "mode: append, renamed_from: events")
    project.declare(f"renamed_from: test{renamed}", name="other")
    clicks, days = status(project).values()
    assert (waits(clicks), clicks.periods.counts["held"], waits(days)) == ([("rename",)], 1, [])


def test_hours_are_counted_across_a_change_of_clocks_and_only_so_many_are_listed(project, monkeypatch):
    project.declare("""
        period: hour
        timezone: Europe/Berlin
        sources: {raw: {path: "in/{date:%Y-%m-%dT%H}.csv", format: csv}}
        tables: {hours: {input: raw, mode: append}}
    """)
    for hour in ("2026-03-29T00", "2026-03-29T04"):
        project.deliver(f"in/{hour}.csv", [(1, "a")], HEADER)
        project.run(hour)
    monkeypatch.setattr(waits_module, "PERIODS_EACH_WAY", 10)
    table = status(project, now=datetime(2026, 6, 1, tzinfo=UTC))["hours"]
    assert spans(table.periods)[1] == ("missing", "2026-03-29T01+01:00", "2026-03-29T03+02:00", 2)
    assert table.deliveries_compared == ("2026-03-29T00+01:00", "2026-03-29T14+02:00")


def test_hours_are_named_by_the_pipelines_clock_whatever_the_paths(project):
    project.declare("""
        period: hour
        timezone: Europe/Berlin
        sources: {raw: {path: "in/{date:%Y-%m-%dT%H}.csv", format: csv, path_timezone: UTC}}
        tables: {hours: {input: raw, mode: append}}
    """)
    for hour in ("2026-01-25T05", "2026-01-25T06"):
        project.deliver(f"in/{hour}.csv", [(1, "a")], HEADER)
    project.run("2026-01-25T06")
    table = status(project)["hours"]
    assert (table.periods.spans[0].last, waits(table)) == (
        "2026-01-25T06+01:00",
        [("input", "raw", "2026-01-25T07+01:00")],
    )


@pytest.mark.parametrize(
    ("dates", "period", "counts"),
    [
        ([date(2026, 1, 1), date(2026, 2, 1), date(2026, 4, 1)], "month", {"held": 3, "missing": 1}),
        ([date(1, 1, 1), date(9999, 12, 31), None], "day", {"held": 2, "missing": date.max.toordinal() - 2}),
    ],
)
def test_date_partitions_may_be_months_or_placeholders(project, dates, period, counts):
    project.declare(BY_DAY).deliver("in/2026-01-05.csv", list(enumerate(dates)), "id,day")
    project.run("2026-01-05")
    found = status(project)["days"].periods
    assert (found.period, found.counts) == (period, counts)


def test_retracted_and_expired_days_are_no_gaps(project):
    project.declare(BY_DAY.replace("mode: append", "mode: append, retain: 4d"))
    january(project, 13, 15, 16)
    project.deliver("in/2026-01-17.csv", [(1, "2026-01-17"), (2, "2026-01-16")], "id,day")
    project.run("2026-01-17")
    january(project, 18, 19, 20)
    project.act("retract", "events", "2026-01-19")
    events, days = status(project).values()
    assert spans(events.periods)[:-1] == [
        ("expired", "2026-01-13", "2026-01-16", 4),
        ("partly_expired", "2026-01-17", "2026-01-17", 1),
        ("held", "2026-01-18", "2026-01-18", 1),
        ("retracted", "2026-01-19", "2026-01-19", 1),
        ("held", "2026-01-20", "2026-01-20", 1),
    ]
    assert (days.periods.counts, events.waits, days.waits) == ({"held": 6, "missing": 1, "emptied": 1}, (), ())
    project.declare(BY_DAY.replace("mode: replace_partitions", "mode: replace_partitions, retain: 3d")).run(
        "2026-01-20"
    )
    assert spans(status(project)["days"].periods)[0] == ("expired", "2026-01-13", "2026-01-17", 5)


@pytest.mark.jvm
def test_adopted_days_and_forward_changes(project):
    project.deliver("warehouse/events/day=2026-01-02/old.parquet", {"id": pa.array([1], pa.int32())})
    january(project.declare(BY_DAY), 9, run=False)
    assert status(project)["events"].waits[0].code == "foreign_files"
    project.act("adopt", "events", "2026-01-10")
    january(project, 12)
    january(project.declare(BY_DAY.replace("format: csv", "format: csv, null_values: [NA]")), 13, run=False)
    assert "--forward" in status(project)["events"].waits[0].message
    project.run("2026-01-13", forward=True)
    events = status(project)["events"]
    assert spans(events.periods)[:2] == [("adopted", None, "2026-01-10", 0), ("missing", "2026-01-11", "2026-01-11", 1)]
    assert ([(one.start, *one.settings) for one in events.forwards], events.waits) == (
        [("2026-01-13", "source.null_values")],
        (),
    )
    stored = StoredStep.open(project.pipeline, "events")
    assert [stored.has_taken("raw", date(2026, 1, day)) for day in (1, 10, 11, 12)] == [True, True, False, True]


def test_a_delivery_that_is_expiring_does_not_wait_and_an_unclear_one_stops(project):
    project.declare(BY_DAY.replace("{date}.csv", "{date}/*.csv"))
    for name in ("18/a", "18/b", "19/a", "19/b"):
        project.deliver(f"in/2026-01-{name}.csv", [(1, "2026-01-18")], "id,day")
    project.run("2026-01-18", through="2026-01-19")
    for day in (18, 19):
        (project.folder / f"in/2026-01-{day}/a.csv").unlink()
    assert status(project)["events"].waits == ()
    project.deliver("in/2026-01-18/c.csv", [], "id,day")
    assert [(wait.kind, wait.code) for wait in status(project)["events"].waits] == [("stop", "unclear_delivery")]


@pytest.mark.jvm
def test_a_delete_that_a_reader_has_yet_to_follow(project):
    take_in(declare_chain(project), "2026-01-05", [(1, "a"), (2, "a")])
    project.run("2026-01-05", "taken", action=Action(kind="delete", table="taken", where="id = 1", id="once"))
    assert status(project)["events"].waits[0].kind == "delete"
    project.run("2026-01-05")
    assert list(map(waits, status(project).values())) == [[], [], []]


@pytest.mark.jvm
def test_batches_whose_files_are_gone_do_not_wait_for_a_changed_look_up(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv}, names: {path: names.csv, format: csv}}
        tables: {events: {input: raw, mode: append, join: {table: names, keys: id, how: left}}}
    """).deliver("names.csv", [(18, "a")], "id,name")
    january(project, 18)
    project.deliver("names.csv", [(18, "b")], "id,name")
    assert waits(status(project)["events"]) == [("input", "names", "2026-01-18")]
    shutil.rmtree(project.folder / "in")
    assert status(project)["events"].waits == ()
