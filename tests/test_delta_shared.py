"""Delta tables of ours that other tools also read and change."""

import json
import shutil
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from layoutflow import audit_table
from layoutflow.errors import DataError, PipelineError, TableError

DAYS = ("2026-01-01", "2026-01-02", "2026-01-03")
FIRST, SECOND, THIRD = DAYS
MODES = {
    "append": "input: raw, mode: append",
    "replace": "input: raw, mode: replace",
    "replace_partitions": "input: taken, mode: replace_partitions",
    "merge": "input: raw, mode: merge, merge: {keys: id, delete_when: v = 0}",
}
DOWNSTREAM = """
      whole: {input: t}
      by_p: {input: t, mode: replace_partitions, layout: {partition_by: p}}
"""
every_mode = pytest.mark.parametrize("mode", MODES)


class Shared:
    """The table `t`, with the first day loaded."""

    def __init__(self, project, mode, downstream="", spark=None):
        self.project, self.path, self.spark, self.mode = project, project.warehouse / "t", spark, mode
        self.name = f"delta.`{self.path}`"
        self.downstream = downstream
        self.declare()
        self.load(FIRST, [(1, "a", 10), (2, "b", 20)])

    def declare(self, partition_by="p"):
        taken = "taken: {input: raw, mode: append, layout: {partition_by: p}}" * (self.mode == "replace_partitions")
        table = f"t: {{{MODES[self.mode]}, format: delta, layout: {{partition_by: {partition_by}}}}}"
        self.project.declare(
            'sources: {raw: {path: "{date}.parquet", format: parquet}}\n'
            f"tables:\n      {taken}\n      {table}{self.downstream}"
        )

    def load(self, day, rows, **more):
        columns = dict(zip(("id", "p", "v"), zip(*rows, strict=True), strict=True))
        self.project.deliver(f"{day}.parquet", {**columns, "v": pa.array(columns["v"], pa.int32()), **more})
        return self.project.run(day)

    def sql(self, *statements):
        for statement in statements:
            self.spark.sql(statement.replace("TABLE_", self.name)).collect()

    def rows(self, columns="id, p, v"):
        """As Delta's own reader has them, since deltalake lacks some of the features that these tests turn on."""
        found = self.spark.sql(f"SELECT {columns} FROM {self.name} ORDER BY ALL").collect()
        return list(map(tuple, found))

    def kept(self, rows):
        """Those of the first day's rows that the second day's run leaves."""
        return [] if self.mode == "replace" else rows

    def actions(self, version):
        return [json.loads(line) for line in (self.path / f"_delta_log/{version:020d}.json").read_text().splitlines()]


@pytest.mark.jvm
@pytest.mark.platform
@every_mode
def test_column_mapping_keeps_every_value_also_with_a_new_column(project, spark, mode):
    table = Shared(project, mode, spark=spark)
    table.sql("ALTER TABLE TABLE_ SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    table.load(SECOND, [(3, "a", 30)], later=["x"])
    assert table.rows("id, p, v, later") == [*table.kept([(1, "a", 10, None), (2, "b", 20, None)]), (3, "a", 30, "x")]
    table.load(SECOND, [(3, "a", 31)], later=["y"])
    assert table.rows("id, p, v, later") == [*table.kept([(1, "a", 10, None), (2, "b", 20, None)]), (3, "a", 31, "y")]
    table.sql("ALTER TABLE TABLE_ RENAME COLUMN v TO w")
    with pytest.raises(TableError, match="'v' was dropped or renamed"):
        table.load(THIRD, [(4, "a", 40)], later=["z"])
    assert (3, 31) in table.rows("id, w")


@pytest.mark.jvm
@pytest.mark.platform
@every_mode
def test_their_column_its_values_and_their_comments_are_kept(project, spark, mode):
    table = Shared(project, mode, spark=spark)
    table.sql(
        "ALTER TABLE TABLE_ ADD COLUMN note string COMMENT 'theirs'",
        "ALTER TABLE TABLE_ ALTER COLUMN v COMMENT 'in cents'",
        "UPDATE TABLE_ SET note = 'seen' WHERE id = 1",
    )
    if mode.startswith("replace"):
        with pytest.raises(TableError, match=r"added the column 'note'.*rows that this run replaces"):
            table.load(SECOND, [(3, "a", 30)])
        assert table.rows("id, note") == [(1, "seen"), (2, None)]
        table.sql("UPDATE TABLE_ SET note = NULL")
        project.run(SECOND)
        assert table.rows("id, note") == [*table.kept([(1, None), (2, None)]), (3, None)]
    else:
        table.load(SECOND, [(3, "a", 30)])
        assert table.rows("id, note") == [(1, "seen"), (2, None), (3, None)]
        assert audit_table(table.path).file_count == 2, "the small files were folded"
    if mode != "replace_partitions":
        table.declare(partition_by="id")
    project.run(SECOND, rebuild=True)
    comments = {field.name: field.metadata.get("comment") for field in spark.table(table.name).schema}
    assert (comments["v"], comments["note"]) == ("in cents", "theirs")


@pytest.mark.jvm
@every_mode
def test_their_constraint_is_enforced(project, spark, mode):
    table = Shared(project, mode, spark=spark)
    table.sql("ALTER TABLE TABLE_ ADD CONSTRAINT positive CHECK (v > 0)")
    with pytest.raises(DataError, match=r"(?s)positive.*v : -5"):
        table.load(SECOND, [(3, "a", -5)])
    assert table.rows() == [(1, "a", 10), (2, "b", 20)]
    table.load(SECOND, [(3, "a", 5)])
    assert table.rows() == [*table.kept([(1, "a", 10), (2, "b", 20)]), (3, "a", 5)]
    assert "delta.constraints.positive" in DeltaTable(table.path).metadata().configuration


@pytest.mark.jvm
@pytest.mark.platform
@pytest.mark.parametrize("mode", ["append", "replace", "merge"])
def test_not_null_is_enforced_and_a_generated_column_is_computed(project, spark, mode):
    table = Shared(project, mode, spark=spark)
    # Spark's SQL cannot add either to a table, so this redefines it as Delta's table builder does.
    builder = spark._jvm.io.delta.tables.DeltaTable.replace(spark._jsparkSession).location(str(table.path))
    builder.addColumn("id", "bigint").addColumn("p", "string").addColumn("v", "int", False)
    if mode != "replace":
        builder.addColumn("_batch", "date")
    doubled = spark._jvm.io.delta.tables.DeltaTable.columnBuilder("doubled").dataType("int").generatedAlwaysAs("v * 2")
    builder.addColumn(doubled.build()).partitionedBy(spark._jvm.PythonUtils.toSeq(["p"])).execute()
    with pytest.raises(DataError, match="NOT NULL"):
        table.load(SECOND, [(3, "a", None), (4, "a", 1)])
    for value in (5, 6):
        table.load(SECOND, [(3, "a", value)])
        assert table.rows("id, v, doubled") == [(3, value, 2 * value)]


@pytest.mark.jvm
@pytest.mark.platform
@pytest.mark.parametrize("has_vectors", [False, True])
def test_tables_downstream_follow_their_deletes_updates_and_inserts(project, spark, has_vectors):
    table = Shared(project, "append", DOWNSTREAM + "      by_batch: {input: t, mode: append}", spark)
    table.load(SECOND, [(3, "a", 30), (4, "c", 40)])
    table.sql(f"ALTER TABLE TABLE_ SET TBLPROPERTIES ('delta.enableDeletionVectors' = {has_vectors})")
    assert {report.outcome for report in project.run(SECOND).values()} == {"unchanged"}
    table.sql(
        "DELETE FROM TABLE_ WHERE id = 1",
        "UPDATE TABLE_ SET v = 41 WHERE id = 4",
        "INSERT INTO TABLE_ VALUES (9, 'z', 90, DATE '2025-06-01')",
    )
    reports = project.run(SECOND)
    expected = [(2, "b", 20), (3, "a", 30), (4, "c", 41), (9, "z", 90)]
    assert [project.rows(name, "id, p, v") for name in ("whole", "by_p", "by_batch")] == [expected] * 3
    assert reports["by_p"].message == "replace 3 partition(s)"
    assert {report.outcome for report in project.run(FIRST).values()} == {"unchanged"}, "their deletion stays"
    table.load(SECOND, [(5, "a", 50)])
    assert table.rows() == project.rows("by_batch", "id, p, v") == [(2, "b", 20), (5, "a", 50), (9, "z", 90)]
    table.sql("INSERT INTO TABLE_ VALUES (8, 'z', 80, NULL)")
    with pytest.raises(TableError, match="_batch is null"):
        project.run(SECOND)


@pytest.mark.jvm
def test_tables_downstream_follow_a_column_that_is_dropped_and_added_again(project, spark):
    table = Shared(project, "append", DOWNSTREAM + "      by_batch: {input: t, mode: append}", spark)
    table.sql("ALTER TABLE TABLE_ SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    assert {report.outcome for report in project.run(FIRST).values()} == {"unchanged"}
    table.sql("ALTER TABLE TABLE_ DROP COLUMN v", "ALTER TABLE TABLE_ ADD COLUMN v int")
    project.run(FIRST)
    assert [project.rows(name, "id, v") for name in ("whole", "by_p", "by_batch")] == [[(1, None), (2, None)]] * 3


@pytest.mark.jvm
@pytest.mark.platform
def test_their_clustering_outlives_a_replacement_and_a_change_of_columns(project, spark):
    project.declare("sources: {raw: {path: in.parquet, format: parquet}}\ntables: {t: {input: raw, format: delta}}")
    name = f"delta.`{project.warehouse / 't'}`"
    for number, rows in enumerate([{"id": [1], "v": [1]}, {"id": [2], "v": [2]}, {"id": [3], "w": ["x"]}]):
        project.deliver("in.parquet", rows)
        project.run()
        if number == 0:
            spark.sql(f"ALTER TABLE {name} CLUSTER BY (id)")
        assert spark.sql(f"DESCRIBE DETAIL {name}").first().clusteringColumns == ["id"]
        assert [row.id for row in spark.table(name).collect()] == rows["id"]


@pytest.mark.jvm
@pytest.mark.platform
def test_a_delete_only_merge_under_deletion_vectors_reaches_downstream(project, spark):
    table = Shared(project, "merge", DOWNSTREAM, spark)
    table.load(SECOND, [(3, "a", 30)])
    table.sql("ALTER TABLE TABLE_ SET TBLPROPERTIES ('delta.enableDeletionVectors' = true)")
    table.load(THIRD, [(1, "a", 0)])
    assert any(
        action.get("add", {}).get("deletionVector") for action in table.actions(DeltaTable(table.path).version())
    )
    assert project.rows("whole", "id") == project.rows("by_p", "id") == [(2,), (3,)]


@pytest.mark.parametrize("loss", ["restore", "no log", "short log"])
@pytest.mark.parametrize(
    "mode", [*list(MODES)[:3], pytest.param("merge", marks=[pytest.mark.jvm, pytest.mark.platform])]
)
def test_a_day_that_was_undone_loads_again(project, mode, loss):
    table = Shared(project, mode)
    table.load(SECOND, [(3, "a", 30)])
    before = project.rows("t", "id")
    if loss == "restore":
        DeltaTable(table.path).restore(0)
    elif loss == "no log":
        shutil.rmtree(table.path / "_delta_log")
    else:
        for file in (table.path / "_delta_log").glob("*[1-9].*"):
            file.unlink()
    assert project.run(SECOND)["t"].outcome == "committed"
    lost = [found.worst for found in audit_table(table.path).findings if found.code == "lost_batches"]
    if loss == "no log" and mode in ("append", "merge"):
        assert (lost, project.rows("t", "id")) == ([(FIRST,)], [(3,)])
        project.run(FIRST)
    else:
        assert lost == []
    assert project.rows("t", "id") == before
    assert project.run(SECOND)["t"].outcome == "unchanged"
    assert audit_table(table.path).findings == ()


@pytest.mark.jvm
@pytest.mark.platform
def test_a_table_downstream_keeps_the_days_that_a_removed_log_lost_until_they_are_back(project, spark):
    table = Shared(project, "append", "\n      by_batch: {input: t, mode: append}", spark)
    table.load(SECOND, [(3, "a", 30)])
    shutil.rmtree(table.path / "_delta_log")
    for day in (FIRST, SECOND):
        project.run(day)
        assert project.rows("by_batch", "id") == [(1,), (2,), (3,)]
    assert project.rows("t", "id") == [(1,), (2,), (3,)]


@pytest.mark.jvm
@pytest.mark.platform
def test_sparks_restore_is_followed_downstream_and_undoing_a_delete_loses_no_day(project, spark):
    table = Shared(project, "append", "\n      by_batch: {input: t, mode: append}", spark)
    table.load(SECOND, [(3, "a", 30)])
    version = DeltaTable(table.path).version()
    table.sql("DELETE FROM TABLE_", f"RESTORE TABLE TABLE_ TO VERSION AS OF {version}")
    assert project.run(SECOND)["t"].outcome == "unchanged"
    table.sql("RESTORE TABLE TABLE_ TO VERSION AS OF 0")
    assert project.run(FIRST)["t"].outcome == "unchanged"
    assert project.rows("by_batch", "id") == [(1,), (2,)]
    project.run(SECOND)
    assert project.rows("by_batch", "id") == [(1,), (2,), (3,)]


@pytest.mark.jvm
@pytest.mark.platform
def test_a_stream_and_the_change_feed_see_each_row_once(project, spark):
    table = Shared(project, "append", spark=spark)
    table.sql("ALTER TABLE TABLE_ SET TBLPROPERTIES ('delta.enableChangeDataFeed' = true)")

    def streamed():
        stream = spark.readStream.format("delta").load(str(table.path)).writeStream.trigger(availableNow=True)
        stream = stream.option("checkpointLocation", str(project.folder / "checkpoint"))
        stream.start(str(project.warehouse / "out")).awaitTermination()
        return project.rows("out", "id")

    def changes():
        return sorted(map(tuple, spark.sql(f"SELECT id, _change_type FROM table_changes('{table.name}', 2)").collect()))

    assert streamed() == [(1,), (2,)]
    table.load(THIRD, [(4, "a", 40)])
    table.load(SECOND, [(3, "a", 30)])
    assert audit_table(table.path).file_count == 2
    assert streamed() == [(1,), (2,), (3,), (4,)]
    assert changes() == [(3, "insert"), (4, "insert")]
    table.load(SECOND, [(5, "a", 50)])
    assert changes() == [(3, "delete"), (3, "insert"), (4, "insert"), (5, "insert")]


def test_a_new_batch_only_adds_and_folding_changes_no_data(project):
    table = Shared(project, "append")
    table.load(THIRD, [(4, "a", 40)])
    table.load(SECOND, [(3, "a", 30)])
    for version, expected in enumerate(2 * [{("add", True)}, {("add", False), ("remove", False)}], 1):
        files = [(kind, action[kind]) for action in table.actions(version) for kind in {"add", "remove"} & {*action}]
        assert {(kind, file["dataChange"]) for kind, file in files} == expected


@pytest.mark.jvm
@pytest.mark.platform
def test_the_last_day_of_9999_west_of_utc_opens_everywhere(project, spark):
    theirs = project.folder / "theirs"
    rows = "SELECT 1 AS id, TIMESTAMP '9999-12-31 23:59:59-08:00' AS valid_to"
    spark.sql(rows).write.format("delta").save(str(theirs))
    assert audit_table(theirs).row_count == 1
    project.declare("""
        sources: {raw: {path: theirs, format: delta}}
        tables: {t: {input: raw, format: delta, mode: merge, merge: {keys: id}}}
    """).run()
    spark.sql(rows.replace("1 AS", "2 AS")).write.format("delta").mode("append").save(str(theirs))
    project.run()
    stored = spark.read.format("delta").load(str(project.warehouse / "t")).selectExpr("unix_seconds(valid_to)")
    assert [row[0] for row in stored.collect()] == [253402329599] * 2


@pytest.mark.jvm
@pytest.mark.platform
def test_a_widened_column_stays_wide_and_other_features_are_written_by_delta(project, spark):
    table = Shared(project, "append", spark=spark)
    features = ("enableTypeWidening", "enableRowTracking", "enableInCommitTimestamps")
    table.sql(
        *(f"ALTER TABLE TABLE_ SET TBLPROPERTIES ('delta.{name}' = true)" for name in features),
        "ALTER TABLE TABLE_ ALTER COLUMN v TYPE bigint",
    )
    table.load(SECOND, [(3, "a", 30)])
    table.load(FIRST, [(1, "a", 11)])
    assert table.rows("id, v, typeof(v)") == [(1, 11, "bigint"), (3, 30, "bigint")]


def test_a_retyped_column_stops_the_run(project):
    table = Shared(project, "append")
    theirs = pa.table({"id": [7], "p": ["a"], "v": ["seven"], "_batch": [date(2026, 1, 1)]})
    write_deltalake(table.path, theirs, mode="overwrite", schema_mode="overwrite", partition_by=["p"])
    with pytest.raises(TableError, match="'v' is string there, and this step writes int"):
        table.load(SECOND, [(3, "a", 30)])
    assert project.rows("t", "id, v") == [(7, "seven")]


@pytest.mark.parametrize("lost", ["our records", "old commits"])
def test_a_rerun_doubles_nothing_when_part_of_the_history_is_gone(project, lost):
    table = Shared(project, "append")
    table.load(SECOND, [(3, "a", 30)])
    if lost == "our records":
        shutil.rmtree(project.warehouse / "_layoutflow")
    else:
        DeltaTable(table.path).create_checkpoint()
        for file in (table.path / "_delta_log").glob("*[01].json"):
            file.unlink()
    outcomes = {project.run(day)["t"].outcome for day in (SECOND, FIRST)}
    assert outcomes == {"committed" if lost == "our records" else "unchanged"}
    assert project.rows("t", "id") == [(1,), (2,), (3,)]


def test_a_correction_finds_its_rows_in_a_table_too_wide_for_statistics(project):
    wide = {f"c{number}": [number] for number in range(40)}
    project.declare("""
        sources: {raw: {path: "{date}.parquet", format: parquet}}
        tables: {t: {input: raw, format: delta, mode: append}}
    """)
    for day, key in ((FIRST, 1), (SECOND, 2), (FIRST, 3)):
        project.deliver(f"{day}.parquet", {"id": [key], **wide})
        project.run(day)
    assert project.rows("t", "id") == [(2,), (3,)]
    assert len(list((project.warehouse / "_layoutflow/t/delta-records").iterdir())) == 1


def test_a_name_that_delta_cannot_store_points_to_rename(project):
    project.deliver("in.parquet", {"Order ID": [1]})
    project.declare("sources: {raw: {path: in.parquet, format: parquet}}\ntables: {t: {input: raw, format: delta}}")
    with pytest.raises(PipelineError, match=r"'Order ID'.*clean\.rename"):
        project.run()


def test_a_correction_keeps_the_other_rows_of_a_file_that_deltalake_rewrote(project):
    project.declare("""
        sources: {raw: {path: "{date}.parquet", format: parquet}}
        tables: {t: {input: raw, format: delta, mode: append}}
    """)
    for day, key in ((FIRST, 1), (SECOND, 2), (SECOND, 3)):
        project.deliver(f"{day}.parquet", {"id": [key], "text": ["ours"]})
        project.run(day)
        if key == 2:
            DeltaTable(project.warehouse / "t").update({"text": "'theirs'"}, predicate="id = 1")
    assert project.rows("t", "id, text") == [(1, "theirs"), (3, "ours")]


@pytest.mark.jvm
@pytest.mark.platform
@pytest.mark.parametrize("way", ["restore", "insert"])
def test_a_deleted_key_that_someone_brings_back_takes_changes_again(project, way):
    project.declare("""
        sources: {raw: {path: "{date}.parquet", format: parquet}}
        tables: {t: {input: raw, format: delta, mode: merge, merge: {keys: id, latest_by: at, delete_when: v = 0}}}
    """)

    def load(day, keys, at, value):
        project.deliver(f"{day}.parquet", {"id": keys, "at": [at] * len(keys), "v": [value] * len(keys)})
        project.run(day)

    load(FIRST, [1], 1, 10)
    first = pa.table(DeltaTable(project.warehouse / "t").scan())
    load(SECOND, [1, 2], 5, 0)
    if way == "restore":
        DeltaTable(project.warehouse / "t").restore(0)
    else:
        write_deltalake(project.warehouse / "t", first, mode="append")
    load(THIRD, [1, 2], 3, 30)
    assert project.rows("t", "id, v") == [(1, 30), *[(2, 30)] * (way == "restore")]
