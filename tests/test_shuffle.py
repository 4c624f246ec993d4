"""The exchange of a cluster, on the shared session. tests/production runs it on real executors."""

from itertools import pairwise

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

from layoutflow.errors import DataError
from layoutflow.sizes import KIB, MIB
from layoutflow_spark.engine import Engine
from layoutflow_spark.write.exchange import key_ranges
from layoutflow_spark.write.layout_write import LayoutWrite
from tests.project import Project

pytestmark = pytest.mark.jvm
ROWS = 90_000
FINGERPRINT = "count(*), count(DISTINCT id), sum(hash(id, k, p, pad))"


@pytest.fixture
def cluster(tmp_path, spark, monkeypatch):
    """Three files, in which the partition `hot` is too large to sort at once."""
    monkeypatch.setattr(key_ranges, "SORT_BYTES", 2 * MIB)
    project, random = Project(tmp_path, Engine("spark://cluster")), np.random.default_rng(3)
    for part, ids in enumerate(np.arange(ROWS).reshape(3, -1)):
        partitions = random.choice(["hot", "warm", "cold"], len(ids), p=[0.8, 0.19, 0.01])
        rows = {"id": ids, "k": random.integers(0, 500, len(ids)), "p": partitions}
        project.deliver(f"in/{part}.parquet", rows | {"pad": [random.bytes(60) for _ in ids]})
    project.notes = []
    project.engine.progress = project.notes.append
    before = set(cached(spark))
    yield project
    assert set(cached(spark)) <= before


def cached(spark):
    return list(spark.sparkContext._jsc.getPersistentRDDs())


def run(project, table):
    sources = "sources: {raw: {path: 'in/*.parquet', format: parquet}}"
    return project.declare(f"{sources}\ntables: {{t: {{input: raw, {table}}}}}").run()["t"]


def assert_same_rows(project):
    expected = duckdb.execute(f"SELECT {FINGERPRINT} FROM read_parquet(?)", [f"{project.folder}/in/*"]).fetchall()
    assert project.rows("t", FINGERPRINT) == expected


def lose_the_cache(spark, monkeypatch, before):
    """Once, as when every executor is replaced."""
    real = getattr(LayoutWrite, before)

    def losing(*arguments):
        monkeypatch.setattr(LayoutWrite, before, real)
        for number in cached(spark):
            spark.sparkContext._jsc.sc().unpersistRDD(number, True)
        return real(*arguments)

    monkeypatch.setattr(LayoutWrite, before, losing)


def conflicts(project):
    return sum(note.startswith("conflict") for note in project.notes)


@pytest.mark.parametrize("sort_by", ["[]", "[k]"])
def test_files_land_on_their_target_and_a_lost_cache_is_computed_again(cluster, spark, monkeypatch, sort_by):
    lose_the_cache(spark, monkeypatch, "write")
    run(cluster, f"layout: {{partition_by: p, sort_by: {sort_by}, target_file_size: 256KiB}}")
    assert_same_rows(cluster)
    assert conflicts(cluster) == 0
    hot = cluster.files("t/p=hot")
    assert len(hot) > 15 and len(cluster.files("t/p=cold")) == 1
    assert all(0.8 <= file.stat().st_size / (256 * KIB) <= 1.2 for file in hot)
    if sort_by == "[k]":
        keys = [key for file in hot for key in pq.read_table(file)["k"].to_pylist()]
        assert all(first <= second for first, second in pairwise(keys))


@pytest.mark.parametrize("before", ["__init__", "write"])
def test_rows_that_come_out_differently_after_a_loss_are_never_mixed_with_the_first(
    cluster, spark, monkeypatch, before
):
    lose_the_cache(spark, monkeypatch, before)
    derive = "{luck: \"java_method('java.util.UUID', 'randomUUID')\"}"
    run(cluster, f"clean: {{derive: {derive}}}, layout: {{partition_by: p, sort_by: luck, max_rows_per_file: 20000}}")
    assert_same_rows(cluster)
    assert conflicts(cluster) == 1


def test_buckets_checks_and_the_plan_of_a_query(cluster):
    report = run(
        cluster,
        "aggregate: {by: [k], values: {n: count(*)}}, checks: {unique: [k]}, layout: {bucket_by: k, buckets: 4}",
    )
    assert (cluster.rows("t", "count(*), sum(n)"), len(cluster.files("t"))) == ([(500, ROWS)], 4)
    assert (report.query.exchanges, report.query.files_scanned, report.checks[0].checked) == (1, 3, 500)


def test_an_error_of_a_task_keeps_its_code(cluster):
    with pytest.raises(DataError) as raised:
        run(cluster, "layout: {partition_by: k, partition_limit: 10}")
    assert raised.value.code == "layout_limit"
