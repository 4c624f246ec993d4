"""write_table, as a team's own Spark job calls it."""

from datetime import date
from functools import partial

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.sql import functions as F

from layoutflow import Layout, LayoutflowError, audit_table
from layoutflow.formats.parquet.journal import Journal
from layoutflow.model.periods import Day, key_of
from layoutflow.stores.registry import store_of
from layoutflow_spark import read_table, write_table
from layoutflow_spark.own_job.arguments import batch_of, pipeline_of

BY_P = {"partition_by": "p"}
replace_table = partial(write_table, mode="replace")


def refusal(call, *arguments, **settings):
    with pytest.raises(LayoutflowError) as raised:
        call(*arguments, **settings)
    return f"[{raised.value.code}] {raised.value}"


@pytest.fixture
def rows(spark):
    def frame(*values):
        return spark.sql(f"SELECT * FROM VALUES {', '.join(map(str, values))} AS t(id, p)").coalesce(1)

    return frame


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"mode": "overwrite"}, '"replace_partitions" for partitionOverwriteMode=dynamic'),
        ({"mode": "merge"}, "Only a pipeline can merge"),
        ({"layout": {"partitionBy": "p"}}, "] layout.partitionBy: Unknown key. Did you mean 'partition_by'?"),
        ({"layout": {"target_file_size": 128}}, "] layout.target_file_size: 128 bytes is under the least"),
        ({"layout": Layout(bucket_by=("a",))}, "] layout.buckets: bucket_by and buckets go together"),
        ({"mode": "replace_partitions"}, "] layout: replace_partitions needs partition_by"),
        ({"checks": {"warn": "unique"}}, "] checks.warn: 'unique' is none of this table's checks"),
    ],
)
def test_arguments_are_refused_as_a_pipeline_files_keys_are(settings, expected):
    assert expected in refusal(pipeline_of, "/data/t", {"mode": "replace"} | settings, Day())


def test_a_batch_is_one_day_or_one_hour():
    def key(batch):
        return key_of(batch_of("append", batch, "Europe/Berlin")[1])

    assert key(date(2026, 1, 31)) == key("2026-01-31") == "2026-01-31"
    assert key("2026-01-31T13") == key("2026-01-31T12:00:00+00:00") == "2026-01-31 12:00:00+00:00"
    assert "would double its rows" in refusal(key, None)
    assert "is not a day" in refusal(key, "yesterday")
    for unclear in ("2026-01-31T13:15", "2026-10-25T02"):
        assert "not the start of one hour" in refusal(key, unclear)
    assert 'is for mode="append"' in refusal(batch_of, "replace", "2026-01-31", "UTC")


@pytest.mark.jvm
def test_it_takes_over_the_folder_that_its_frame_reads_and_leaves_the_session_alone(project, spark):
    path = project.warehouse / "my-table"
    spark.range(30_000, numPartitions=2).selectExpr("id", "id % 3 AS p").write.partitionBy("p").parquet(str(path))
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    frame = session.read.parquet(str(path)).where("p < 2").withColumn("hour", F.expr("hour(timestamp_seconds(0))"))
    before = session.conf.getAll
    result = replace_table(frame, f"file:{path}", layout=BY_P | {"target_file_size": "16KiB"}, checks={"unique": "id"})
    assert project.rows("my-table", "id, p, hour") == [(n, n % 3, 9) for n in range(30_000) if n % 3 < 2]
    assert all(8192 <= file.stat().st_size <= 32768 for file in project.files("my-table"))
    assert not (path / "p=2").exists()
    assert result.passed and result.run.checks[0].checked == 20_000 and audit_table(path).passed
    assert session.conf.getAll == before


@pytest.mark.jvm
def test_a_rerun_replaces_its_batch_and_a_pipeline_follows_through_a_new_layout(project, spark, rows):
    path = project.warehouse / "t"

    def append(batch, *values, layout=BY_P):
        write_table(rows(*values), path, layout=layout, mode="append", batch=batch)

    project.declare("sources: {t: {path: warehouse/t, format: table}}\ntables: {copy: {input: t, mode: append}}")
    append("2026-01-01", (1, "a"))
    append("2026-01-02", (2, "a"), (3, "b"))
    project.run()
    append("2026-01-02", (4, "a"))
    assert project.run()["copy"].message == "append batch 2026-01-02"
    assert project.rows("t", "id") == project.rows("copy", "id") == [(1,), (4,)]

    assert "partition_by was ['p'], is unset" in refusal(append, "2026-01-01", (5, "a"), layout={})
    assert "a batch for each day" in refusal(append, "2026-01-01T10", (5, "a"))
    assert "column 'p' was string, is int" in refusal(append, "2026-01-01", (5, 5))
    without_batch = read_table(spark, path).withColumn("_batch", F.lit(None).cast("date"))
    assert "[rows_without_batch]" in refusal(replace_table, without_batch, path)
    write_table(read_table(spark, path), path, layout={}, mode="replace")
    append("2026-01-01", (5, "a"), layout={})
    project.run()
    expected = [(4, date(2026, 1, 2)), (5, date(2026, 1, 1))]
    assert project.rows("t", "id, _batch") == project.rows("copy", "id, _batch") == expected
    assert "[table_taken]" in refusal(replace_table, rows((1, "a")), project.warehouse / "copy")


@pytest.mark.jvm
@pytest.mark.parametrize("table_format", ["parquet", "delta"])
def test_only_the_frames_partitions_are_replaced_and_a_pipeline_follows_those(project, rows, table_format):
    settings = {"layout": BY_P, "mode": "replace_partitions", "format": table_format}
    path = project.warehouse / "t"
    write_table(rows((1, "a"), (2, "b")), path, **settings)
    project.declare("""
        sources: {t: {path: warehouse/t, format: table}}
        tables: {copy: {input: t, mode: replace_partitions, layout: {partition_by: p}}}
    """)
    if table_format == "parquet":  # Reading Delta takes Spark some seconds.
        project.run()
    write_table(rows((3, "b"), (4, "c")), path, **settings)
    assert project.rows("t", "id, p") == [(1, "a"), (3, "b"), (4, "c")]
    if table_format == "parquet":
        assert project.run()["copy"].message == "replace 2 partition(s)"
        assert project.rows("copy") == project.rows("t")


@pytest.mark.jvm
def test_bad_output_replaces_nothing(project, rows):
    project.deliver("warehouse/t/old.parquet", {"id": [7]})
    path, frame = project.warehouse / "t", rows((1, "a"), (1, "b"))
    assert "[check_failed]" in refusal(replace_table, frame, path, checks={"rules": {"large": "id > 1"}})
    assert "[audit_failed]" in refusal(replace_table, frame, path, audit={"min_rows": 3})
    assert "[empty_input]" in refusal(replace_table, frame.limit(0), path)
    assert "[ambiguous_column]" in refusal(replace_table, frame.select("id", "ID"), path)
    assert "[unsupported_type]" in refusal(replace_table, frame.selectExpr("INTERVAL 1 MONTH AS span"), path)
    assert "of no delta table" in refusal(replace_table, frame, path, format="delta")
    assert project.rows("t") == [(7,)]


@pytest.mark.jvm
@pytest.mark.parametrize("name", ["notes.csv", "orders/1.parquet", "_spark_metadata/0.parquet"])
def test_a_folder_that_is_no_plain_table_is_not_destroyed(project, rows, name):
    path = project.warehouse / "t"
    project.deliver(f"warehouse/t/{name}", {"id": [7]}, header="id")
    before = sorted(path.rglob("*"))
    for table_format in ("parquet", "delta"):
        if name.startswith("_") and table_format == "delta":
            continue
        assert "[foreign_files]" in refusal(replace_table, rows((1, "a")), path, format=table_format)
    assert sorted(path.rglob("*")) == before


@pytest.mark.jvm
def test_a_rival_that_commits_first_keeps_its_batch(project, rows, monkeypatch):
    path, commit = project.warehouse / "t", Journal.commit

    def commit_after_a_rival(journal, state, record):
        monkeypatch.undo()
        write_table(rows((2, "a")), path, mode="append", batch="2026-01-02")
        return commit(journal, state, record)

    monkeypatch.setattr(Journal, "commit", commit_after_a_rival)
    write_table(rows((1, "a")), path, mode="append", batch="2026-01-01")
    assert project.rows("t", "id") == [(1,), (2,)]


@pytest.mark.jvm
@pytest.mark.parametrize(("first", "second"), [("2026-01-01", "2026-01-02"), ("2026-01-01T10", "2026-01-01T11")])
def test_the_rows_of_a_job_that_appended_are_taken_over_with_their_batches(project, spark, rows, first, second):
    path, kind = project.warehouse / "t", "timestamp" if "T" in first else "date"
    rows((1, first), (2, second)).write.parquet(str(path))
    append = partial(write_table, rows((3, "new")), path, mode="append", batch=second)
    assert 'once with mode="replace", with each row' in refusal(append)
    replace_table(spark.read.parquet(str(path)).withColumn("_batch", F.col("p").cast(kind)), path)
    append()
    assert project.rows("t", "id") == [(1,), (3,)]


@pytest.mark.jvm
@pytest.mark.platform
def test_another_jobs_delta_table_is_taken_over_only_whole_and_as_delta(project, spark, rows):
    path, settings = project.warehouse / "t", {"layout": BY_P, "format": "delta"}
    write_deltalake(path, pa.table({"id": pa.array([7], pa.int32()), "p": ["z"]}))
    assert 'Say format="delta"' in refusal(replace_table, rows((1, "a")), path)
    assert "[foreign_files]" in refusal(write_table, rows((1, "a")), path, mode="replace_partitions", **settings)
    replace_table(rows((1, "a"), (2, "b")), path, **settings)
    write_table(rows((3, "b")), path, mode="replace_partitions", **settings)
    assert project.rows("t", "id, p") == [(1, "a"), (3, "b")]
    replace_table(read_table(spark, path), path, format="delta")
    assert project.rows("t", "id, p") == [(1, "a"), (3, "b")]
    assert DeltaTable(path).metadata().partition_columns == []


def test_a_session_whose_s3_is_another_server_is_refused(monkeypatch):
    path, own_server = "s3://lake/t", {"fs.s3a.bucket.lake.endpoint": "http://127.0.0.1:9000"}
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    assert "AWS_ENDPOINT_URL" in refusal(store_of(path).require_same_place, path, own_server.get)
    store_of(path).require_same_place(path, {"fs.s3a.endpoint": "s3.eu-west-1.amazonaws.com"}.get)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9000")
    store_of(path).require_same_place(path, own_server.get)
