import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.serialization.serialized_objects import DagSerialization

from layoutflow.errors import PipelineError
from layoutflow_airflow import LayoutAuditOperator, build_dag, load_dags, testing

PROJECT = Path(__file__).parents[2]
PIPELINE = "name: %s\nwarehouse: w\nsources: {raw: {path: r, format: parquet}}\ntables: {t: {input: %s}}\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "load.py").write_text((PROJECT / "dags" / "load_pipelines.py").read_text())
    (tmp_path / "good.yaml").write_text(PIPELINE % ("good", "raw"))
    return tmp_path


def test_each_step_waits_for_the_audits_and_deliveries_that_it_reads(make_pipeline):
    dag = build_dag(
        make_pipeline(
            sources={"raw": {"path": "raw", "format": "parquet", "wait": "2h"}},
            tables={
                "left": {"input": "raw"},
                "right": {"input": "raw"},
                "joined": {"input": "left", "join": {"table": "right", "keys": "id"}},
            },
            compact={"tidy": {"path": "warehouse/joined"}},
        )
    )
    assert {task.task_id: task.upstream_task_ids for task in dag.tasks} == {
        "raw.wait": set(),
        "left.write": {"raw.wait"},
        "right.write": {"raw.wait"},
        "joined.write": {"left.audit", "right.audit"},
        "tidy.write": {"joined.audit"},
        **{f"{step}.audit": {f"{step}.write"} for step in ("left", "right", "joined", "tidy")},
    }
    assert isinstance(dag.get_task("left.write"), SparkSubmitOperator)
    assert isinstance(dag.get_task("left.audit"), LayoutAuditOperator)
    assert dag.get_task("raw.wait").mode == "reschedule"


def test_a_table_expires_after_its_own_audit_and_those_of_its_readers(make_pipeline):
    raw = {"path": "in/{date}", "format": "parquet"}
    tables = {
        "events": {"input": "raw", "mode": "append", "retain": "30d"},
        "copy": {"input": "events", "mode": "append"},
        "further": {"input": "copy", "mode": "append", "retain": "90d"},
        "joined": {"input": "copy", "join": {"table": "events", "keys": "id"}},
    }
    dag = build_dag(make_pipeline(sources={"raw": raw}, tables=tables))
    assert {task.task_id: task.upstream_task_ids for task in dag.tasks if task.task_id.endswith("expire")} == {
        "events.expire": {"events.audit", "copy.audit", "joined.audit"},
        "further.expire": {"further.audit"},
    }
    assert dag.get_task("events.expire").trigger_rule == "none_failed"
    assert [*testing.audit_problems(dag), *testing.retry_problems(dag), *testing.ownership_problems([dag])] == []


def test_airflow_settings_reach_every_task(make_pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "paging.py").write_text("def page(context): ...")
    settings = {"owner": "ops", "tags": "web", "retries": 5, "timeout": "1h", "pool": "p", "on_failure": "paging:page"}
    dag = build_dag(make_pipeline(airflow=settings))
    assert dag.tags == {"layoutflow", "web"}
    for task in dag.tasks:
        assert (task.owner, task.retries, task.execution_timeout, task.pool) == ("ops", 5, timedelta(hours=1), "p")
        assert [callback.__name__ for callback in task.on_failure_callback] == ["page"]


def test_a_reader_is_scheduled_on_the_asset_that_the_writer_emits(make_pipeline):
    writer = build_dag(make_pipeline(warehouse="é w"))
    reader = build_dag(
        make_pipeline(
            after="copy", sources={"copy": {"path": "é w/copy/", "format": "table"}}, tables={"t": {"input": "copy"}}
        )
    )
    assert list(reader.timetable.asset_condition.objects) == writer.get_task("copy.audit").outlets


def test_a_users_text_is_neither_rendered_nor_markup_and_spark_conf_is_not_stored(make_pipeline):
    pipeline = make_pipeline(
        description="<b>{{ ds }}</b>",
        warehouse="{{ nothing }}",
        tables={"copy": {"input": "raw", "sql": "select '{{ nothing }}' as text from raw"}},
        spark={"conf": {"spark.my.key": "hunter2"}},
    )
    dag = build_dag(pipeline)
    for task in dag.tasks:
        task.render_template_fields({})
    assert dag.get_task("copy.audit").path.endswith("{{ nothing }}/copy")
    assert r"\<b\>{{ ds }}\</b\>" in dag.doc_md
    assert "hunter2" not in json.dumps(DagSerialization.to_dict(dag))


def test_a_broken_file_is_its_own_import_error_and_hides_no_other(folder):
    (folder / "broken.yaml").write_text(PIPELINE % ("broken", "rew"))
    (folder / "twin.yml").write_text(PIPELINE % ("good", "raw"))
    (folder / "unpaged.yaml").write_text(PIPELINE % ("unpaged", "raw") + "airflow: {on_failure: 'absent:page'}")
    (folder / "other.yaml").write_text("not: ours")
    (folder / ".airflowignore").write_text("other.yaml")
    bag = DagBag(folder, bundle_path=folder)
    assert list(bag.dags) == ["good"]
    assert sorted(bag.import_errors) == ["broken.yaml", "twin.yml", "unpaged.yaml"]
    assert "broken.yaml:4: tables.t.input: 'rew' is no source or table" in bag.import_errors["broken.yaml"]
    with pytest.raises(PipelineError, match="is also called 'good'"):
        load_dags(folder)


def test_a_task_builds_only_its_own_dag(folder, monkeypatch):
    (folder / "good_too.yaml").write_text(PIPELINE % ("good_too", "raw"))
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", "good")
    assert list(load_dags(folder)) == ["good"]


def test_parsing_needs_no_spark_or_storage_and_the_plugin_loads_once(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__PLUGINS_FOLDER", str(PROJECT / "plugins"))
    script = """
import sys
from airflow import plugins_manager
from airflow.dag_processing.dagbag import DagBag
bag = DagBag("dags")
assert len(bag.dags) == 7 and not bag.import_errors, bag.import_errors
assert [plugin["name"] for plugin in plugins_manager.get_plugin_info()] == ["layoutflow"]
assert not plugins_manager.get_import_errors()
heavy = {"pyspark", "boto3", "deltalake", "layoutflow.stores.storage", "layoutflow_airflow.ui.routes"}
assert not heavy & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
