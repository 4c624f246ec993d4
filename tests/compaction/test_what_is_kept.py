"""The new files say all that the old ones said."""

import datetime as dt
import json
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow import audit_table
from layoutflow.errors import TableError
from layoutflow.layout.parquet.footer import FooterTemplate
from tests.compaction.lake import Lake, as_duckdb_sees, restate, stored_schema, with_bloom_filters

INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}
SPARK_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"
PARQUET_MR = "parquet-mr version 1.13.1 (build db4183109d5b734ec5930d870cdae161e408ddba)"


def spark_schema(**types):
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in types.items()]
    return {SPARK_SCHEMA: json.dumps({"type": "struct", "fields": fields}), "org.apache.spark.version": "4.1.0"}


@pytest.mark.parametrize(
    ("value", "type_name"),
    [
        ("INTERVAL (n) MONTH + INTERVAL 3 DAY", "INTERVAL"),
        ("format('POINT({} 1)', n)::GEOMETRY", "GEOMETRY"),
        ("{'a': n}::VARIANT", "VARIANT"),
        ("md5(n::VARCHAR)::UUID", "UUID"),
        ("to_json([n])", "JSON"),
        ("(n - 0.25)::DECIMAL(20, 2)", "DECIMAL(20,2)"),
        ("TIMETZ '01:02:03+00'", "TIME WITH TIME ZONE"),
    ],
)
def test_a_type_that_pyarrow_cannot_write_is_kept(lake, value, type_name):
    files = [
        lake.put_query(f"{n}.parquet", f"SELECT {value} AS v FROM (SELECT {n} AS n)", ", GEOPARQUET_VERSION 'NONE'")
        for n in range(2)
    ]
    schema, seen = stored_schema(files[0]), as_duckdb_sees(files)
    assert seen[0]["v"].startswith(type_name)
    file = lake.compacted()
    assert (stored_schema(file), as_duckdb_sees([file])) == (schema, seen)


def test_an_enum_stays_text(lake):
    for status in (b"PAID", b"NEW"):
        restate(lake.put(f"{status.decode()}.parquet", {"status": [status]}, store_schema=False), converted_type=4)
    assert as_duckdb_sees([lake.compacted()]) == ({"status": "VARCHAR"}, [("NEW",), ("PAID",)])


def test_a_column_whose_order_pyarrow_does_not_know_gets_no_bounds(lake):
    for days in (1, 256):
        lake.put_query(f"{days}.parquet", f"SELECT INTERVAL {days} DAY AS span, {days} AS n")
    bounds = duckdb.execute("SELECT stats_max_value FROM parquet_metadata(?)", [str(lake.compacted())]).fetchall()
    assert bounds == [(None,), ("256",)]


def test_geoparquet_gets_a_box_around_all_files(lake):
    for n in range(2):
        lake.put_query(f"{n}.parquet", f"SELECT 'POINT({n} {n + 5})'::GEOMETRY AS g", ", GEOPARQUET_VERSION 'V1'")
    file = lake.compacted()
    assert json.loads(pq.read_metadata(file).metadata[b"geo"])["columns"]["g"]["bbox"] == [0, 5, 1, 6]
    columns, rows = as_duckdb_sees([file])
    assert columns["g"].startswith("GEOMETRY") and rows == [("POINT (0 5)",), ("POINT (1 6)",)]


def test_int96_keeps_its_years_and_its_nanoseconds_at_once(lake):
    lake.put("0.parquet", {"ts": pa.array([dt.datetime(9999, 12, 31)], pa.timestamp("us"))}, **INT96)
    lake.put("1.parquet", {"ts": pa.array([1_000_000_001], pa.timestamp("ns"))}, **INT96)
    file = lake.compacted()
    assert pq.read_metadata(file).schema.column(0).physical_type == "INT96"
    assert lake.rows("t") == [(dt.datetime(1970, 1, 1, 0, 0, 1),), (dt.datetime(9999, 12, 31),)]
    assert pq.read_table(file)["ts"][1].value == 1_000_000_001


def test_int96_sorts_by_time(tmp_path):
    lake = Lake(tmp_path, settings="sort_by: [ts]")
    times = [None, dt.datetime(1, 1, 1), *(dt.datetime(2026, 1, day, hour) for day in (1, 2) for hour in (0, 7, 23))]
    for number in range(2):
        lake.put(f"{number}.parquet", {"ts": pa.array(times[number::2][::-1], pa.timestamp("us"))}, **INT96)
    assert pq.read_table(lake.compacted(), coerce_int96_timestamp_unit="us")["ts"].to_pylist() == times


def test_int96_keeps_the_writers_name_that_hive_goes_by(lake):
    for number in range(2):
        restate(lake.put(f"{number}.parquet", {"ts": [dt.datetime(2026, 1, 5)]}, **INT96), created_by=PARQUET_MR)
    query = "SELECT created_by FROM parquet_file_metadata(?)"
    assert duckdb.execute(query, [str(lake.compacted())]).fetchall() == [(PARQUET_MR,)]


def test_bloom_filters_are_kept_and_work(lake):
    for n in range(2):
        lake.put(f"{n}.parquet", {"id": [f"a{n}", f"z{n}"], "other": [1, 2]}, bloom_filter_options={"id": True})
    file = lake.compacted()
    assert with_bloom_filters([file]) == {"id"}
    probe = "SELECT bloom_filter_excludes FROM parquet_bloom_probe(?, 'id', ?)"
    assert [duckdb.execute(probe, [str(file), key]).fetchone()[0] for key in ("a0", "z1", "m")] == [False, False, True]


@pytest.mark.parametrize("other", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_files_that_differ_only_in_arrows_view_are_joined(lake, other):
    lake.put("a.parquet", {"id": [1], "note": ["w"]})
    lake.put("b.parquet", {"id": [2], "note": pa.array(["x"], other)})
    assert pq.read_table(lake.compacted()) == pa.table({"id": [1, 2], "note": ["w", "x"]})


def test_files_of_three_writers_are_joined(lake):
    lake.put_query("0.parquet", "SELECT 0::BIGINT AS id, ['a'] AS tags, DATE '2026-01-05' AS day")
    pl.DataFrame({"id": [1], "tags": [["b"]], "day": [dt.date(2026, 1, 6)]}).write_parquet(lake.table / "1.parquet")
    lake.put("2.parquet", {"day": [None], "tags": [[]], "id": [2]}, use_compliant_nested_type=False)
    file = lake.compacted()
    expected = {"id": [0, 1, 2], "tags": [["a"], ["b"], []], "day": [dt.date(2026, 1, 5), dt.date(2026, 1, 6), None]}
    assert pq.read_table(file).to_pydict() == pl.read_parquet(file).to_dict(as_series=False) == expected


def test_added_columns_and_struct_fields_are_null_in_older_rows(lake):
    required = pa.schema(
        [
            ("s", pa.list_(pa.struct([("a", pa.int64()), pa.field("b", pa.string(), False)]))),
            pa.field("n", pa.int64(), False),
        ]
    )
    lake.put("0.parquet", {"s": [[{"a": 1}, None]]})
    lake.put("1.parquet", pa.table({"s": [[{"a": 2, "b": "x"}]], "n": [7]}, required))
    expected = [{"s": [{"a": 1, "b": None}, None], "n": None}, {"s": [{"a": 2, "b": "x"}], "n": 7}]
    file = lake.compacted()
    assert pq.read_table(file).to_pylist() == pl.read_parquet(file).to_dicts() == expected


def test_each_partition_keeps_its_own_schema(lake):
    for number in range(2):
        lake.put(f"year=1/{number}.parquet", {"v": pa.array([number], pa.int32())})
        lake.put(f"year=2/{number}.parquet", {"v": [Decimal(number)], "later": ["x"]})
    before = [stored_schema(lake.table / f"year={year}/0.parquet") for year in (1, 2)]
    report = lake.run()["tidy"].write
    assert list(map(stored_schema, lake.files("t"))) == before
    assert (report.partitions, report.files, report.removed_files) == (2, 2, 4)


def test_sparks_schema_names_the_columns_of_all_files(lake):
    lake.put("0.parquet", {"id": [1]}, keys=spark_schema(id="long"))
    lake.put("1.parquet", {"id": [2], "span": [3]}, keys=spark_schema(id="long", span="interval day"))
    keys = pq.read_metadata(lake.compacted()).metadata
    assert json.loads(keys[SPARK_SCHEMA.encode()]) == json.loads(
        spark_schema(id="long", span="interval day")[SPARK_SCHEMA]
    )
    assert keys[b"org.apache.spark.version"] == b"4.1.0"


def test_sparks_schema_does_not_hide_another_writers_column(lake):
    lake.put("0.parquet", {"id": [1]}, keys=spark_schema(id="long"))
    lake.put("1.parquet", {"id": [2], "later": [3]})
    assert SPARK_SCHEMA.encode() not in pq.read_metadata(lake.compacted()).metadata


def test_a_key_is_kept_if_all_files_agree_on_it(lake):
    for number in range(2):
        lake.put(f"{number}.parquet", {"v": [number]}, keys={"owner": "sales", "task": str(number)})
    assert pq.read_table(lake.compacted()).schema.metadata == {b"owner": b"sales"}


def test_pandas_keeps_its_dtypes_whatever_the_files_lengths(lake):
    sizes = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)
    frames = [
        pd.DataFrame({"n": pd.array(values, "Int64"), "size": pd.Series(["large"] * len(values), dtype=sizes)})
        for values in ([2**60 + 1, None], [1, 2, None])
    ]
    for number, frame in enumerate(frames):
        frame.to_parquet(lake.table / f"{number}.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(lake.compacted()), pd.concat(frames, ignore_index=True))


def test_empty_files_leave_one_with_the_schema(lake):
    files = [lake.put(f"{name}.parquet", {"id": pa.array([], pa.int64())}) for name in "ab"]
    schema = stored_schema(files[0])
    assert stored_schema(lake.compacted()) == schema
    assert lake.rows("t") == []


def test_emrs_folder_markers_are_ignored(lake):
    for name in ("dt=1/a", "dt=1/b", "dt=2/a"):
        lake.put(f"{name}.parquet", {"v": [1]})
        (lake.table / f"{name[:4]}_$folder$").touch()
    audit = audit_table(lake.table)
    assert (audit.file_count, audit.row_count, [found.code for found in audit.findings]) == (3, 3, ["small_files"])
    lake.run()
    assert (len(lake.files("t")), len(list(lake.table.glob("*_$folder$")))) == (2, 2)


def test_a_new_file_without_the_originals_footer_is_not_published(lake, monkeypatch):
    files = [lake.put(f"{number}.parquet", {"v": ["text"]}) for number in range(2)]
    monkeypatch.setattr(FooterTemplate, "applied_to", lambda template, footer: footer)
    with pytest.raises(TableError, match="does not have the originals' schema"):
        lake.run()
    assert lake.files("t") == files


@pytest.mark.jvm
def test_sparks_own_types_codec_and_bloom_filter_are_kept(lake, spark):
    query = """SELECT id, TIMESTAMP '2026-01-05 10:00:00' AS seen_at, TIMESTAMP_NTZ '9999-12-31 00:00:00' AS local_time,
               parse_json('{"a": 1}') AS v FROM range(0, 2, 1, 2)"""
    options = {"compression": "lz4", "parquet.bloom.filter.enabled#id": "true"}
    with lake.engine.sql_settings({"spark.sql.parquet.outputTimestampType": "INT96"}):
        lake.engine.spark.sql(query).write.options(**options).parquet(str(lake.table), mode="append")
    files = lake.files("t")
    schema, seen, created_by = stored_schema(files[0]), as_duckdb_sees(files), pq.read_metadata(files[0]).created_by
    file = lake.compacted()
    assert (stored_schema(file), as_duckdb_sees([file]), pq.read_metadata(file).created_by) == (
        schema,
        seen,
        created_by,
    )
    assert with_bloom_filters([file]) == {"id"}
    found = spark.read.parquet(str(lake.table)).where("id = 1").selectExpr("string(local_time)", "string(v)")
    assert list(map(tuple, found.collect())) == [("9999-12-31 00:00:00", '{"a":1}')]


@pytest.mark.parametrize("stem", ["data", "sales", "zz", "part-0000", "0"])
@pytest.mark.parametrize("is_large_first", [False, True])
def test_readers_that_go_by_the_first_file_see_the_same_columns(lake, stem, is_large_first):
    large = {"id": np.random.default_rng(0).integers(1 << 60, size=6000)}
    for number, rows in enumerate([large, {"id": [1]}, {"id": [2]}][:: 1 if is_large_first else -1]):
        lake.put(f"{stem}{number}.parquet", rows if number else rows | {"new": ["x"] * len(rows["id"])})
    before = pq.read_table(lake.table).sort_by("id")
    lake.run()
    assert len(lake.files("t")) == 2
    assert before.column_names == ["id", "new"]
    assert pq.read_table(lake.table).sort_by("id") == before


def test_a_type_that_only_polars_has_is_audited_and_left_alone(lake):
    for number in (1, 2):
        pl.DataFrame({"x": pl.Series([number], dtype=pl.Int128)}).write_parquet(lake.table / f"{number}.parquet")
    result = audit_table(lake.table)
    assert (result.row_count, [found.code for found in result.findings]) == (2, ["small_files"])
    lake.assert_refused("a type or encoding that pyarrow lacks")


def test_no_one_gains_access_to_rows(lake):
    for number, mode in enumerate((0o664, 0o640)):
        lake.put(f"{number}.parquet", {"id": [number]}).chmod(mode)
    assert lake.compacted().stat().st_mode & 0o777 == 0o640


def test_encodings_that_keep_a_table_small_are_kept(lake):
    encodings = {"id": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY", "x": "BYTE_STREAM_SPLIT"}
    for start in (0, 5000):
        keys = range(start, start + 5000)
        rows = {"id": keys, "text": [f"user-{key:09d}" for key in keys], "x": list(map(float, keys))}
        lake.put(f"{start}.parquet", rows, use_dictionary=False, column_encoding=encodings)
    before = as_duckdb_sees(lake.files("t"))
    group = pq.read_metadata(file := lake.compacted()).row_group(0)
    assert all(name in group.column(at).encodings for at, name in enumerate(encodings.values()))
    assert as_duckdb_sees([file]) == before
