"""Tables of five writers, over all their types, look the same to three readers after a compaction."""

import random

import duckdb
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tests.compaction.lake import Lake, as_duckdb_sees, with_bloom_filters
from tests.compaction.writers import WRITERS

pytestmark = pytest.mark.jvm
SPARK_SETTINGS = {
    "spark.sql.parquet.outputTimestampType": ["INT96", "TIMESTAMP_MICROS", "TIMESTAMP_MILLIS"],
    "spark.sql.parquet.writeLegacyFormat": ["false", "true"],
    "spark.sql.parquet.datetimeRebaseModeInWrite": ["CORRECTED", "LEGACY"],
    "parquet.bloom.filter.enabled": ["false", "true"],
}


def is_delta(folder):
    return (folder / "_delta_log").exists()


def live_files(folder):
    return sorted(DeltaTable(folder).file_uris() if is_delta(folder) else map(str, folder.rglob("*.parquet")))


def as_spark_sees(spark, folder):
    from pyspark.errors import PySparkException

    try:
        frame = spark.read.option("mergeSchema", "true").load(str(folder), "delta" if is_delta(folder) else "parquet")
    except Exception as error:
        assert isinstance(error, PySparkException) or "PARQUET_TYPE" in str(error)
        return None
    rows = frame.selectExpr(*(f"string(`{name}`)" for name in sorted(frame.columns))).collect()
    return {field.name: field.jsonValue() for field in frame.schema}, sorted(map(repr, map(tuple, rows)))


def as_pyarrow_sees(files):
    tables = [pq.ParquetFile(file, coerce_int96_timestamp_unit="us").read() for file in files]
    types = {field.name: (field.type, field.metadata) for table in tables for field in table.schema}
    rows = {row["n"]: row for table in tables for row in table.to_pylist()}
    assert len(rows) == sum(map(len, tables))
    return types, {n: repr([row.get(name) for name in sorted(types)]) for n, row in rows.items()}


def views(spark, folder):
    files = live_files(folder)
    with duckdb.connect() as connection:
        names = sorted(connection.read_parquet(files, union_by_name=True).columns)
    return {
        "spark": as_spark_sees(spark, folder),
        "duckdb": as_duckdb_sees(files, names),
        "pyarrow": as_pyarrow_sees(files),
        "bloom filters": with_bloom_filters(files) - {"flag"},  # pyarrow writes none for a boolean.
    }


def check_table(lake, writer, columns, chance):
    """The last file has one more column than the others. None of these tables may be refused. Returns the views."""
    names = chance.sample(sorted(columns), len(columns))
    numbers = chance.sample(range(1000), 45)
    cuts = [0, *sorted(chance.sample(range(6, 40), 2)), 45]
    with lake.engine.sql_settings({key: chance.choice(values) for key, values in SPARK_SETTINGS.items()}):
        for number in range(3):
            written = {name: columns[name] for name in names[: None if number == 2 else -1] or names}
            writer.write(lake.table, written, numbers[cuts[number] : cuts[number + 1]], chance, lake.engine.spark)
    before = views(lake.engine.spark, lake.table)
    lake.run()
    assert len(live_files(lake.table)) == 1
    after = views(lake.engine.spark, lake.table)
    for reader, view in before.items():
        assert after[reader] == view, reader
    return before


def check_writer(project, name, seed, special_tables):
    writer, chance = WRITERS[name], random.Random(f"{name} {seed}")

    def check(label, columns):
        return check_table(Lake(project.folder / label, project.engine, "sort_by: []"), writer, columns, chance)

    seen = check("ordinary", writer.ordinary)
    assert seen["spark"], "Spark must read the ordinary types"
    names = chance.sample(sorted(writer.special), len(writer.special))
    for number in range(min(special_tables, len(names))):
        check(f"special-{number}", {name: writer.special[name] for name in names[number::special_tables]})


@pytest.mark.parametrize("name", WRITERS)
def test_readers_see_the_same_table_after_a_compaction(project, name):
    check_writer(project, name, seed=0, special_tables=1)


@pytest.mark.platform
@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("name", WRITERS)
def test_readers_see_the_same_table_under_more_seeds(project, name, seed):
    check_writer(project, name, seed, special_tables=3)
