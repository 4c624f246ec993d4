import shutil
import subprocess
import sys
from datetime import date

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

from layoutflow.errors import TableError
from layoutflow_spark import read_table
from layoutflow_spark.transforms.query_plan import executed_plan

pytestmark = pytest.mark.jvm

JOIN_IN_A_NEW_PROCESS = """
from pyspark.sql import SparkSession
from layoutflow_spark import read_table
conf = {"spark.sql.autoBroadcastJoinThreshold": -1, "spark.ui.enabled": False}
spark = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
joined = read_table(spark, "warehouse/a").join(read_table(spark, "warehouse/b"), "k")
print(len(joined.collect()), "rows")
joined.explain()
"""


def declare(project, **layouts):
    tables = "".join(f"\n  {name}: {{input: raw, layout: {layout}}}" for name, layout in layouts.items())
    return project.declare(f"sources: {{raw: {{path: in, format: parquet}}}}\ntables:{tables}")


@pytest.mark.platform
def test_a_new_process_joins_without_exchange_or_sort(project):
    project.deliver("in/1.parquet", {"k": [f"key {n}" for n in range(500)]})
    declare(project, a="{bucket_by: k, buckets: 8}", b="{bucket_by: k, buckets: 8}").run()
    # What the file says now must not matter: only the commit knows how the files were written.
    declare(project, a="{bucket_by: k, buckets: 4}", b="{bucket_by: k, buckets: 8}")
    output = subprocess.run(
        [sys.executable, "-c", JOIN_IN_A_NEW_PROCESS], cwd=project.folder, capture_output=True, text=True, check=True
    ).stdout
    assert "500 rows" in output and "SortMergeJoin" in output
    assert "Exchange" not in output and "Sort [" not in output


@pytest.mark.platform
def test_200_buckets_from_200_tasks_are_200_files(project):
    project.deliver("in/1.parquet", {"k": range(20_000)})
    project.declare("""
        sources: {raw: {path: in, format: parquet}}
        tables:
          t: {input: raw, sql: "SELECT /*+ REPARTITION(200) */ * FROM raw", layout: {bucket_by: k, buckets: 200}}
    """).run()
    assert len(project.files("t")) == 200
    assert project.rows("t", "count(*)") == [(20_000,)]


def test_a_window_on_the_bucket_key_needs_no_shuffle_and_stray_files_are_refused(project, spark):
    project.deliver("in/1.parquet", {"k": [1, 1, 2], "p": ["01", "1", "1"]})
    declare(project, t="{bucket_by: k, buckets: 2, partition_by: p}").run()
    counted = read_table(spark, project.warehouse / "t").withColumn("n", F.count("*").over(Window.partitionBy("k")))
    assert sorted(map(tuple, counted.collect())) == [(1, "01", 2), (1, "1", 2), (2, "1", 1)]
    assert executed_plan(counted).exchanges == 0
    file = project.files("t")[0]
    shutil.copy(file, file.with_name("part-00000-x_00007.c000.parquet"))
    with pytest.raises(TableError, match="disagrees with the table's commits"):
        read_table(spark, project.warehouse / "t")


def test_a_date_filter_reads_only_its_partition(project, spark):
    project.deliver("in/1.parquet", {"day": [date(2026, 1, n) for n in (1, 2, 3)], "v": [1, 2, 3]})
    declare(project, t="{partition_by: day}").run()
    for frame in (read_table(spark, project.warehouse / "t"), spark.read.parquet(str(project.warehouse / "t"))):
        filtered = frame.where("day = '2026-01-02'").select("v")
        assert [row.v for row in filtered.collect()] == [2]
        assert executed_plan(filtered).files_scanned == 1


def test_a_warehouse_may_have_glob_characters_and_quotes_in_its_path(project, spark, tmp_path):
    project.__init__(tmp_path / "it's [a] 100% {odd} dir", project.engine)
    project.deliver("in/1.parquet", {"k": [1, 2], "p": ["a b", "c"]})
    declare(project, plain="{partition_by: p}", bucketed="{bucket_by: k, buckets: 2}").run()
    for name in ("plain", "bucketed"):
        assert sorted(map(tuple, read_table(spark, project.warehouse / name).collect())) == [(1, "a b"), (2, "c")]
