import os
from datetime import UTC, datetime

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from structlog.testing import capture_logs

from layoutflow_airflow import build_dag, delivery_sensor

at = datetime.fromisoformat
MONDAY = "2026-06-08T06:30Z"
WEEKEND = {
    "run_type": "scheduled",
    "logical_date": at("2026-06-05T00:00Z"),
    "data_interval_start": at("2026-06-05T00:00Z"),
    "data_interval_end": at("2026-06-08T00:00Z"),
}


@pytest.fixture
def deliver(tmp_path):
    def write(name, modified=MONDAY):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("id\n1\n")
        os.utime(path, (at(modified).timestamp(),) * 2)

    return write


@pytest.fixture
def poke(make_pipeline, make_run, monkeypatch):
    """Looks once, at the time `now`, in a run that starts on Monday morning. The source waits two hours."""

    def look(now, run, schedule="30 6 * * 1-5", **source):
        class Clock(datetime):
            @classmethod
            def now(cls, tz=UTC):
                return at(now)

        monkeypatch.setattr(delivery_sensor, "datetime", Clock)
        raw = {"path": "in/{date}/*.csv", "format": "csv", "wait": "2h"} | source
        tables = {"copy": {"input": "raw", "mode": "replace"}}
        dag = build_dag(make_pipeline(schedule=schedule, start_date="2026-01-01", sources={"raw": raw}, tables=tables))
        return dag.get_task("raw.wait").poke({"dag": dag, "dag_run": make_run(run_after=at(MONDAY), **run)})

    return look


def test_each_period_is_waited_for_from_the_tick_that_takes_it(poke, deliver):
    deliver("2026-06-05/a.csv")
    deliver("2026-06-07/a.csv")
    with capture_logs() as records:
        assert not poke("2026-06-08T08:29Z", WEEKEND)
    assert "Waiting until 2026-06-08 08:30:00 UTC for 2026-06-06." in records[-1]["event"]
    with pytest.raises(
        AirflowFailException, match=r"\[missing_input\] .* 2026-06-06 ended .* Source raw: .*clear this"
    ):
        poke("2026-06-08T08:30Z", WEEKEND)
    deliver("2026-06-06/a.csv")
    assert poke("2026-06-08T08:30Z", WEEKEND)


@pytest.mark.parametrize(("schedule", "deadline"), [("30 6 * * 1-5", "2026-05-11 08:30"), (None, "2026-05-09 02:00")])
def test_a_day_a_month_ago_is_not_waited_for(poke, schedule, deadline):
    run = {"conf": {"date": "2026-05-08"}}
    with pytest.raises(AirflowFailException, match=f"ended at {deadline}"):
        poke(MONDAY, run, schedule)
    assert poke(MONDAY, run, schedule, optional=True)


@pytest.mark.parametrize(("path", "day"), [("in/*.csv", "2026-05-08"), ("in/{date}/*.csv", "2062-05-08")])
def test_undated_and_future_files_are_waited_for_from_the_runs_start(poke, path, day):
    assert not poke("2026-06-08T08:29Z", {"conf": {"date": day}}, path=path)
    with pytest.raises(AirflowFailException, match="ended at 2026-06-08 08:30"):
        poke("2026-06-08T08:30Z", {"conf": {"date": day}}, path=path)


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize("unfinished", ["b.csv.part", "_temporary/0/b.csv"])
def test_a_delivery_that_is_being_written_is_waited_for_until_its_writer_seems_dead(
    poke, deliver, optional, unfinished
):
    run = {"conf": {"date": "2026-05-08"}}
    deliver("2026-05-08/a.csv")
    deliver(f"2026-05-08/{unfinished}", modified="2026-06-08T06:00Z")
    assert not poke("2026-06-08T07:59Z", run, optional=optional)
    with pytest.raises(AirflowFailException, match=rf"\[unfinished_input\] .*{unfinished}"):
        poke("2026-06-08T08:00Z", run, optional=optional)


def test_a_relayout_does_not_wait(poke):
    assert poke(MONDAY, {"conf": {"date": "2026-05-08", "relayout": True}})


def test_a_period_is_not_waited_for_once_the_runs_tables_hold_it(project, make_run, deliver, tmp_path):
    project.declare("""
        sources: {raw: {path: "in/{date}/*.csv", format: csv, wait: 1h}, other: {path: other.csv, format: csv}}
        tables:
          ahead: {input: raw, mode: append}
          behind: {input: raw, mode: append}
          latest: {input: raw, mode: replace}
          apart: {input: other}
    """)
    deliver("2026-05-08/a.csv")
    project.run("2026-05-08", "ahead", "latest")
    (tmp_path / "in/2026-05-08/a.csv").unlink()
    dag = build_dag(project.pipeline)

    def look(day, *tables):
        run = make_run(conf={"date": day, "table": list(tables)})
        return dag.get_task("raw.wait").poke({"dag": dag, "dag_run": run})

    assert look("2026-05-08", "ahead", "latest") and look("2026-05-07", "latest")
    for missing in (["2026-05-08"], ["2026-05-07", "ahead"], ["2026-05-09", "latest"]):
        with pytest.raises(AirflowFailException, match="missing_input"):
            look(*missing)
    with pytest.raises(AirflowSkipException, match="only for apart"):
        look("2026-05-08", "apart")
    deliver("2026-05-08/b.csv.part")
    with pytest.raises(AirflowFailException, match="unfinished_input"):
        look("2026-05-08", "ahead")
