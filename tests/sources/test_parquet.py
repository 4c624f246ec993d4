import io
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow.errors import DataError
from layoutflow.formats.parquet.listing import list_parquet
from layoutflow.layout.parquet import thrift
from layoutflow.model.column_types import to_columns, to_schema

LEGACY = {"org.apache.spark.version": "3.5.0", "org.apache.spark.legacyDateTime": ""}


def written(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def as_int96(**columns):
    return written(pa.table(columns), use_deprecated_int96_timestamps=True, store_schema=False)


def test_plain_files_are_unchanged_and_counted(read):
    columns = {"n": "int", "at": "timestamp", "m": "map<string,array<int>>", "s": "struct<d:date>"}
    values = [[1, None], [datetime(2026, 1, 1), None], [[("k", [1, None])], None], [{"d": date.min}, None]]
    table = pa.table(values, to_schema(columns))
    outcome = read({"1.parquet": table, "2.parquet": table}, "parquet")
    assert outcome.table == pa.concat_tables([table, table])
    assert outcome.plan.plain_parquet_rows == 4


@pytest.mark.parametrize("name", ["_x.parquet", "x[1].parquet", "k=1/x.parquet"])
def test_names_that_spark_treats_specially_are_not_plain(read, name):
    outcome = read({name: pa.table({"n": [1]})}, "parquet", columns={"n": "bigint"})
    assert (outcome.rows, outcome.plan.plain_parquet_rows) == ([(1,)], None)


def test_differing_files_and_hive_folders_are_united(read):
    files = {
        "k=01/1.parquet": pa.table({"n": pa.array([1], pa.int16()), "s": [{"a": 1}], "d": [Decimal("1.5")]}),
        "k=__HIVE_DEFAULT_PARTITION__/2.parquet": pa.table({"s": [{"b": "x"}], "N": [2**40], "d": [Decimal("10")]}),
        "k=a%2Fb/3.parquet": pa.table({"n": pa.nulls(1), "extra": pa.array(["e"]).dictionary_encode()}),
    }
    outcome = read(files, "parquet")
    assert outcome.rows == [
        (1, {"a": 1, "b": None}, Decimal("1.5"), None, "01"),
        (2**40, {"a": None, "b": "x"}, Decimal(10), None, None),
        (None, None, None, "e", "a/b"),
    ]
    assert outcome.plan.plain_parquet_rows is None


def test_types_that_spark_lacks_are_widened(read):
    table = pa.table(
        {
            "u": pa.array([2**64 - 1], pa.uint64()),
            "l": pa.array([["x"]], pa.large_list(pa.large_string())),
            "f": pa.array([[1, 2]], pa.list_(pa.uint8(), 2)),
            "b": pa.array([b"ab"], pa.binary(2)),
            "t": pa.array([1], pa.timestamp("ms", "Asia/Tokyo")),
        }
    )
    assert read(table, "parquet").rows == [(2**64 - 1, ["x"], [1, 2], b"ab", datetime(1970, 1, 1, 0, 0, 0, 1000, UTC))]


def test_declared_types_are_cast_without_loss(read):
    table = pa.table({"n": [1, 300, 3], "x": [1.0, 2.0, 2.5], "at": [datetime(2026, 1, 1)] * 3, "other": [time()] * 3})
    outcome = read(table, "parquet", "Asia/Tokyo", columns={"n": "tinyint", "x": "int", "at": "timestamp"})
    assert outcome.rows == [(1, 1, datetime(2025, 12, 31, 15, tzinfo=UTC))]
    assert outcome.raw_rejects[0] == '{"n": 300, "x": 2.0, "at": "2026-01-01 00:00:00.000000"}'
    assert outcome.rejects[1]["reason"] == "x: '2.5' is not a value of type int"


def test_only_folder_columns_may_be_declared(read):
    assert read({"k=7/x.parquet": pa.table({"n": [1, 2]})}, "parquet", columns={"k": "int"}).rows == [(7,), (7,)]


def test_nanoseconds_are_cut_only_on_request(read):
    table = pa.table({"at": pa.array([1000, 1999, None], pa.timestamp("ns"))})
    one = (datetime(1970, 1, 1, 0, 0, 0, 1),)
    strict = read(table, "parquet")
    assert strict.rows == [one, (None,)]
    assert "nanoseconds: truncate" in strict.rejects[0]["reason"]
    assert read(table, "parquet", nanoseconds="truncate").rows == [one, one, (None,)]


def test_int96_holds_instants_of_any_year(read):
    moments = [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 1, 2, 3, 4, tzinfo=UTC)]
    outcome = read(as_int96(at=moments, nested=[[moment] for moment in moments]), "parquet", "Asia/Tokyo")
    assert to_columns(outcome.table.schema) == {"at": "timestamp", "nested": "array<timestamp>"}
    assert outcome.rows == [(moment, [moment]) for moment in moments]


def with_footer(content, change):
    """The Parquet file `content` after `change` has altered the fields of its footer."""
    length = int.from_bytes(content[-8:-4], "little")
    fields = thrift.Decoder(content[-8 - length : -8]).struct()
    change(fields)
    footer = thrift.encode(fields)
    return content[: -8 - length] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def with_last_leaf(table, element, **options):
    return with_footer(
        written(table, store_schema=False, **options), lambda fields: fields[2][1][1][-1].update(element)
    )


def test_int96_is_read_as_spark_reads_it(read):
    # Nanoseconds and Julian day as Spark 4.1 writes these instants: in the year 290000, and before 4713 BC.
    stored = {
        9089380393200000000: (-32509551616000, -105862232),
        -300000000000000000: (-19200000000000, -1031634),
        -210866803200000001: (-1000, 0),
    }
    table = pa.table({"at": pa.array([*(struct.pack("<qi", *pair) for pair in stored.values()), None], pa.binary(12))})
    content = with_last_leaf(table, {1: (thrift.I32, 3)}, write_statistics=False)
    assert read(content, "parquet").table["at"].cast(pa.int64()).to_pylist() == [*stored, None]


def test_int96_is_found_in_structs_and_maps(read):
    moment = datetime(9999, 12, 31, tzinfo=UTC)
    kinds = to_schema({"s": "struct<n:int,at:timestamp>", "m": "map<string,timestamp>"})
    table = pa.table([[None, {"n": 1, "at": moment}], [[("k", moment), ("l", None)], None]], kinds)
    assert read(written(table, use_deprecated_int96_timestamps=True), "parquet").table == table


@pytest.mark.parametrize(("values", "kind"), [([b"NEW", None], "string"), ([[b"NEW"], None], "array<string>")])
def test_an_enum_is_a_string(read, values, kind):
    outcome = read(with_last_leaf(pa.table({"state": values}), {6: (thrift.I32, 4)}), "parquet")
    assert to_columns(outcome.table.schema) == {"state": kind}
    assert outcome.rows == [("NEW" if kind == "string" else ["NEW"],), (None,)]


def test_a_uuid_is_a_string_unless_declared_binary(read, tmp_path):
    text = "a1b2c3d4-0000-4000-8000-00000000ff01"
    duckdb.sql(f"select u, [u] as us from (values (null), ('{text}'::uuid)) t(u)").write_parquet(
        f"{tmp_path}/x.parquet"
    )
    assert read(tmp_path, "parquet").rows == [(None, [None]), (text, [text])]
    assert read(tmp_path, "parquet", columns={"u": "string"}).rows == [(None,), (text,)]
    assert read(tmp_path, "parquet", columns={"u": "binary"}).rows == [(None,), (UUID(text).bytes,)]


@pytest.mark.parametrize("stale_total", [0, 2, 99])
def test_rows_are_counted_by_row_group(read, tmp_path, stale_total):
    content = written(pa.table({"n": range(6)}), row_group_size=2)
    (tmp_path / "x.parquet").write_bytes(
        with_footer(content, lambda fields: fields.update({3: (thrift.I64, stale_total)}))
    )
    outcome = read(tmp_path, "parquet")
    assert (outcome.rows, outcome.plan.plain_parquet_rows) == ([(n,) for n in range(6)], 6)
    assert list_parquet(str(tmp_path), {}, {}).files[0].rows == 6


@pytest.mark.parametrize(
    ("log", "data", "path", "message"),
    [
        ("_delta_log/0.json", "x.parquet", "", "Set format: delta"),
        ("_delta_log/0.json", "k=1/x.parquet", "k=1/*.parquet", "Set format: delta"),
        ("metadata/v1.metadata.json", "data/k=1/x.parquet", "", "an Iceberg table"),
        ("metadata/v1.metadata.json", "data/0101/x.parquet", "data/0101", "an Iceberg table"),
    ],
)
def test_the_files_of_a_table_with_a_log_are_refused(read, tmp_path, log, data, path, message):
    for name in (log, data):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(written(pa.table({"n": [1]})))
    with pytest.raises(DataError, match=message):
        read(tmp_path / path, "parquet")


def test_the_legacy_calendar_is_read_where_it_agrees(read):
    outcome = read(pa.table({"d": [date(1582, 10, 15)]}, metadata=LEGACY), "parquet")
    assert (outcome.rows, outcome.plan.plain_parquet_rows) == ([(date(1582, 10, 15),)], None)


WHOLE = written(pa.table({"n": range(1000)}))
STOPS = {
    "cut off": (WHOLE[:-20], {}, "not Parquet"),
    "empty": (b"", {}, "not Parquet"),
    "damaged page": (WHOLE[:4] + b"\xff" * 40 + WHOLE[44:], {}, "damaged"),
    "missing column": (WHOLE, {"m": "int"}, "no column 'm'"),
    "other shape": (WHOLE, {"n": "array<int>"}, "cannot be read as array<int>"),
    "unstorable type": (pa.table({"t": [time()]}), {}, "column 't'.*`columns`"),
    "fine int96": (as_int96(at=pa.array([1], pa.timestamp("ns"))), {}, "nanoseconds: truncate"),
    "legacy calendar": (pa.table({"d": [[date(1000, 1, 1)]]}, metadata=LEGACY), {}, "1000-01-01 in the Julian"),
}


@pytest.mark.parametrize(("content", "columns", "message"), STOPS.values(), ids=STOPS)
def test_what_cannot_be_read_names_the_file_and_the_cause(read, content, columns, message):
    with pytest.raises(DataError, match=rf"(?s)/data\.parquet: .*{message}"):
        read(content, "parquet", columns=columns)


def test_types_with_no_common_one_need_a_declaration(read):
    files = {"1.parquet": pa.table({"n": [1]}), "2.parquet": pa.table({"n": ["2"]})}
    with pytest.raises(DataError, match=r"2\.parquet: column 'n' is bigint and string"):
        read(files, "parquet")
    assert read(files, "parquet", columns={"n": "int"}).rows == [(1,), (2,)]


def test_batches_stay_small_when_a_dictionary_expands(read):
    texts = pa.DictionaryArray.from_arrays([0] * 20_000, ["x" * 2000])
    batches = read(written(pa.table({"s": texts}), store_schema=False), "parquet").table.to_batches()
    assert max(batch.nbytes for batch in batches) < 8 << 20
    assert len(batches) < 15
