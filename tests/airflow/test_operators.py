"""The operators, with a shell script in place of spark-submit."""

import json
import logging
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest
from airflow.sdk._shared.secrets_masker import redact
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from structlog.testing import capture_logs

from layoutflow import load_pipeline
from layoutflow.errors import MissingInputError, TransientError
from layoutflow.stores.registry import store_of
from layoutflow.submit import submission
from layoutflow_airflow import build_dag
from layoutflow_airflow.task_scope import task_scope

SWITCHES = ("relayout", "forward", "rebuild", "force")
STORAGE = {
    "conn_type": "aws",
    "login": "static-key-id",
    "password": "static-key-value",
    "extra": {"endpoint_url": "http://127.0.0.1:9", "region_name": "eu-west-1"},
}

# Plays a driver without a JVM. The script's last two arguments are the job's file and the master.
DRIVER = f"""
for word; do job=$master; master=$word; done
{sys.executable} -c 'from layoutflow_spark.run.main import main; exit(main("'$job'", "local"))'
"""
# As a cluster does, this gives the driver a copy of the job's file, and keeps its output.
CLUSTER_DRIVER = f'cp "$TMPDIR/layoutflow-job.json" .; exec > /dev/null 2>&1{DRIVER}'


def event(**fields):
    return f"""echo '{json.dumps(fields)}' >> "$TMPDIR/events.jsonl" """


def audit(pipeline, written, dag_run):
    pushed = {}
    task_instance = SimpleNamespace(map_index=-1, xcom_pull=lambda task_ids: written, xcom_push=pushed.__setitem__)
    task = build_dag(pipeline).get_task("copy.audit")
    events = defaultdict(SimpleNamespace)
    task.execute({"ti": task_instance, "outlet_events": events, "dag": task.dag, "dag_run": dag_run})
    return events[task.outlets[0]].extra


@pytest.fixture
def write_task(make_pipeline, make_run, tmp_path, monkeypatch):
    """A write task, and a function that runs it. Its spark-submit notes its call, then runs `script`."""
    (tmp_path / "raw.csv").write_text("id\n1\n")
    monkeypatch.setattr(submission, "spark_home", lambda: tmp_path)
    for name in ("require_java", "warm_up_in_background"):
        monkeypatch.setattr(submission, name, lambda *_: None)
    monkeypatch.setattr(submission, "local_java_options", lambda *_: [])

    def make(script="", **spark):
        (tmp_path / "bin").mkdir(exist_ok=True)
        (binary := tmp_path / "bin" / "spark-submit").write_text(
            f'#!/bin/sh\ncd "{tmp_path}"\necho "$@" > arguments\nenv > environment\n{script}\n'
        )
        binary.chmod(0o700)
        dag = build_dag(make_pipeline(spark=spark))
        task = dag.get_task("copy.write")
        return task, lambda: task.execute({"dag": dag, "dag_run": make_run()})

    return make


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        (None, ["--master local[*]", "--deploy-mode client"]),
        ({"host": "local[2]"}, ["--master local[2]"]),
        (
            {"host": "spark://127.0.0.1", "port": 9, "extra": {"deploy-mode": "cluster"}},
            ["--master spark://127.0.0.1:9", "--deploy-mode client"],
        ),
        (
            {"host": "yarn", "extra": {"deploy-mode": "cluster", "queue": "night"}},
            ["--master yarn", "--deploy-mode cluster", "--queue night"],
        ),
    ],
)
def test_the_connection_decides_where_spark_runs(write_task, tmp_path, monkeypatch, connection, expected):
    if connection:
        monkeypatch.setenv("CLUSTER", "cluster")
        monkeypatch.setenv("AIRFLOW_CONN_CLUSTER", json.dumps({"conn_type": "spark", **connection}))
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(STORAGE))
    _, run = write_task(connection="${CLUSTER:-}", storage_connection="lake", conf={"spark.my.token": "hunter2"})
    run()
    arguments, environment = ((tmp_path / name).read_text() for name in ("arguments", "environment"))
    assert [option for option in expected if option in arguments] == expected
    assert not any(text in arguments for text in ("--conf", "hunter2", "static-key"))
    assert {"AWS_SECRET_ACCESS_KEY=static-key-value", "LC_ALL=C.UTF-8"} <= set(environment.splitlines())


@pytest.fixture
def submitted(make_pipeline, make_run):
    """Runs a task of a chain of two tables, after the `skipped` ones. Returns the job that it would run."""
    raw = {"path": "in/{date}.csv", "format": "csv"}
    tables = {
        "events": {"input": "raw", "mode": "append", "retain": "3d"},
        "copy": {"input": "events", "mode": "append"},
    }
    dag = build_dag(make_pipeline(sources={"raw": raw}, tables=tables))

    def run(task_id, skipped=(), **conf):
        def get_task_states(dag_id, task_ids, run_ids):
            return {run_ids[0]: {name: "skipped" if name in skipped else "success" for name in task_ids}}

        context = {
            "dag": dag,
            "dag_run": make_run(run_id="run", conf=conf),
            "ti": SimpleNamespace(get_task_states=get_task_states),
        }
        with (
            patch("layoutflow.submit.planning.plan_ahead", side_effect=InterruptedError) as plan,
            suppress(InterruptedError),
        ):
            dag.get_task(task_id).execute(context)
        return plan.call_args.args[0]

    return run


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_switch_of_the_form_reaches_the_write_and_not_the_expiry(submitted, switch):
    write, expiry = (submitted(task, date="2026-01-05", **{switch: True}) for task in ("events.write", "events.expire"))
    assert ([name for name in SWITCHES if getattr(write, name)], write.action) == ([switch], None)
    assert ([name for name in SWITCHES if getattr(expiry, name)], expiry.action.kind) == ([], "expire")
    assert (expiry.steps, expiry.periods) == (("events",), (date(2026, 1, 5),))


def test_a_step_that_is_left_out_holds_up_no_other_but_one_without_a_table_does(submitted):
    skipped = ["events.audit"]
    for table in ("copy", ["copy"]):
        assert submitted("copy.write", skipped, table=table).steps == ("copy",)
        with pytest.raises(AirflowSkipException, match="only for copy"):
            submitted("events.write", table=table)
    with pytest.raises(AirflowSkipException, match=r"events\.audit was skipped"):
        submitted("copy.write", skipped)
    with pytest.raises(AirflowFailException, match=r"\[bad_argument\] .*Did you mean 'copy'"):
        submitted("events.write", table="cpy")


def test_an_expiry_waits_for_a_reader_that_was_left_out(write_task, project, make_run, tmp_path):
    write_task(DRIVER)
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv}}
        tables: {events: {input: raw, mode: append}, copy: {input: events, mode: append}}
    """)
    for day, steps in (("2026-01-01", ()), ("2026-01-02", ["events"]), ("2026-01-09", ["events"])):
        project.deliver(f"in/{day}.csv", [(day,)], "day")
        project.run(day, *steps)
    project.file.write_text(project.file.read_text().replace("raw, mode: append", "raw, mode: append, retain: 3d"))
    dag = build_dag(load_pipeline(project.file))
    context = {"dag": dag, "dag_run": make_run(conf={"date": "2026-01-09"})}
    assert "until copy has taken them in" in dag.get_task("events.expire").execute(context)["message"]
    assert not (tmp_path / "arguments").exists()
    project.run("2026-01-09", "copy")
    assert dag.get_task("events.expire").execute(context)["outcome"] == "committed"
    assert (project.rows("events", "day"), len(project.rows("copy"))) == ([("2026-01-09",)], 3)


def test_storage_keys_are_masked_and_last_only_for_the_task(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(STORAGE))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    before = dict(os.environ)
    with task_scope("lake"):
        found = store_of("s3://lake").credentials("s3://lake")
        assert (found.endpoint, found.region, found.session_token) == ("http://127.0.0.1:9", "eu-west-1", None)
        assert os.environ == before
        assert redact("static-key-id static-key-value") == "*** ***"
    assert store_of("s3://lake").credentials("s3://lake").access_key != "static-key-id"


def test_sparks_noise_stays_out_of_the_log(write_task, caplog):
    _, run = write_task(f"""printf 'INFO noise \\377\\n'; {event(progress="planning")}""")
    with caplog.at_level(logging.INFO), capture_logs() as records:
        run()
    assert records[-1]["event"] == "planning"
    assert "noise" not in caplog.text + str(records)


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ("echo 'java.lang.LinkageError: the cause'", TransientError, r"\[spark_failed\] .*the cause"),
        (
            event(failure={"kind": "MissingInputError", "code": "late", "message": "why"}),
            MissingInputError,
            r"\[late\] why",
        ),
        (
            event(failure={"kind": "DataError", "code": "bad", "message": "why"}),
            AirflowFailException,
            r"DataError: \[bad\] why",
        ),
        ("kill -9 $$", TransientError, r"\[process_killed\] Spark's JVM was killed.*memory.*"),
    ],
)
def test_a_failure_gives_its_cause_and_is_retried_only_if_that_can_help(write_task, script, error, words):
    _, run = write_task(f"{script}; seq 500; exit 1")
    with pytest.raises(error, match=rf"\A{words}\Z"):
        run()


def test_a_driver_in_the_cluster_reports_its_cause_and_then_its_commit(write_task, make_run, tmp_path):
    task, run = write_task(CLUSTER_DRIVER, master="yarn", deploy_mode="cluster")
    (tmp_path / "raw.csv").write_text("id\nask @layoutflow team\n")
    with pytest.raises(AirflowFailException, match=r"(?s)DataError: \[\w+\] copy: .*ask @layoutflow team"):
        run()
    (tmp_path / "raw.csv").write_text("id\n1\n2\n")
    written = json.loads(json.dumps(run()))
    assert not [file for file in tmp_path.glob("warehouse/_layoutflow/copy/receipts/**/*") if file.is_file()]
    extra = audit(task.pipeline, written, make_run())
    assert (extra["row_count"], extra["period"], extra["periods"]) == (2, "day", ["2026-12-19"])


def test_only_receipts_that_no_task_can_need_are_pruned(write_task, make_run):
    task, run = write_task(DRIVER)
    receipts = Path(task.pipeline.table_ref("copy").private_folder, "receipts")
    (receipts / "unclaimed").mkdir(parents=True)
    for name in ("unclaimed/dead.json", "unclaimed/running.json", "released.json"):
        (receipts / name).touch()
    for name in ("unclaimed/dead.json", "released.json"):
        os.utime(receipts / name, (0, 0))
    written = run()
    assert sorted(file.name for file in receipts.rglob("*.json")) == ["released.json", "running.json"]
    (receipts / "released.json").write_text(json.dumps(written))
    assert audit(task.pipeline, "released", make_run())["row_count"] == 1


def test_killing_the_task_ends_the_driver_too(write_task, tmp_path):
    task, run = write_task("sleep 60 & echo $! > draft; mv draft driver; wait")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        while not ((tmp_path / "driver").exists() or running.done()):
            time.sleep(0.01)
        driver = psutil.Process(int((tmp_path / "driver").read_text()))
        task.on_kill()
        # The driver holds the output pipe, so the task ends only once the driver has.
        assert running.exception(timeout=30).code == "stopped"
    assert not driver.is_running() or driver.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("token", [None, "fromanotherjob"])
def test_the_audit_of_a_write_that_was_only_marked_green_fails(make_pipeline, token):
    pushed = {}
    task_instance = SimpleNamespace(map_index=-1, xcom_pull=lambda task_ids: token, xcom_push=pushed.__setitem__)
    with pytest.raises(AirflowFailException, match="no_commit"):
        build_dag(make_pipeline()).get_task("copy.audit").execute({"ti": task_instance})
    assert pushed["audit_result"]["passed"] is False


def test_a_failed_check_is_not_retried_and_shows_on_the_layout_tab(
    write_task, make_pipeline, make_run, tmp_path, monkeypatch
):
    from layoutflow_airflow.ui import routes

    write_task(DRIVER)
    dag, pushed = build_dag(make_pipeline(tables={"copy": {"input": "raw", "checks": {"unique": "id"}}})), []
    task_instance = SimpleNamespace(map_index=-1, xcom_push=lambda _, value: pushed.append(value))
    context = {"dag": dag, "dag_run": make_run(), "ti": task_instance, "outlet_events": defaultdict(SimpleNamespace)}
    written = dag.get_task("copy.write").execute(context)
    task_instance.xcom_pull = lambda task_ids: written
    dag.get_task("copy.audit").execute(context)
    (tmp_path / "raw.csv").write_text("id\n7\n7\n")
    with pytest.raises(AirflowFailException, match="check_failed"):
        dag.get_task("copy.write").execute(context)
    stored = {("copy.write", -1): pushed[1:], ("copy.audit", -1): pushed[:1]}
    monkeypatch.setattr(routes, "xcom_history", lambda *_: stored)
    page = routes.layout_page("example").body.decode()
    assert page.count("<section id=") == 1 and '"badge failed"' in page
    assert "unique</code> failed: 2 of 2 rows" in page and "id=7 (2 rows)" in page
