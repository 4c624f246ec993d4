"""Other tools read, change and restore the rows of our Delta tables."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from layoutflow import audit_table
from layoutflow.errors import TableError
from tests.delta.shared_table import DOWNSTREAM, FIRST, MODES, SECOND, THIRD, Shared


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
