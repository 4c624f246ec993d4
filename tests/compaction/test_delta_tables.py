"""In a Delta table the log's schema is the truth, and the new files are written in it."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import BloomFilterProperties, ColumnProperties, DeltaTable, Field, WriterProperties, write_deltalake
from deltalake.transaction import AddAction

from layoutflow import audit_table
from layoutflow.errors import TableError
from layoutflow.model.pipeline import Compaction
from layoutflow.model.table_ref import PathRef
from layoutflow.plan.compaction import plan_compaction
from tests.compaction.lake import with_bloom_filters
from tests.safety.pipelines import contents

MOMENT = dt.datetime(2026, 1, 5, 10, tzinfo=dt.UTC)
LAST_DAY = dt.datetime(9999, 12, 31)


def append(table, rows, **options):
    write_deltalake(table, pa.table(rows), mode="append", schema_mode="merge", **options)


def add_file(lake, name, rows, **options):
    """A file of another writer, which pyarrow imitates."""
    table, size = DeltaTable(lake.table), lake.put(name, rows, **options).stat().st_size
    table.create_write_transaction([AddAction(name, size, {}, 0, True, "")], "append", table.schema())


def only_file(table):
    (file,) = DeltaTable(table).file_uris()
    return file


def test_files_that_a_merge_wrote_are_joined_with_the_others(lake):
    for key, value in ((1, "a"), (2, "b"), (3, "c")):
        append(lake.table, {"id": [key], "v": [value]})
    merge = DeltaTable(lake.table).merge(pa.table({"id": [1], "v": ["z"]}), "s.id = t.id", "s", "t")
    merge.when_matched_update_all().execute()
    lake.run()
    assert only_file(lake.table)
    assert lake.rows("t") == [(1, "z"), (2, "b"), (3, "c")]


def test_a_struct_that_grew_and_a_column_that_no_file_has(lake):
    append(lake.table, {"s": [{"a": 1}]})
    append(lake.table, {"s": [{"a": 2, "b": "x"}]})
    DeltaTable(lake.table).alter.add_columns([Field("later", "string")])
    lake.run()
    rows = pq.read_table(only_file(lake.table)).to_pylist()
    assert sorted(rows, key=lambda row: row["s"]["a"]) == [
        {"s": {"a": 1, "b": None}, "later": None},
        {"s": {"a": 2, "b": "x"}, "later": None},
    ]


def test_int96_beside_int64_and_a_bloom_filter(lake):
    append(lake.table, {"id": [0], "seen_at": [MOMENT], "local_time": [LAST_DAY]})
    rows = {"id": [1], "seen_at": [LAST_DAY]}
    add_file(lake, "spark.parquet", rows, use_deprecated_int96_timestamps=True, bloom_filter_options={"id": True})
    lake.run()
    file = only_file(lake.table)
    assert pq.read_table(file).sort_by("id").to_pydict() == {
        "id": [0, 1],
        "seen_at": [MOMENT, LAST_DAY.replace(tzinfo=dt.UTC)],
        "local_time": [LAST_DAY, None],
    }
    assert with_bloom_filters([file]) == {"id"}


def test_partition_columns_stay_in_the_log(lake):
    for number in range(4):
        append(
            lake.table, {"v": [number], "p": pa.array(["a b" if number % 2 else None], pa.string())}, partition_by=["p"]
        )
    lake.run()
    assert [pq.read_schema(file).names for file in lake.table.glob("*/*.c000.*")] == [["v"]] * 2
    assert lake.rows("t", "v, p") == [(0, None), (1, "a b"), (2, None), (3, "a b")]


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ({"DAY": [dt.date(2026, 1, 5)]}, None),
        ({"day": [dt.date(1000, 1, 1)]}, {"org.apache.spark.version": "2.4.8"}),
        ({"day": [MOMENT]}, None),
    ],
)
def test_files_that_only_delta_reads_rightly_are_left_to_optimize(lake, rows, keys):
    append(lake.table, {"day": [dt.date(2026, 1, 5)]})
    append(lake.table, {"day": [dt.date(2026, 1, 6)]})
    step = Compaction(path=str(lake.table))
    assert plan_compaction(PathRef(step.path), step).rewrites()
    add_file(lake, "odd.parquet", rows, keys=keys)
    assert plan_compaction(PathRef(step.path), step).rewrites() is None


@pytest.mark.jvm
@pytest.mark.platform
def test_a_variant_column_is_compacted_by_optimize(lake, spark):
    spark.sql("SELECT parse_json(string(id)) AS v FROM range(0, 2, 1, 2)").write.save(str(lake.table), "delta")
    assert lake.run()["tidy"].write.removed_files == 2
    assert spark.read.load(str(lake.table), "delta").selectExpr("sum(int(v))").first()[0] == 1


def test_our_own_append_table_keeps_a_column_that_someone_added_and_its_batch_statistics(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: int}}}
        tables: {events: {input: raw, mode: append, format: delta}}
    """)
    table = project.warehouse / "events"
    project.deliver("in/2026-01-05.csv", [(1,)], "id")
    project.run("2026-01-05")
    DeltaTable(table).alter.add_columns([Field("note", "string")])
    DeltaTable(table).update(new_values={"note": "theirs"})
    append(table, {"id": pa.array([2], pa.int32()), "_batch": [dt.date(2026, 1, 6)]})
    project.declare("compact: {tidy: {path: warehouse/events}}", name="upkeep").run()
    assert project.rows("events", "id, note") == [(1, "theirs"), (2, None)]
    last = max((table / "_delta_log").glob("*.json")).read_text().splitlines()
    (statistics,) = (json.loads(action["add"]["stats"]) for action in map(json.loads, last) if "add" in action)
    assert [statistics[bound]["_batch"] for bound in ("minValues", "maxValues")] == ["2026-01-05", "2026-01-06"]


def test_comments_rules_and_properties_are_kept(lake):
    fields = [pa.field("id", pa.int64(), False, {"comment": "the key"}), pa.field("v", pa.int64())]
    properties = {"delta.appendOnly": "true", "delta.enableChangeDataFeed": "true"}
    DeltaTable.create(lake.table, pa.schema(fields), description="theirs", configuration=properties)
    DeltaTable(lake.table).alter.add_constraint({"positive": "v > 0"})
    for number in (1, 2):
        write_deltalake(lake.table, pa.table([[number], [number]], pa.schema(fields)), mode="append")
    before = DeltaTable(lake.table)
    lake.run()
    after = DeltaTable(lake.table)
    assert only_file(lake.table) and lake.rows("t") == [(1, 1), (2, 2)]
    assert (after.schema(), after.protocol()) == (before.schema(), before.protocol())
    assert (after.schema().fields[0].metadata, after.metadata().description) == ({"comment": "the key"}, "theirs")
    assert after.metadata().configuration == properties | {"delta.constraints.positive": "v > 0"}
    assert sorted(pa.table(after.load_cdf(0))["_change_type"].to_pylist()) == ["insert", "insert"]


@pytest.mark.jvm
@pytest.mark.platform
def test_rows_that_deletion_vectors_hide_stay_deleted(lake, spark):
    def add(start):
        rows = spark.range(start, start + 10, 1, 2).write.option("delta.enableDeletionVectors", "true")
        rows.save(str(lake.table), "delta", "append")

    def compacted_ids():
        lake.run()
        return sorted(pq.read_table(only_file(lake.table))["id"].to_pylist())

    add(0)
    assert compacted_ids() == list(range(10))
    add(10)
    spark.sql(f"DELETE FROM delta.`{lake.table}` WHERE id IN (3, 14)")
    assert '"deletionVector"' in max((lake.table / "_delta_log").glob("*.json")).read_text()
    left = [number for number in range(20) if number not in (3, 14)]
    assert compacted_ids() == left
    assert sorted(row.id for row in spark.read.load(str(lake.table), "delta").collect()) == left


def test_a_table_on_which_deltalake_enabled_deletion_vectors(lake):
    for number in range(3):
        append(lake.table, {"id": [number]}, configuration={"delta.enableDeletionVectors": "true"})
    protocol = DeltaTable(lake.table).protocol()
    assert "deletionVectors" in protocol.reader_features
    lake.run()
    assert sorted(pq.read_table(only_file(lake.table))["id"].to_pylist()) == [0, 1, 2]
    assert DeltaTable(lake.table).protocol() == protocol


def test_the_log_gets_bounds_for_decimals_struct_fields_and_long_texts(lake):
    for price, letter in (("-0.10", "a"), ("19.99", "b")):
        prices = {name: pa.array([Decimal(price)], pa.decimal128(size, 2)) for name, size in (("p", 5), ("wide", 30))}
        append(lake.table, {"tags": [[1]], **prices, "at": [{"list": [2], "city": letter}], "text": [letter * 100]})
    lake.run()
    (action,) = pa.table(DeltaTable(lake.table).get_add_actions(flatten=False)).to_pylist()
    assert [action[end]["p"] for end in ("min", "max")] == [Decimal("-0.10"), Decimal("19.99")]
    assert [action[end]["wide"] for end in ("min", "max")] == [Decimal("-0.10"), Decimal("19.99")]
    assert [action[end]["at"]["city"] for end in ("min", "max")] == ["a", "b"]
    assert "a" * 64 == action["min"]["text"] < "b" * 100 < action["max"]["text"] < "c"


@pytest.mark.jvm
@pytest.mark.platform
def test_optimize_keeps_the_codec_and_bloom_filter_and_an_oversized_file_only_warns(lake, spark):
    bloom = {"id": ColumnProperties(bloom_filter_properties=BloomFilterProperties(True, ndv=10))}
    for keys in ([1], [2], np.random.default_rng(0).integers(1 << 60, size=30_000)):
        properties = WriterProperties(compression="ZSTD", column_properties=bloom)
        append(lake.table, {"id": keys, "at": [MOMENT] * len(keys)}, partition_by=["at"], writer_properties=properties)
    assert lake.run()["tidy"].write.removed_files == 2
    (new,) = (file for file in lake.files("t") if pq.read_metadata(file).num_rows == 2)
    assert pq.read_metadata(new).row_group(0).column(0).compression == "ZSTD"
    assert with_bloom_filters([new]) == {"id"}
    assert lake.run()["tidy"].outcome == "unchanged"
    assert [(found.code, found.blocking) for found in lake.events[-1].audit.findings] == [("oversized_files", False)]


def test_an_empty_partition_value_does_not_become_null(lake):
    for _ in range(2):
        append(lake.table, {"id": [1, 2, 3], "p": ["", None, "a"]}, partition_by=["p"])
    lake.run()
    actions = map(json.loads, max((lake.table / "_delta_log").glob("*.json")).read_text().splitlines())
    added = [action["add"] for action in actions if "add" in action]
    found = {add["partitionValues"]["p"]: pq.ParquetFile(lake.table / add["path"]).read()["id"] for add in added}
    assert {value: keys.to_pylist() for value, keys in found.items()} == {"": [1, 1], None: [2, 2], "a": [3, 3]}


def test_an_order_that_optimize_cannot_give_is_refused(lake):
    for key in (2, 1):
        append(lake.table, {"id": [key], "at": [MOMENT]}, partition_by=["at"])
    with pytest.raises(TableError, match="Leave sort_by out"):
        plan_compaction(PathRef(str(lake.table)), Compaction(path=str(lake.table), sort_by=["id"])).rewrites()


def test_an_empty_partition_value_is_not_left_to_optimize(lake):
    for key in (1, 2):
        append(lake.table, {"id": [key], "p": [""], "q": [1.5]}, partition_by=["p", "q"])
    lake.assert_refused("would make the value in p=/q=1.5 null")


@pytest.mark.jvm
@pytest.mark.platform
def test_a_shallow_clone_is_compacted_and_its_original_left_alone(lake, spark):
    original = lake.folder / "original"
    spark.range(0, 4, 1, 4).write.save(str(original), "delta")
    spark.sql(f"CREATE TABLE delta.`{lake.table}` SHALLOW CLONE delta.`{original}`")
    before, result = contents(original), audit_table(lake.table)
    assert (result.row_count, [found.code for found in result.findings]) == (4, ["small_files"])
    lake.run()
    assert sorted(pq.read_table(only_file(lake.table))["id"].to_pylist()) == [0, 1, 2, 3]
    assert contents(original) == before
