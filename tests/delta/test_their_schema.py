"""Other tools change the columns, constraints and features of our Delta tables."""

from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from layoutflow import audit_table
from layoutflow.errors import DataError, PipelineError, TableError
from tests.delta.shared_table import DOWNSTREAM, FIRST, SECOND, THIRD, Shared, every_mode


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
@pytest.mark.platform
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


def test_a_name_that_delta_cannot_store_points_to_rename(project):
    project.deliver("in.parquet", {"Order ID": [1]})
    project.declare("sources: {raw: {path: in.parquet, format: parquet}}\ntables: {t: {input: raw, format: delta}}")
    with pytest.raises(PipelineError, match=r"'Order ID'.*clean\.rename"):
        project.run()
