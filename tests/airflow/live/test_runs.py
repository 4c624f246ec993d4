"""Kinds of run, and kinds of failure, in a real scheduler."""

import shutil
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
import pytest

from layoutflow_airflow.local import wait_for

pytestmark = [pytest.mark.servers, pytest.mark.platform]


@pytest.mark.jvm
def test_a_scheduled_run_and_a_backfill_write_the_right_days(client, succeed, state, sql):
    def deliver(day):
        (folder := state / "data" / "visits").mkdir(exist_ok=True)
        (folder / f"{day}.csv").write_text(f"delivered\n{day}\n")

    zone = ZoneInfo("America/Los_Angeles")
    client.unpause("visits")
    scheduled = client.first_run("visits")
    # Taken from the run, since midnight may pass at any point of this test.
    today = datetime.fromisoformat(scheduled["run_after"]).astimezone(zone).date()
    assert today in {(datetime.now(zone) - timedelta(hours=hours)).date() for hours in (0, 1)}
    yesterday = today - timedelta(days=1)
    wait_for("the sensor to give up its slot", lambda: client.task_states(scheduled)["raw.wait"] == "up_for_reschedule")
    for day in (yesterday, *(date(2026, 3, day) for day in range(6, 11))):
        deliver(day)

    # The clocks change on 8 March.
    client.call("POST", "backfills", dag_id="visits", from_date="2026-03-07T00:00Z", to_date="2026-03-09T00:00Z")
    backfilled = [succeed(run) for run in client.runs("visits") if run["run_type"] == "backfill"]
    assert len(backfilled) == 3
    assert succeed(scheduled)["run_type"] == "scheduled"
    days = ["2026-03-07", "2026-03-08", "2026-03-09", str(yesterday)]
    assert sql("select delivered, _batch::varchar, text from stored('visits') order by 1") == [
        (day, day, "{{ ds }}") for day in days
    ]

    client.call("POST", f"dags/visits/dagRuns/{backfilled[0]['dag_run_id']}/clear", dry_run=False)
    cleared = client.audit_result(succeed(backfilled[0]), "visits.audit").run
    assert (cleared.day, cleared.outcome) == (date(2026, 3, 7), "unchanged")

    # The landing files expire, and then the table gets a layout, a retention and a neighbour.
    shutil.rmtree(state / "data" / "visits")
    with (state / "dags" / "visits.yaml").open("a") as file:
        file.write("    layout: {partition_by: [delivered]}\n    retain: 30d\n  other: {input: raw, mode: append}\n")
    client.http.put(f"/api/v2/parseDagFile/{client.call('GET', 'dags/visits')['file_token']}").raise_for_status()
    wait_for("the new tasks", lambda: client.http.get("/api/v2/dags/visits/tasks/visits.expire").is_success)
    relayout = client.trigger("visits", relayout=True, table="visits")
    assert client.finish(relayout) == {
        **dict.fromkeys(("raw.wait", "visits.write", "visits.audit", "visits.expire"), "success"),
        **dict.fromkeys(("other.write", "other.audit"), "skipped"),
    }
    result = client.audit_result(relayout, "visits.audit")
    assert [cell.name for cell in result.partitions] == [f"delivered={day}" for day in days]
    assert [span.first for span in result.periods.spans if span.kind == "missing"] == ["2026-03-10"]
    assert sql("select delivered::varchar, text from stored('visits')") == [(str(yesterday), "{{ ds }}")]


@pytest.mark.jvm
def test_what_cannot_succeed_fails_at_once_with_its_cause(client):
    run = client.trigger("mistakes")
    states = client.finish(run)
    for task_id, cause in (("wrong_column.write", "birth_yaer"), ("wrong_connection.write", "no connection 'absent'")):
        assert (states[task_id], client.task(run, task_id)["try_number"]) == ("failed", 1)
        assert cause in client.failure(run, task_id).splitlines()[0]
    assert (states["never_comes.wait"], states["nothing_yet.audit"]) == ("success", "skipped")
    assert states["after_nothing.write"] == "skipped"


def test_ticks_within_one_hour_each_get_a_run_for_the_last_finished_hour(client):
    client.unpause("ticks")
    runs = wait_for("two runs", lambda: found if len(found := client.runs("ticks")) > 1 else None)[:2]
    for run in runs:
        client.finish(run)
        hour = datetime.fromisoformat(run["run_after"]) - timedelta(hours=1)
        assert f"Processing ticks for {hour:%Y-%m-%dT%H} " in str(client.log(run, "ticks.write"))
    client.call("PATCH", "dags/ticks", is_paused=True)


def test_a_delivery_that_is_long_overdue_fails_at_once(client):
    run = client.trigger("overdue", date="2026-02-03")
    assert client.finish(run)["raw.wait"] == "failed"
    assert client.task(run, "raw.wait")["try_number"] == 1
    assert "The wait for 2026-02-03 ended at 2026-02-04 06:00:00 UTC. Source raw" in client.failure(run, "raw.wait")


def test_a_misspelled_param_fails_at_once(client):
    run = client.trigger("costs", rebiuld=True)
    assert client.finish(run) == {"costs.write": "failed", "costs.audit": "upstream_failed"}
    assert "Did you mean 'rebuild'?" in client.failure(run, "costs.write")


def test_a_broken_file_is_an_import_error_of_its_own_until_it_is_mended(client, state):
    def errors():
        return client.call("GET", "importErrors")["import_errors"]

    (error,) = wait_for("the import error", errors)
    assert error["filename"] == "broken.yaml"
    assert "Did you mean 'tables'?" in error["stack_trace"]
    neighbour = client.call("GET", "dags/web_logs")
    assert not neighbour["is_stale"]

    mended = "name: mended\nwarehouse: w\ncompact: {old: {path: old}}"
    (state / "dags" / "broken.yaml").write_text(mended)
    client.http.put(f"/api/v2/parseDagFile/{neighbour['file_token']}").raise_for_status()
    client.unpause("mended")
    wait_for("the import error to go", lambda: not errors())


def test_the_operator_alone_fails_on_a_missing_path(client):
    run = client.trigger("by_hand", table="absent")
    assert client.finish(run) == {"whole": "failed"}
    assert client.task(run, "whole")["try_number"] == 1
    assert [finding.code for finding in client.audit_result(run, "whole").findings] == ["missing_table"]


def test_the_operator_alone_watches_one_partition_grow(client, succeed, state):
    def add_files(day, count):
        (folder := state / "data" / "growing" / f"date={day}").mkdir(parents=True)
        for number in range(count):
            shutil.copy(state / "data" / "patients.parquet", folder / f"{number}.parquet")

    add_files("2026-05-01", 2)
    add_files("2026-05-02", 5)
    first = succeed(client.trigger("watched", table="growing", date="2026-05-01"))
    assert client.audit_result(first, "one_day").file_count == 2
    second = client.trigger("watched", logical_date="2026-05-02T00:00Z", table="growing")
    assert client.finish(second) == {"one_day": "failed"}
    assert "grew from 2 to 5 files" in client.failure(second, "one_day")


def test_airflow_listens_on_loopback_only(airflow):
    services = [psutil.Process(process.pid) for process in airflow.processes.values()]
    processes = [*services, *(child for service in services for child in service.children())]
    listening = [port for port in psutil.net_connections() if port.status == psutil.CONN_LISTEN]
    assert {port.laddr.ip for port in listening if port.pid in {process.pid for process in processes}} == {"127.0.0.1"}
