"""A Hive metastore on PostgreSQL, and a Spark user who knows nothing of layoutflow."""

import json
import socket
import subprocess
import sys
from datetime import date

import pytest

from layoutflow.errors import TableError, TransientError
from layoutflow.submit.job import Job
from layoutflow.submit.planning import plan_ahead, report_without_spark

pytestmark = [pytest.mark.servers, pytest.mark.jvm]

OTHER_USER = """
import json, sys
from pyspark.sql import SparkSession
settings = {"hive.metastore.uris": sys.argv[1], "spark.sql.autoBroadcastJoinThreshold": -1, "spark.ui.enabled": False}
spark = SparkSession.builder.master("local[2]").config(map=settings).enableHiveSupport().getOrCreate()
joined = spark.table("shared.left").join(spark.table("shared.right"), "id")
answer = {"joined": len(joined.collect()), "plan": joined._jdf.queryExecution().executedPlan().toString()}
print(json.dumps(answer | {"events": sorted(spark.table("shared.events").select("id", "part").collect())}))
"""


def declare(project, uri, database, tables):
    return project.declare(
        f"spark: {{metastore: {{uri: '{uri}', database: {database}}}}}\n"
        "sources: {raw: {path: 'in/{date}.parquet', format: parquet}, ids: {path: ids.parquet, format: parquet}}\n"
        f"tables: {{{tables}}}"
    )


def test_others_get_buckets_and_exactly_the_live_partitions(project, metastore, stack):
    tables = """
        left: {input: ids, layout: {bucket_by: id, buckets: %d}},
        right: {input: ids, layout: {bucket_by: id, buckets: 4}},
        events: {input: raw, mode: append, layout: {partition_by: [part]}}"""
    project.deliver("ids.parquet", {"id": range(500)})
    project.deliver("in/2026-01-01.parquet", {"id": [1, 2], "part": ["a", "it's 50%/b"]})
    declare(project, metastore.uri, "shared", tables % 8).run()
    declare(project, metastore.uri, "shared", tables % 4).run("2026-01-01", "left", rebuild=True)
    project.deliver("in/2026-01-02.parquet", {"id": [3, 4, 5], "part": ["k=é", None, "it's 50%/b"]})
    project.run("2026-01-02")
    project.deliver("in/2026-01-01.parquet", {"id": [6], "part": ["c"]})
    project.run()

    assert len(metastore.handler.get_partition_names("shared", "events", -1)) == 4
    other = subprocess.run(
        [sys.executable, "-c", OTHER_USER, metastore.uri], cwd=project.folder, capture_output=True, text=True
    )
    assert other.returncode == 0, other.stderr
    answer = json.loads(other.stdout.splitlines()[-1])
    assert list(map(tuple, answer["events"])) == project.rows("events", "id, part")
    assert answer["joined"] == 500
    assert "SortMergeJoin" in answer["plan"] and "Exchange" not in answer["plan"]
    assert stack.sql("metastore", 'SELECT max("NUM_BUCKETS") FROM "SDS"').strip() == "-1", "Hive hashes otherwise"


def test_delta_is_registered_and_another_table_of_the_same_name_is_left_alone(project, metastore):
    project.deliver("ids.parquet", {"id": range(5)})
    for kind in ("parquet", "delta"):
        declare(project, metastore.uri, "formats", f"ids_as: {{input: ids, format: {kind}}}")
        project.pipeline = project.pipeline.model_copy(update={"warehouse": kind})
        if kind == "delta":
            with pytest.raises(TableError, match="is not an external table at"):
                project.run()
            metastore.handler.drop_table("formats", "ids_as", False)
        project.run()
        assert metastore.handler.get_table("formats", "ids_as").getParameters()["spark.sql.sources.provider"] == kind


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_a_renamed_table_is_registered_under_its_new_name_only(project, metastore, kind):
    project.deliver("ids.parquet", {"id": range(5)})
    database = f"renamed_{kind}"
    declare(project, metastore.uri, database, f"before: {{input: ids, format: {kind}}}").run()
    declare(project, metastore.uri, database, f"later: {{input: ids, format: {kind}, renamed_from: before}}")
    assert project.run()["later"].outcome == "unchanged"
    assert list(metastore.handler.get_all_tables(database)) == ["later"]
    assert len(project.rows("later")) == 5


def test_the_entry_follows_expiry_a_relayout_and_a_conversion(project, metastore):
    def run(day, settings, **flags):
        project.deliver(f"in/2026-01-0{day}.parquet", {"id": [day], "part": ["a"], "day": [date(2026, 1, day)]})
        declare(project, metastore.uri, "life", f"events: {{input: raw, mode: append, retain: 2d, {settings}}}")
        project.run(f"2026-01-0{day}", **flags)
        return list(metastore.handler.get_partition_names("life", "events", -1))

    for day in (2, 3, 4):
        names = run(day, "layout: {partition_by: [day]}")
    assert names == ["day=2026-01-03", "day=2026-01-04"]
    layout = "layout: {partition_by: [part, day]}"
    assert run(5, layout, relayout=True) == ["part=a/day=2026-01-04", "part=a/day=2026-01-05"]
    assert run(6, f"{layout}, format: delta", relayout=True) == []
    assert metastore.handler.get_table("life", "events").getParameters()["spark.sql.sources.provider"] == "delta"


def test_a_commit_that_missed_the_metastore_is_registered_by_the_next_run(project, metastore, monkeypatch):
    project.deliver("ids.parquet", {"id": range(5)})
    declare(project, metastore.uri, "late", "copy: {input: ids}")
    job = Job(pipeline=project.pipeline, steps=["copy"], periods=[date(2026, 1, 1)])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("layoutflow_spark.formats.tables.register", lambda *_: 1 / 0)
        project.run()
    assert report_without_spark(job, plan_ahead(job)) is None
    assert project.run()["copy"].outcome == "unchanged"
    assert list(metastore.handler.get_all_tables("late")) == ["copy"]
    assert report_without_spark(job, plan_ahead(job)).outcome == "unchanged"


def test_a_metastore_that_is_down_is_worth_a_retry(project):
    project.deliver("ids.parquet", {"id": range(5)})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        declare(project, f"thrift://127.0.0.1:{closed.getsockname()[1]}", "down", "copy: {input: ids}")
        with pytest.raises(TransientError, match="does not answer"):
            project.run()
    assert project.rows("copy", "count(*)") == [(5,)]
