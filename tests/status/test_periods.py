"""The periods that a table holds and lacks, in its status and in an audit's result."""

import json
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from layoutflow import audit_table
from layoutflow.audit.report import render_page
from layoutflow.cli.commands import app
from layoutflow.status import waits as waits_module
from layoutflow.status.stored_step import StoredStep
from tests.safety.pipelines import HEADER
from tests.status.asking import BY_DAY, january, spans, status, waits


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
