"""What one file cannot hold exactly is refused, by a dry run too, and stays as it is."""

import datetime as dt
import hashlib
import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from layoutflow import audit_table
from layoutflow.cli.commands import app
from layoutflow.errors import TableError
from layoutflow.model.pipeline import Compaction
from layoutflow.model.table_ref import PathRef
from layoutflow.plan.compaction import plan_compaction
from tests.compaction.lake import Lake, restate

DAY = dt.datetime(2026, 1, 5)


def with_id(name, field_id):
    return pa.table([[1]], pa.schema([pa.field(name, pa.int64(), metadata={"PARQUET:field_id": str(field_id)})]))


def noted(rows, **keys):
    return pa.table(rows).replace_schema_metadata({key.replace("_", "."): value for key, value in keys.items()})


def geometry(crs):
    return noted({"g": [b""]}, geo=json.dumps({"columns": {"g": {"encoding": "WKB", "crs": crs}}}))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("_spark_metadata/0", "streaming sink"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_layoutflow/orders/state.json", "layoutflow warehouse"),
        ("part-00000-abc_00003.c000.snappy.parquet", "a bucket's file"),
        ("000001_0", "not_bucketed"),
        ("000001_0_copy_1", "not_bucketed"),
        ("20260105_100000_00001_abcde_bucket-00001", "not_bucketed"),
    ],
)
def test_files_whose_names_mean_something_are_refused(lake, name, words):
    for path in ("0.parquet", "1.parquet", name):
        lake.put(path, {"v": [1]})
    lake.assert_refused(words)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({"v": [1]}, {"v": ["text"]}, "'v' is INT64 in 0.parquet and BYTE_ARRAY STRING in 1.parquet"),
        ({"v": [b"raw"]}, {"v": ["text"]}, "'v' is BYTE_ARRAY in"),
        ({"s": [{"t": DAY}]}, {"s": [{"t": DAY.replace(tzinfo=dt.UTC)}]}, r"'s.t' is .*local.* and .*UTC"),
        ({"id": [1], "userId": [5]}, {"id": [2], "userid": [7]}, "'userId' in 0.parquet is 'userid' in 1.parquet"),
        ({"s": [{"A": 1}]}, {"s": [{"a": 1}]}, "'s.A' in 0.parquet is 's.a'"),
        (with_id("v", 1), with_id("v", 2), "'v' is INT64 with field id 1"),
        ({"v": pa.array([1], pa.duration("s"))}, {"v": pa.array([1], pa.duration("ms"))}, r"'v' is duration\[s\]"),
        ({"d": [DAY]}, noted({"d": [DAY]}, org_apache_spark_version="2.4.8"), "different calendars .* 'd'"),
        (noted({"d": [DAY]}, writer_time_zone="UTC"), noted({"d": [DAY]}, writer_time_zone="CET"), "time zones"),
        (geometry("EPSG:4326"), geometry("EPSG:3857"), "'g' has another encoding or CRS"),
        (geometry("EPSG:4326"), {"g": [b""]}, "'g' is a geometry in some files"),
    ],
)
def test_a_difference_that_one_file_cannot_hold_names_its_column(lake, first, second, words):
    lake.put("0.parquet", first)
    lake.put("1.parquet", second)
    lake.assert_refused(words)


def test_int96_of_two_writers_that_hive_reads_differently_is_refused(lake):
    for number, writer in enumerate(("parquet-mr version 1.13.1", "impala version 4.0")):
        restate(lake.put(f"{number}.parquet", {"ts": [DAY]}, use_deprecated_int96_timestamps=True), created_by=writer)
    lake.assert_refused("'ts' is INT96, which Hive reads")


def test_variants_that_are_shredded_differently_are_refused(lake):
    for name in "ab":
        lake.put_query(f"{name}.parquet", f"SELECT {{'{name}': 1}}::VARIANT AS v")
    lake.assert_refused("'v' is laid out differently")


def test_more_categories_than_pandas_could_read_back_are_refused(lake):
    for number in range(2):
        frame = pd.DataFrame({"city": pd.Categorical([f"{number}-{city}" for city in range(100)])})
        frame.to_parquet(lake.table / f"{number}.parquet")
    lake.assert_refused("'city' has 200 categories")


def test_an_index_that_only_the_footer_holds_is_refused(lake):
    for number in range(2):
        pd.DataFrame({"v": [1]}, pd.RangeIndex(number, number + 1, name="id")).to_parquet(
            lake.table / f"{number}.parquet"
        )
    lake.assert_refused("pandas index 'id'")


def test_two_polars_enums_are_refused(lake):
    for member in "ab":
        pl.DataFrame({"e": pl.Series([member], dtype=pl.Enum([member]))}).write_parquet(
            lake.table / f"{member}.parquet"
        )
    lake.assert_refused("to Arrow, 'e' is")


@pytest.mark.parametrize("content", [b"", b"id\n1\n", b"PAR1" + b"\xff" * 9 + b"\x09\0\0\0PAR1"])
def test_a_file_that_is_not_parquet_is_refused(lake, content):
    lake.put("0.parquet", {"v": [1]})
    (lake.table / "1.parquet").write_bytes(content)
    lake.assert_refused("1.parquet is not readable Parquet")


def test_values_that_pyarrow_cannot_read_stop_the_run(lake):
    for number in range(2):
        lake.put_query(f"{number}.parquet", "SELECT n, if(n = 1, NULL, [n, 1])::INT[2] AS pair FROM range(3) t(n)")
    lake.assert_refused("cannot read the values of 'pair'")


def test_a_damaged_page_is_not_given_a_fresh_checksum(lake):
    for number in range(2):
        file = lake.put(f"{number}.parquet", {"v": ["a", "right", "z"]}, compression="none", write_page_checksum=True)
    file.write_bytes(file.read_bytes().replace(b"right", b"wrong"))
    lake.assert_refused("cannot read the values of 'v'")


@pytest.mark.parametrize("pattern", ["{}.parquet", "{}/part-0.parquet"])
def test_unrelated_tables_are_refused_and_the_audit_does_not_advise_joining_them(lake, pattern):
    for table, column in (("customers", "email"), ("products", "price"), ("stores", "city")):
        lake.put(pattern.format(table), {"id": [1], "name": ["x"], column: ["y"]})
        lake.put(pattern.format(table).replace(".parquet", "-1.parquet"), {"id": [2], "name": ["x"], column: ["y"]})
    lake.assert_refused("seem to be different tables")
    remedies = {found.code: found.remedy for found in audit_table(lake.table).findings}
    assert "different tables" in remedies["small_files"]
    assert not any("layoutflow compact" in remedy for remedy in remedies.values())


def test_a_small_table_whose_columns_a_wide_one_has_too_is_another_table(lake):
    lake.put("customers.parquet", {name: ["x"] for name in ("id", "name", "email", "city", "phone")})
    narrow = lake.put("regions.parquet", {"id": ["1"], "name": ["north"]})
    lake.assert_refused("customers.parquet and regions.parquet .* different tables")
    narrow.rename(lake.table / "customers-2019.parquet")
    lake.compacted()
    assert lake.rows("t", "name, city") == [("north", None), ("x", "x")]


def test_a_table_that_dropped_one_column_and_gained_another_is_one_table(lake):
    lake.put("part-0-9f3e.parquet", {"id": [1], "name": ["x"], "old": [1]})
    lake.put("part-1-abcd.parquet", {"id": [2], "name": ["y"], "new": [2]})
    assert "layoutflow compact" in audit_table(lake.table).findings[0].remedy
    lake.compacted()
    assert lake.rows("t") == [(1, "x", 1, None), (2, "y", None, 2)]


def test_hives_names_are_compacted_once_the_user_says_that_they_are_no_buckets(tmp_path):
    lake = Lake(tmp_path, settings="not_bucketed: true")
    for number in range(2):
        lake.put(f"00000{number}_0", {"v": [number]})
    dry_run = CliRunner().invoke(app, ["compact", str(lake.table), "--not-bucketed", "--dry-run"])
    assert (dry_run.exit_code, "about 1 file(s)" in dry_run.stdout) == (0, True)
    assert [lake.compacted()] == list(lake.table.iterdir())
    assert lake.rows("t") == [(0,), (1,)]


def test_our_own_rejects_are_refused(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: int}}}
        tables: {events: {input: raw, mode: append, max_rejected: 5}}
    """)
    for day in ("2026-01-05", "2026-01-06"):
        project.deliver(f"in/{day}.csv", [(1,), ("bad",)], "id")
        project.run(day)
    path = str(project.warehouse / "events_rejects")
    assert audit_table(path).findings == (), "so nothing advises it"
    with pytest.raises(TableError, match="holds the rejected rows of"):
        plan_compaction(PathRef(path), Compaction(path=path))


@pytest.mark.parametrize("target", ["d=1", "d=1/0.parquet"])
def test_a_link_within_the_table_is_refused(lake, target):
    for number in range(2):
        lake.put(f"d=1/{number}.parquet", {"id": [number]})
    (lake.table / "latest").symlink_to(target)
    lake.assert_refused("a link makes")


def test_a_dictionary_larger_than_the_target_is_not_repeated_in_thousands_of_files(lake):
    names = [hashlib.sha256(bytes(str(number), "ascii")).hexdigest() for number in range(4000)]
    lake.put("0.parquet", {"name": pa.array(names).dictionary_encode()})
    before = lake.contents()
    with pytest.raises(TableError, match="would grow over 20 times"):
        lake.run()
    assert lake.contents() == before
