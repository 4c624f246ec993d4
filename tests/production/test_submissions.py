"""What spark-submit is given for each kind of cluster. Nothing is submitted."""

import json
import zipfile
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import pytest

from layoutflow import run_pipeline
from layoutflow.errors import PipelineError, SetupError
from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.submit import jars, submission
from layoutflow.submit.job import Job

KUBERNETES = "k8s://https://127.0.0.1:6443"
KEYS = {"AWS_ACCESS_KEY_ID": "the-key-id", "AWS_SECRET_ACCESS_KEY": "the-secret", "AWS_SESSION_TOKEN": "the-token"}


@pytest.fixture
def prepare(project, monkeypatch):
    for name, value in (KEYS | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "SPARK_CONF_DIR": project.folder}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(submission, "resolve_jars", lambda packages, _: [Path(f"/jars/{name}") for name in packages])
    monkeypatch.setattr(submission, "conditional_put_jar", lambda _: Path("/jars/log-store"))
    (project.folder / "rules.py").write_text("def same(frame): return frame")

    @contextmanager
    def prepared(spark, table_spark="{}", **job_options):
        pipeline = project.declare(f"""
            spark: {spark}
            sources: {{raw: {{path: "s3a://bucket/in", format: parquet}}}}
            tables: {{copy: {{input: raw, python: "rules:same", format: delta, spark: {table_spark}}}}}
            """).pipeline
        job = Job(pipeline=pipeline, steps=["copy"], periods=[date(2026, 1, 1)], **job_options)
        with submission.prepare_submission(job) as ready:
            text = Path(ready.properties_file).read_text()
            assert not [key for key in KEYS.values() if key in text + str(ready)]
            yield ready, dict(line.split("=", 1) for line in text.splitlines() if "=" in line)

    return prepared


@pytest.mark.parametrize(("master", "manager"), [("yarn", "yarn.appMasterEnv"), (KUBERNETES, "kubernetes.driverEnv")])
def test_a_driver_in_the_cluster_gets_everything_with_the_job(prepare, monkeypatch, master, manager):
    monkeypatch.setenv("PARTS", "7")
    conf = "{spark.kubernetes.file.upload.path: 's3a://bucket/up', spark.sql.shuffle.partitions: '${PARTS}'}"
    with prepare(f"{{master: '{master}', deploy_mode: cluster, conf: {conf}}}") as (ready, settings):
        assert ready.command[1:5] == ["--master", master, "--deploy-mode", "cluster"]
        job_file = Path(settings["spark.files"])
        assert ready.arguments == [job_file.name, master]
        shipped = json.loads(job_file.read_text())["pipeline"]
        assert shipped["spark"]["conf"] == {"spark.sql.shuffle.partitions": "7"}
        assert shipped["sources"]["raw"]["path"] == "s3://bucket/in"
        code = zipfile.ZipFile(settings["spark.submit.pyFiles"]).namelist()
        assert {"rules.py", "layoutflow/submit/job.py", "layoutflow_spark/run/main.py"} <= set(code)
    assert (
        settings["spark.jars"]
        == f"/jars/{DELTA.packages[0]},/jars/org.apache.hadoop:hadoop-aws:{jars.hadoop_version()},/jars/log-store"
    )
    assert settings[f"spark.{manager}.AWS_ENDPOINT_URL"] == settings["spark.hadoop.fs.s3a.endpoint"]
    assert not [key for key in settings if "pyspark." in key or "extraClassPath" in key], "those name paths of ours"
    assert ("hadoop-aws" in ready.environment.get("SPARK_DIST_CLASSPATH", "")) == (master == KUBERNETES)


def test_kubernetes_needs_a_place_to_upload_to(prepare):
    spark = f"{{master: '{KUBERNETES}', deploy_mode: cluster}}"
    with pytest.raises(PipelineError, match=r"spark\.kubernetes\.file\.upload\.path"), prepare(spark):
        pass


@pytest.mark.parametrize(("master", "audit"), [("spark://127.0.0.1:7077", False), ("yarn", True), (KUBERNETES, True)])
def test_the_driver_stays_here_on_standalone_and_for_the_cli(prepare, master, audit):
    with prepare(f"{{master: '{master}', deploy_mode: cluster}}", audit=audit) as (ready, settings):
        assert ready.deploy_mode == "client"
        assert Path(ready.arguments[0]).exists()
    assert settings["spark.delta.logStore.s3a.impl"] == "layoutflow.ConditionalLogStore"
    assert "/jars/log-store" in settings["spark.driver.extraClassPath"]


def test_a_table_overrides_its_pipeline_and_the_site_but_lists_add_up(prepare, project):
    site = "spark.executor.cores=1\nspark.executor.instances=9\nspark.jars   /site.jar\n"
    (project.folder / "spark-defaults.conf").write_text(site)
    pipeline = "{master: yarn, conf: {spark.executor.memory: 2g, spark.executor.cores: 3, spark.jars: /own.jar}}"
    with prepare(pipeline, "{conf: {spark.executor.memory: 8g}}") as (_, settings):
        assert [settings[f"spark.executor.{name}"] for name in ("memory", "cores", "instances")] == ["8g", "3", "9"]
    assert settings["spark.jars"].endswith("/jars/log-store,/site.jar,/own.jar")


@pytest.mark.parametrize("scheme", ["hdfs", "gs", "abfss"])
def test_a_warehouse_without_an_exclusive_create_is_refused_before_it_is_opened(project, monkeypatch, scheme):
    monkeypatch.setattr("layoutflow.stores.store._opened_by_pyarrow", pytest.fail)
    pipeline = project.declare("sources: {raw: {path: in, format: csv}}\ntables: {copy: {input: raw}}").pipeline
    with pytest.raises(SetupError, match="no exclusive create"):
        run_pipeline(pipeline.model_copy(update={"warehouse": f"{scheme}://127.0.0.1/warehouse"}))
