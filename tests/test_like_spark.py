"""The Arrow writer against Spark's own: the same values, types, order and buckets."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from layoutflow_spark import read_table
from layoutflow_spark.sql_text import column
from layoutflow_spark.write.bucketed import bucket_ids, can_hash
from tests.awkward_values import AWKWARD

pytestmark = pytest.mark.jvm
FLAT = [field.name for field in AWKWARD.schema if not pa.types.is_nested(field.type)]


def as_text(frame):
    return [
        tuple(row)
        for row in frame.select(
            *(column(name).cast("string") if name != "raw" else F.hex("raw") for name in frame.columns)
        ).collect()
    ]


@pytest.mark.parametrize(
    "route", ["", "clean: {where: 'true'}", "sql: SELECT * FROM raw"], ids=["arrow only", "collected", "on executors"]
)
def test_values_and_types_equal_sparks(project, spark, route):
    source = project.deliver("in.parquet", AWKWARD)
    project.declare(
        f"timezone: Asia/Tokyo\nsources: {{raw: {{path: in.parquet, format: parquet}}}}\n"
        f"tables: {{t: {{input: raw, {route}}}}}"
    ).run()
    theirs = project.warehouse / "theirs"
    spark.read.parquet(str(source)).coalesce(1).write.parquet(str(theirs))
    ours, stock = (spark.read.parquet(str(path)).orderBy("id") for path in (project.warehouse / "t", theirs))
    assert ours.schema == stock.schema == read_table(spark, project.warehouse / "t").schema
    assert as_text(ours) == as_text(stock)

    def physical(table):
        return [
            (leaf.path, leaf.physical_type, leaf.converted_type)
            for leaf in pq.read_metadata(project.files(table)[0]).schema
        ]

    assert physical("t") == physical("theirs")
    assert project.rows("t", "COLUMNS(*)::VARCHAR") == project.rows("theirs", "COLUMNS(*)::VARCHAR")
    # Statistics that left NaN out would make Spark skip its row.
    assert spark.read.parquet(str(project.warehouse / "t")).where("double > CAST('inf' AS double)").count() == 1


def test_order_equals_sparks(project, spark):
    source = project.deliver("in.parquet", AWKWARD)
    tables = "".join(
        f"\n  t{number}: {{input: raw, layout: {{sort_by: ['{name}', id]}}}}" for number, name in enumerate(FLAT[1:])
    )
    project.declare(f"sources: {{raw: {{path: in.parquet, format: parquet}}}}\ntables:{tables}").run()
    frame = spark.read.parquet(str(source))
    expected = frame.agg(
        *(F.array_sort(F.collect_list(F.struct(column(name).alias("key"), "id"))).getField("id") for name in FLAT[1:])
    ).first()
    assert [pq.read_table(project.files(f"t{number}"))["id"].to_pylist() for number in range(len(FLAT) - 1)] == list(
        expected
    )


def test_buckets_equal_sparks(project, spark):
    random = np.random.default_rng(0)
    rows = AWKWARD.take(random.integers(0, 6, 500))
    rows = rows.append_column("any_bytes", pa.array([random.bytes(length) for length in random.integers(0, 40, 500)]))
    hashable = [field.name for field in rows.schema if can_hash(field.type)]
    keys = [[name] for name in hashable] + [hashable]
    hashes = [F.pmod(F.hash(*map(column, names)), F.lit(997)) for names in keys]
    expected = spark.read.parquet(str(project.deliver("in.parquet", rows))).select(*hashes).collect()
    batch = rows.combine_chunks().to_batches()[0][3:]
    for position, names in enumerate(keys):
        assert bucket_ids([batch[name] for name in names], 997).tolist() == [row[position] for row in expected[3:]], (
            names
        )


def test_a_key_that_only_spark_can_hash_is_found_in_its_bucket(project, spark):
    project.deliver(
        "in.parquet", duckdb.sql("SELECT (range / 4)::DECIMAL(9,2) AS price FROM range(100)").to_arrow_table()
    )
    project.declare(
        "sources: {raw: {path: in.parquet, format: parquet}}\n"
        "tables: {t: {input: raw, layout: {bucket_by: price, buckets: 8}}}"
    ).run()
    assert (
        read_table(spark, project.warehouse / "t").groupBy("price").count().where("price IN (1.25, 7.5)").count() == 2
    )
