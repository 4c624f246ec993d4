"""Changes of schema, definition and layout; rebuilds; whose table it is."""

import shutil

import polars as pl
import pytest

from layoutflow.errors import AuditError, DataError, TableError
from tests.safety.pipelines import (
    HEADER,
    MONDAY,
    TUESDAY,
    WEDNESDAY,
    declare_chain,
    outcomes,
    rows_everywhere,
    take_in,
)

ROWS = [(1, "a"), (2, "b")]


@pytest.fixture
def chain(project):
    take_in(declare_chain(project), MONDAY, [(1, "a", "x")], "id,part,note")
    take_in(project, TUESDAY, ROWS[1:])
    return project


def test_a_new_column_is_taken_in_and_reruns_fill_it_for_old_days(chain):
    declare_chain(chain, columns="id: int, note: string, part: string", source="optional_columns: [note]")
    old_files = chain.files("events")
    take_in(chain, WEDNESDAY, [(3, "c", "z")], "id,part,note")
    assert set(old_files) < set(chain.files("events"))
    assert chain.warnings()["events"] == {"mixed_schemas"}
    assert rows_everywhere(chain, "id, note", union_by_name=True) == [(1, None), (2, None), (3, "z")]
    chain.run(WEDNESDAY, relayout=True)
    assert not chain.warnings()
    assert pl.read_parquet(chain.warehouse / "copy")["note"].null_count() == 2
    chain.run(MONDAY)
    assert rows_everywhere(chain, "id, note") == [(1, "x"), (2, None), (3, "z")]
    assert outcomes(chain.run(MONDAY)) == {"unchanged"}


@pytest.mark.jvm
def test_a_column_added_to_select_is_taken_in(project):
    for selected, day in (("part", MONDAY), ("part, id", TUESDAY)):
        columns = "id: int, part: string, note: string"
        declare_chain(project, columns=columns, taken=f"clean: {{select: [note, {selected}]}}")
        take_in(project, day, [(1, day, "x")], "id,part,note")
    assert rows_everywhere(project, "part::text, id", union_by_name=True) == [(MONDAY, None), (TUESDAY, 1)]
    project.run(MONDAY)
    assert rows_everywhere(project, "part::text, id") == [(MONDAY, 1), (TUESDAY, 1)]


@pytest.mark.jvm
def test_a_joined_sources_settings_are_part_of_the_definition(project):
    project.deliver("ids.csv", [(1,)], "id")
    project.deliver("names.csv", [(1, "NA")], "id,name")
    for null_values, name in (("[]", "NA"), ("[NA]", None)):
        project.declare(f"""
            sources:
              ids: {{path: ids.csv, format: csv, columns: {{id: int}}}}
              names: {{path: names.csv, format: csv, columns: {{id: int, name: string}}, null_values: {null_values}}}
            tables: {{named: {{input: ids, join: {{table: names, keys: id}}}}}}
        """).run()
        assert project.rows("named") == [(1, name)]


def test_undeclared_columns_may_grow_but_neither_vanish_nor_change_type(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.parquet", format: parquet}}
        tables: {taken: {input: raw, mode: append}}
    """)
    for day, columns in ((MONDAY, {"id": [1]}), (TUESDAY, {"id": [2], "note": ["x"]})):
        project.deliver(f"in/{day}.parquet", columns)
        project.run(day)
    changes = (({"id": [3]}, "is missing now.*--relayout"), ({"id": ["3"], "note": ["y"]}, "is now string.*--rebuild"))
    for columns, problem in changes:
        project.deliver(f"in/{WEDNESDAY}.parquet", columns)
        with pytest.raises(TableError, match=problem):
            project.run(WEDNESDAY)
    assert project.rows("taken", "id, note") == [(1, None), (2, "x")]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"columns": "id: bigint, part: string"}, "source.columns.id"),
        ({"source": "null_values: [NA]"}, "source.null_values"),
        ({"layout": "partition_by: [part], sort_by: [id]"}, "layout.sort_by"),
        ({"layout": "partition_by: [part], target_file_size: 1MiB"}, "layout.target_file_size"),
        ({"layout": "partition_by: [id, part]"}, "layout.partition_by"),
    ],
)
def test_any_other_change_stops_the_run_and_a_rebuild_takes_it(chain, change, named):
    with pytest.raises(TableError, match=f"{named} was"):
        declare_chain(chain, **change).run(TUESDAY)
    assert rows_everywhere(chain) == ROWS
    chain.run(WEDNESDAY, rebuild=True)
    take_in(chain, WEDNESDAY, [(3, "a")])
    assert rows_everywhere(chain) == [*ROWS, (3, "a")]


def test_settings_that_change_no_row_need_no_rebuild(chain):
    declare_chain(chain, source="lookback: 2, optional: true", taken="max_rejected: 1, audit: {max_files: 9}")
    assert outcomes(chain.run(TUESDAY)) == {"unchanged"}


def test_partitions_follow_an_input_that_was_rebuilt_with_another_layout(chain):
    chain.deliver(f"in/{MONDAY}.csv", [(1, "c")], HEADER)
    declare_chain(chain, layout="partition_by: [id, part]").run(MONDAY, "taken", "events", rebuild=True)
    chain.run(MONDAY)
    take_in(chain, WEDNESDAY, [(3, "b")])
    assert rows_everywhere(chain) == [(1, "c"), (2, "b"), (3, "b")]


def test_partitions_follow_an_input_that_was_restored_from_a_backup(chain):
    shutil.copytree(chain.warehouse, chain.folder / "backup")
    take_in(chain, WEDNESDAY, [(3, "c")])
    for folder in ("events", "_layoutflow/events"):
        shutil.rmtree(chain.warehouse / folder)
        shutil.copytree(chain.folder / "backup" / folder, chain.warehouse / folder)
    chain.run(WEDNESDAY, "copy")
    assert chain.rows("copy", "id, part") == ROWS


@pytest.mark.parametrize(
    ("change", "error"),
    [({"columns": "id: int, part: int"}, DataError), ({"taken": "audit: {min_rows: 3}"}, AuditError)],
)
def test_a_rebuild_that_fails_keeps_the_old_table(chain, change, error):
    with pytest.raises(error, match=r"(?i)nothing was published"):
        declare_chain(chain, **change).run(TUESDAY, rebuild=True)
    assert rows_everywhere(chain) == ROWS


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("marker_stays", [False, True])
def test_a_rebuild_refuses_to_lose_a_batch_whose_files_have_expired(project, mode, marker_stays):
    pipeline = "sources: {raw: {path: 'in/{date}', format: csv}}\ntables: {taken: {input: raw, mode: %s}}"
    for day in (TUESDAY, MONDAY):
        file = project.declare(pipeline % "append").deliver(f"in/{day}/day.csv", [(day, "a")], HEADER)
        project.run(day)
    file.rename(file.with_name("_SUCCESS")) if marker_stays else file.unlink()
    with pytest.raises(TableError, match=f"no longer holds in full: {MONDAY}. A rebuild would lose"):
        project.declare(pipeline % mode).run(TUESDAY, rebuild=True)
    assert len(project.rows("taken")) == 2


def test_a_rebuild_restores_deleted_files(chain):
    chain.files("events")[0].unlink()
    with pytest.raises(AuditError, match=r"missing_files.*--rebuild"):
        chain.run(TUESDAY)
    shutil.rmtree(chain.warehouse / "events")
    with pytest.raises(TableError, match=r"was deleted.*--rebuild"):
        chain.run(TUESDAY)
    chain.run(TUESDAY, rebuild=True)
    assert rows_everywhere(chain) == ROWS


@pytest.mark.parametrize("folder", ["taken", "taken_rejects"])
@pytest.mark.parametrize("rebuild", [False, True])
def test_a_folder_that_we_did_not_write_is_left_alone(project, rebuild, folder):
    theirs = declare_chain(project).deliver(f"warehouse/{folder}/theirs.parquet", {"id": [9]})
    project.deliver(f"in/{MONDAY}.csv", ROWS, HEADER)
    with pytest.raises(TableError, match=r"did not write, such as theirs\.parquet"):
        project.run(MONDAY, rebuild=rebuild)
    assert project.files(folder) == [theirs]


def test_a_stray_file_fails_the_audit_and_survives_a_rebuild(chain):
    theirs = chain.deliver("warehouse/events/part=a/theirs.parquet", {"id": [9]})
    with pytest.raises(AuditError, match="stray_files"):
        chain.run(TUESDAY, rebuild=True)
    assert theirs.exists()


def test_a_second_pipeline_cannot_take_a_table_over(chain):
    chain.pipeline = chain.pipeline.model_copy(update={"name": "other"})
    with pytest.raises(TableError, match=r"belongs to test\.taken"):
        chain.run(TUESDAY, rebuild=True)
