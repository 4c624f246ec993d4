"""What a careful engineer writes by hand. Run under spark-submit: RECIPE, and its arguments as JSON."""

import json
import math
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

spark = SparkSession.builder.config("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS").getOrCreate()


def read(source: dict[str, Any]) -> DataFrame:
    if source["format"] != "csv":
        return spark.read.format(source["format"]).load(source["path"])
    return spark.read.csv(source["path"], ", ".join(map(" ".join, source["columns"].items())), header=True)


def rebalance(source: dict[str, Any], out: str, keys: list[str], target: int, order: list[str] | None = None) -> None:
    spark.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", target)
    rows = read(source).hint("rebalance", *keys)
    (rows.sortWithinPartitions(*keys, *order) if order else rows).write.partitionBy(*keys).parquet(out)


def by_range(source: dict[str, Any], out: str, keys: list[str], target: int) -> None:
    read(source).repartitionByRange(*keys).write.partitionBy(*keys).parquet(out)


def tuned_rebalance(source: dict[str, Any], out: str, keys: list[str], target: int) -> None:
    """Tries once, scales the advisory size by how far the hottest partition's files were off, and writes again."""
    rebalance(source, f"{out}-trial", keys, target)
    folders = [
        [file.stat().st_size for file in folder.glob("*.parquet")] for folder in Path(f"{out}-trial").rglob("*=*")
    ]
    hottest = sorted(max(folders, key=sum))
    rebalance(source, out, keys, round(target * target / hottest[len(hottest) // 2]))


def several(calls: list[list[Any]]) -> None:
    spark.conf.set("spark.sql.files.maxPartitionBytes", "4m")
    spark.conf.set("spark.sql.adaptive.coalescePartitions.minPartitionSize", "1")
    for recipe, *arguments in calls:
        globals()[recipe](*arguments)


def bucketed(source: dict[str, Any], out: str, key: str, count: int) -> None:
    read(source).repartition(count, key).write.bucketBy(count, key).sortBy(key).option("path", out).saveAsTable("t")


def clean(source: dict[str, Any], out: str, is_small: bool = True) -> None:
    rows = (
        read(source).withColumn("dept", F.lower(F.trim("dept"))).withColumn("day", F.to_date("ts")).where("bytes >= 0")
    )
    (rows.coalesce(1) if is_small else rows).write.parquet(out)


def all_days(folder: str, out: str) -> None:
    day = F.to_date(F.substring_index(F.col("_metadata.file_name"), ".", 1))
    spark.read.parquet(folder).withColumn("_batch", day).coalesce(1).write.parquet(out)


def user_totals(source: dict[str, Any], out: str) -> None:
    read(source).groupBy("user_id").agg(F.count("*").alias("hits"), F.sum("bytes").alias("bytes")).write.parquet(out)


def with_users(source: dict[str, Any], users: dict[str, Any], out: str) -> None:
    read(source).join(read(users), "user_id").write.parquet(out)


def daily_partitions(source: dict[str, Any], out: str) -> None:
    read(source).hint("rebalance", "day").sortWithinPartitions("day", "user_id").write.partitionBy("day").parquet(out)


def daily_totals(source: dict[str, Any], out: str) -> None:
    totals = read(source).groupBy("day", "dept").agg(F.count("*").alias("hits"), F.sum("bytes").alias("bytes"))
    totals.repartition("day").write.partitionBy("day").parquet(out)


def rewrite(path: str, keys: list[str], target: int) -> None:
    rebalance({"format": "parquet", "path": path}, f"{path}-new", keys, target)
    _swap_in(path)


def relayout(path: str, key: str, order: str, target: int, by_range: bool) -> None:
    """Writes the table beside itself in a new order and file size, and swaps the folders.

    Ranges give files that do not overlap, as ours. REBALANCE sorts only each file, but needs no pass for a sample.
    """
    rows = spark.read.parquet(path)
    if by_range:
        size = sum(file.stat().st_size for file in Path(path).rglob("*.parquet"))
        rows = rows.repartitionByRange(math.ceil(size / target), key, order)
    else:
        spark.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", target)
        rows = rows.hint("rebalance", key)
    rows.sortWithinPartitions(key, order).write.partitionBy(key).parquet(f"{path}-new")
    _swap_in(path)


def _swap_in(path: str) -> None:
    shutil.rmtree(path)
    Path(f"{path}-new").rename(path)


def optimize(path: str) -> None:
    spark.sql(f"OPTIMIZE delta.`{path}`").collect()


def optimized_write(source: dict[str, Any], out: str, keys: list[str], target: int) -> None:
    spark.conf.set("spark.databricks.delta.optimizeWrite.binSize", f"{math.ceil(target / 2**20)}m")
    read(source).write.format("delta").option("optimizeWrite", "true").partitionBy(*keys).save(out)


def count(path: str) -> int:
    return spark.read.parquet(path).count()


def joins(warehouse: str, rounds: int) -> dict[str, list[float]]:
    from layoutflow_spark import read_table

    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", -1)
    seconds: dict[str, list[float]] = {"bucketed": [], "plain": []}
    answers = set()
    for _ in range(rounds + 1):
        for kind, times in seconds.items():
            started = time.perf_counter()
            joined = read_table(spark, f"{warehouse}/{kind}_logs").join(
                read_table(spark, f"{warehouse}/{kind}_users"), "user_id"
            )
            answers.add(joined.agg(F.count("*"), F.sum(F.col("bytes") + F.col("age"))).first())
            times.append(time.perf_counter() - started)
    assert len(answers) == 1
    return {kind: times[1:] for kind, times in seconds.items()}


def bare_read(source: dict[str, Any]) -> float:
    """Seconds to parse every column, in a session that is up and has run a job."""
    spark.range(9).collect()
    started = time.perf_counter()
    read(source).write.format("noop").mode("overwrite").save()
    return time.perf_counter() - started


def careful_read(source: dict[str, Any]) -> float:
    """The same with layoutflow's reader on the executors, its workers' start included."""
    from datetime import date

    from layoutflow import Pipeline
    from layoutflow.plan.deliveries import find_delivery
    from layoutflow_spark.read.sources import Tally, plan_read
    from layoutflow_spark.tasks import Workers

    spark.range(9).collect()
    pipeline = Pipeline.model_validate(
        {"name": "p", "warehouse": "w", "sources": {"raw": source}, "tables": {"t": {"input": "raw"}}}
    )
    started, workers = time.perf_counter(), Workers(spark.sparkContext, spark.sparkContext.defaultParallelism)
    delivery = find_delivery(pipeline, "raw", date.today())
    plan = plan_read(
        pipeline.sources["raw"], delivery, timezone="UTC", parallelism=workers.parallelism, run=workers.map
    )
    assert sum(workers.map(lambda task: sum(map(len, task.read(print, Tally()))), plan.tasks))
    return time.perf_counter() - started


def merge_without_literals(path: str, region: str, rounds: int) -> int:
    conflicts = 0
    for number in range(rounds):
        spark.range(100).selectExpr("id", f"'{region}' AS region", f"{number} AS at").createOrReplaceTempView("s")
        try:
            spark.sql(
                f"MERGE INTO delta.`{path}` t USING s ON t.region = s.region AND t.id = s.id WHEN MATCHED THEN "
                "UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
            )
        except Exception as error:
            if "DELTA_CONCURRENT" not in str(error):
                raise
            conflicts += 1
    return conflicts


if __name__ == "__main__":
    print("ANSWER", json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
