"""Delta tables in the modes that place files by plan, as sources, and under compaction."""

import shutil
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.transaction import AddAction

from layoutflow import audit_table
from layoutflow.errors import TableError
from layoutflow.formats.delta import staging
from layoutflow_spark import read_table
from tests.project import SHARED_DATA, needs_shared_data

pytestmark = pytest.mark.jvm

EVERY_MODE = """
    sources: {raw: {path: "{date}.parquet", format: parquet}}
    tables:
      events: {input: raw, format: delta, mode: append, layout: {partition_by: p}}
      totals:
        input: events
        format: delta
        mode: replace_partitions
        aggregate: {by: p, values: {total: sum(v)}}
        layout: {partition_by: p}
"""


def operations(project, table):
    return [entry["operation"] for entry in DeltaTable(project.warehouse / table).history()][::-1]


def test_reruns_late_rows_a_crash_and_a_new_column(project, spark, monkeypatch):
    project.declare(EVERY_MODE)
    project.deliver("2026-01-01.parquet", {"p": ["a/b", "it's 5%", None], "v": [1, 2, 3]})
    project.run("2026-01-01")
    project.deliver("2026-01-02.parquet", {"p": ["a/b"], "v": [10], "later": ["x"]})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(staging, "finish", lambda *given: 1 / 0)
        project.run("2026-01-02")
    reports = project.run("2026-01-02")
    assert (reports["events"].message, reports["totals"].message) == ("compaction", "replace 1 partition(s)")
    project.deliver("2026-01-01.parquet", {"p": ["a/b", None], "v": [5, 3], "later": ["y", "z"]})
    project.run("2026-01-01")
    assert project.rows("events", "p, v, later") == [("a/b", 5, "y"), ("a/b", 10, "x"), (None, 3, "z")]
    assert project.rows("totals", "p, total") == [("a/b", 15), (None, 3)]
    assert audit_table(project.warehouse / "events").file_count == 2
    assert read_table(spark, project.warehouse / "events").where("v > 9 AND _batch = '2026-01-02'").count() == 1


@pytest.mark.platform
def test_planned_sizes_then_other_partition_columns(project):
    random = np.random.default_rng(0)
    project.deliver("in.parquet", {"p": [0] * 50_000, "q": [0, 1] * 25_000, "v": random.integers(0, 1 << 62, 50_000)})
    for column, file_count in (("p", 6), ("q", 6)):
        project.declare(f"""
            sources: {{raw: {{path: in.parquet, format: parquet}}}}
            tables:
              t: {{input: raw, format: delta, vacuum: 7d, layout: {{partition_by: {column}, target_file_size: 64KiB}}}}
        """).run()
        result = audit_table(project.warehouse / "t")
        assert (result.passed, result.file_count, result.row_count) == (True, file_count, 50_000)
        assert DeltaTable(project.warehouse / "t").metadata().partition_columns == [column]
    assert len(project.files("t")) == 12, "files within the retention must survive the vacuum"
    assert "VACUUM END" in operations(project, "t")


@pytest.mark.platform
@pytest.mark.parametrize("key", ["zorder_by", "cluster_by"])
def test_both_columns_can_skip_files(project, key):
    random = np.random.default_rng(0)
    project.deliver("in.parquet", {name: random.integers(0, 1 << 40, 60_000) for name in "xy"})
    project.declare(f"""
        sources: {{raw: {{path: in.parquet, format: parquet}}}}
        tables: {{t: {{input: raw, format: delta, layout: {{{key}: [x, y], target_file_size: 64KiB}}}}}}
    """).run()
    files = pa.table(DeltaTable(project.warehouse / "t").get_add_actions(flatten=True)).to_pylist()
    for name in "xy":
        assert sum(file[f"min.{name}"] < 1 << 36 for file in files) < 0.7 * len(files)
    assert sum(file["num_records"] for file in files) == 60_000
    assert project.run()["t"].outcome == "unchanged"


@pytest.mark.platform
def test_a_table_changes_between_clustering_and_partitions(project, spark):
    layouts = [(["x"], []), ([], ["y"]), ([], ["y"]), ([], ["x"]), (["y"], []), (["y"], []), ([], [])]
    for partitions, clusters in layouts:
        project.deliver("in.parquet", {"x": [1, 2], "y": [3, 4]})
        project.declare(f"""
            sources: {{raw: {{path: in.parquet, format: parquet}}}}
            tables: {{t: {{input: raw, format: delta, layout: {{partition_by: {partitions}, cluster_by: {clusters}}}}}}}
        """).run()
        name = f"delta.`{project.warehouse / 't'}`"
        detail = spark.sql(f"DESCRIBE DETAIL {name}").first()
        assert (detail.partitionColumns, detail.clusteringColumns) == (partitions, clusters)
        assert sorted(map(tuple, spark.table(name).select("x", "y").collect())) == [(1, 3), (2, 4)]


def test_a_foreign_table_is_compacted_as_no_change_of_data_and_read_as_a_source(project):
    table = project.warehouse / "theirs"
    for number in range(3):
        write_deltalake(
            table, pa.table({"day": [date(2026, 1, 1)], "v": [number]}), partition_by=["day"], mode="append"
        )
    project.declare("""
        sources: {theirs: {path: warehouse/theirs, format: delta, columns: {V: bigint}}}
        tables: {copy: {input: theirs}}
        compact: {tidy: {path: warehouse/theirs}}
    """).run()
    assert audit_table(table).file_count == 1
    assert '"dataChange":true' not in (table / "_delta_log" / f"{3:020d}.json").read_text()
    assert project.rows("theirs") == [(date(2026, 1, 1), number) for number in range(3)]
    assert project.rows("copy") == [(0,), (1,), (2,)]


def test_a_foreign_delta_table_is_never_overwritten(project):
    write_deltalake(project.warehouse / "t", pa.table({"v": [1]}))
    project.deliver("in.parquet", {"v": [2]})
    with pytest.raises(TableError, match="did not write"):
        project.declare(
            "sources: {raw: {path: in.parquet, format: parquet}}\ntables: {t: {input: raw, format: delta}}"
        ).run()


def test_files_that_only_delta_can_rewrite_go_through_optimize(project, spark):
    table = project.warehouse / "t"
    frame = spark.range(4).selectExpr("id AS `my id`", "'a b' AS `my part`").repartition(2)
    frame.write.format("delta").partitionBy("my part").option("delta.columnMapping.mode", "name").save(str(table))
    project.declare("compact: {tidy: {path: warehouse/t}}").run()
    result = audit_table(table)
    assert (result.file_count, result.row_count, operations(project, "t")[-1]) == (1, 4, "OPTIMIZE")


@needs_shared_data
def test_public_tables_as_sources(project):
    counts = {"table-with-dv-small": 8, "table_with_column_mapping": 5, "delta-0.8-empty": 0}
    for number, name in enumerate(counts):
        shutil.copytree(SHARED_DATA / "delta" / name, project.folder / f"s{number}")
    sources = ", ".join(f"s{number}: {{path: s{number}, format: delta}}" for number in range(3))
    tables = ", ".join(f"t{number}: {{input: s{number}}}" for number in range(3))
    project.declare(f"sources: {{{sources}}}\ntables: {{{tables}}}").run()
    assert [len(project.rows(f"t{number}")) for number in range(3)] == list(counts.values())


def test_partitions_that_share_a_folder_are_not_mixed(project):
    table = project.warehouse / "t"
    delta = DeltaTable.create(table, pa.schema({"p": pa.string(), "v": pa.int64()}), partition_by=["p"])
    added = []
    for number, partition in enumerate("aabb"):
        size = project.deliver(f"warehouse/t/{number}.parquet", {"v": [number]}).stat().st_size
        added.append(AddAction(f"{number}.parquet", size, {"p": partition}, 0, True, '{"numRecords": 1}'))
    delta.create_write_transaction(added, "append", delta.schema(), ["p"])
    project.declare("compact: {tidy: {path: warehouse/t}}").run()
    assert project.rows("t", "p, v") == [("a", 0), ("a", 1), ("b", 2), ("b", 3)]
    assert audit_table(table).file_count == 2
