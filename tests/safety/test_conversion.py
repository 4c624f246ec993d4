"""A table changes its format in place. python -m tests.soak strikes every operation with every fault and rival."""

import json
import shutil
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, write_deltalake
from deltalake.exceptions import DeltaError

from layoutflow import audit_table
from layoutflow.errors import ConflictError, PipelineError, TableError, TransientError
from layoutflow.formats.conversion import convert, require_convertible
from layoutflow.formats.records import Deletion, Record
from layoutflow.formats.registry import CONVERTERS, open_table
from layoutflow.layout.data_file import DataFile
from layoutflow.model.layout import Layout
from layoutflow.model.table_ref import parse_table_ref
from tests.safety.commit_checks import CORRECTION, HISTORY, MONDAY, TUESDAY, WEDNESDAY
from tests.safety.conversion_checks import OTHER, PIPELINE, Converted, check, redefine
from tests.safety.pipelines import contents, outcomes

either_way = pytest.mark.parametrize("source", OTHER)


def lasting(state):
    """All but what a conversion is meant to change."""
    varying = {"version": True, "arranged_in": True, "files": True, "description": {"format"}}
    return state.model_dump(exclude=varying | {"writers": {"__all__": {"delta_transaction"}}})


@either_way
@pytest.mark.parametrize(
    ("kind", "trouble", "every"),
    [("fault", "crash", 1), ("rival", "round_trip", 9), ("rival", "rename", 9), ("slow_run", "one_way", 12)],
)
def test_a_fault_or_a_rival_loses_and_doubles_nothing(project, source, kind, trouble, every):
    assert check(project, source, kind, trouble, every) > 5


@either_way
def test_there_and_back_and_there_again(project, source):
    table, format_name = Converted(project, source), source
    for number in range(3):
        before, format_name = open_table(table.ref), OTHER[format_name]
        convert(before, format_name)
        after = open_table(table.ref)
        assert {file.path for file in after.files} == {file.path for file in before.files}
        assert after.state.version == after.state.arranged_in == before.state.version + 1
        assert lasting(after.state) == lasting(before.state)
        assert table.take_in(TUESDAY).outcome == "unchanged"
        # Monday shares a file with Tuesday.
        table.take_in(MONDAY, [(10 + number, "b"), (f"bad{number}", "c")])
        table.require_sound(format_name)


@either_way
def test_deletions_and_expiry_are_remembered(project, source):
    table = Converted(project, source)
    stored = open_table(table.ref)
    writer = stored.writer("test.events").model_copy(update={"adopted_through": MONDAY, "batches": {}})
    life = {"deletion": Deletion(id="d", where="id = 9", through=TUESDAY), "expires": {"2026-01-01": ("part=z",)}}
    with stored.staging() as staging:
        before = staging.commit(
            Record(staging=staging.name, writer_name="test.events", writer=writer, keeps_batches=True, **life)
        )
    assert before.deletions and before.expired
    for format_name in (table.target, source):
        table.convert(format_name)
        assert lasting(open_table(table.ref).state) == lasting(before)


def test_a_table_downstream_recomputes_nothing(project):
    text = PIPELINE + "  copy: {input: events, mode: append}\n  whole: {input: events}\n"
    project.declare(text % "parquet").deliver(f"in/{MONDAY}.csv", HISTORY[MONDAY], "id,part")
    project.run(MONDAY)
    for format_name in ("delta", "parquet"):
        convert(open_table(project.pipeline.table_ref("events")), format_name)
        redefine(project.declare(text % format_name), "events")
        assert outcomes(project.run(MONDAY)) == {"unchanged"}


def test_the_statistics_and_types_are_those_of_our_own_writes(project):
    rows = {
        "n": [1, None],
        "price": pa.array([Decimal("1.50"), Decimal("-2.25")], pa.decimal128(9, 2)),
        "at": pa.array([datetime(2026, 1, 1, 3), datetime(1500, 1, 1)], pa.timestamp("us", "UTC")),
        "local": pa.array([datetime(2026, 1, 1, 3), None], pa.timestamp("us")),
        "inner": [{"text": "a", "list": [1]}, {"text": "z" * 80, "list": []}],
        "map": pa.array([[("k", 1.5)], None], pa.map_(pa.string(), pa.float64())),
        "part": ["a b/50%é", None],
    }
    project.deliver(f"{MONDAY}.parquet", rows)
    table = "{input: raw, mode: append, layout: {partition_by: part}, format: %s}"
    source = 'sources: {raw: {path: "{date}.parquet", format: parquet}}\n'
    project.declare(f"{source}tables: {{born: {table % 'delta'}, made: {table % 'parquet'}}}").run(MONDAY)
    plain = open_table(ref := project.pipeline.table_ref("made"))
    convert(plain, "delta")

    def first_commit(name):
        actions = list(map(json.loads, (project.warehouse / name / f"_delta_log/{0:020d}.json").open()))
        added = sorted((str(add["partitionValues"]), add["stats"]) for action in actions if (add := action.get("add")))
        return added, DeltaTable(project.warehouse / name).protocol(), DeltaTable(project.warehouse / name).schema()

    assert first_commit("made") == first_commit("born")
    assert '"price": -2.25' in str(first_commit("made"))
    for format_name in ("parquet", "delta", "parquet"):
        convert(open_table(ref), format_name)
    assert set(open_table(ref).files) == set(plain.files)


def test_only_the_live_files_outlast_delta(project):
    table = Converted(project, "delta")
    DeltaTable(table.path).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    DeltaTable(table.path).delete("id = 4")
    DeltaTable(table.path).create_checkpoint()
    (table.path / "_change_data/part=b").mkdir(parents=True, exist_ok=True)
    for name in ("_change_data/part=b/cdc-0.parquet", "part=b/.part-0.parquet.crc", "deletion_vector_0.bin", "_notes"):
        (table.path / name).write_text("x")
    table.run()
    assert sorted(path.name for path in table.path.iterdir()) == ["_notes", "part=a", "part=b"]
    assert len(contents(table.path)) == 3
    assert project.rows("events", "id") == [(1,), (2,), (3,)]
    assert sorted(file.batches for file in open_table(table.ref).files) == [(MONDAY,), (MONDAY, TUESDAY)]


def describe(table, files=(), **changes):
    """Commits another description, and takes `files` over where they lie."""
    stored = open_table(table.ref)
    description = stored.state.description.model_copy(update=changes)
    with stored.staging() as staging:
        ours = {"writer_name": "test.events", "writer": stored.writer("test.events"), "keeps_batches": True}
        staging.commit(Record(staging=staging.name, description=description, add=files, **ours))


def adopt(table, name, **columns):
    pq.write_table(pa.table({"id": pa.array([9], pa.int32()), **columns}), table.path / name)
    describe(table, (DataFile(name, (table.path / name).stat().st_size, 1, (MONDAY,)),))


def test_files_that_delta_would_misread_are_refused(project):
    table, monday = Converted(project, "parquet"), [date.fromisoformat(MONDAY)]
    others = {"part": "string", "_batch": "date"}
    for message, change in {
        "lacks the column _batch": lambda: adopt(table, "part=a/theirs.parquet"),
        "is not partitioned by": lambda: adopt(table, "theirs.parquet", _batch=monday),
        "former name, 'id'": lambda: describe(table, columns={"key": "int", **others}, former_names={"id": "key"}),
        "a type or a calendar": lambda: describe(table, columns={"id": "bigint", **others}),
    }.items():
        table.start_over()
        change()
        before = contents(project.warehouse)
        with pytest.raises(TableError, match=message):
            table.run()
        assert contents(project.warehouse) == before


def test_a_dead_file_of_any_name_goes_if_delta_took_it_over(project):
    table = Converted(project, "parquet")
    adopt(table, "part=a/data_0.parquet", _batch=[date.fromisoformat(MONDAY)])
    table.run()
    assert (9,) in project.rows("events", "id")
    table.take_in(MONDAY, CORRECTION)
    table.convert("parquet")
    table.require_sound("parquet")


def test_what_the_new_format_lacks_is_dropped_from_a_layout_and_refused_in_a_mode(project):
    project.deliver("in.parquet", {"id": range(20)})
    text = "sources: {raw: {path: in.parquet, format: parquet}}\ntables: {t: {input: raw, layout: %s}}"
    project.declare(text % "{bucket_by: id, buckets: 4}").run()
    convert(open_table(ref := project.pipeline.table_ref("t")), "delta")
    assert open_table(ref).state.description.layout == Layout()
    assert project.rows("t") == [(number,) for number in range(20)]

    table = Converted(project, "delta")
    layout = open_table(table.ref).state.description.stored_layout
    describe(table, stored_layout=layout.model_copy(update={"zorder_by": ("id",)}))
    table.run()
    assert open_table(table.ref).state.description.stored_layout == layout
    table.start_over()
    describe(table, mode="merge")
    with pytest.raises(TableError, match="has no mode: merge"):
        table.run()


def test_files_that_lack_a_column_make_it_late(project):
    table = Converted(project, "delta")
    DeltaTable(table.path).alter.add_columns(Field("note", "string"))
    describe(table, columns={**open_table(table.ref).state.description.columns, "note": "string"})
    table.run()
    assert open_table(table.ref).state.description.late_columns == ("note",)


def insert(path, part="a", day=date(2025, 1, 1)):
    row = {"id": pa.array([9], pa.int32()), "part": [part], "_batch": pa.array([day], pa.date32())}
    write_deltalake(path, pa.table(row), mode="append", partition_by=["part"])


def rewrite_a_file(path, change):
    file = next((path / "part=a").iterdir())
    pq.write_table(change(pq.ParquetFile(file).read()), file)


def log_by_hand(path, *actions):
    commit = path / f"_delta_log/{DeltaTable(path).version() + 1:020d}.json"
    commit.write_text("\n".join(map(json.dumps, actions)))


def use_features(path, *features):
    log_by_hand(path, {"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features}})


REFUSALS = {
    "added the column 'note'": lambda path: DeltaTable(path).alter.add_columns(Field("note", "string")),
    "a CHECK": lambda path: DeltaTable(path).alter.add_constraint({"positive": "id > 0"}),
    "a comment": lambda path: DeltaTable(path).alter.set_column_metadata("id", {"comment": "theirs"}),
    "has a comment": lambda path: DeltaTable(path).alter.set_table_description("theirs"),
    "property 'team'": lambda path: DeltaTable(path).alter.set_table_properties({"team": "x"}, False),
    "uses rowTracking": lambda path: use_features(path, "rowTracking", "domainMetadata"),
    "_batch is null": lambda path: insert(path, day=None),
    "not in a Hive folder": lambda path: insert(path, part="a b"),
    "notes.txt is no part": lambda path: (path / "notes.txt").write_text("mine"),
    "'id' as int16": lambda path: rewrite_a_file(path, lambda rows: rows.set_column(0, "id", rows[0].cast("int16"))),
    "holds 'part'": lambda path: rewrite_a_file(path, lambda rows: rows.append_column("part", [["a"]])),
    "holds no commit": lambda path: shutil.rmtree(path / "_delta_log"),
}


def test_what_parquet_would_lose_is_refused_before_anything_changes(project):
    table = Converted(project, "delta")
    for message, change in REFUSALS.items():
        table.start_over()
        change(table.path)
        before = contents(project.warehouse)
        for action in (require_convertible, convert):
            with pytest.raises(TableError, match=message):
                action(open_table(table.ref), "parquet")
        assert contents(project.warehouse) == before


def test_a_stray_file_or_a_name_that_delta_cannot_have_is_refused(project):
    project.deliver("in.parquet", {"unit price": [1]})
    project.declare("sources: {raw: {path: in.parquet, format: parquet}}\ntables: {t: {input: raw}}").run()
    before = contents(project.warehouse)
    with pytest.raises(PipelineError, match="cannot be named 'unit price'"):
        convert(open_table(project.pipeline.table_ref("t")), "delta")
    assert contents(project.warehouse) == before
    shutil.copy(project.folder / "in.parquet", project.warehouse / "t/theirs.parquet")
    with pytest.raises(TableError, match=r"theirs\.parquet disagrees"):
        convert(open_table(project.pipeline.table_ref("t")), "delta")


@either_way
@pytest.mark.parametrize("conversions", [1, 2, 3])
def test_a_compaction_that_was_planned_before_loses(project, source, conversions):
    table = Converted(project, source)
    planned, unread, format_name = open_table(table.ref), open_table(table.ref), source
    files = planned.files
    for _ in range(conversions):
        table.convert(format_name := OTHER[format_name])
    table.take_in(WEDNESDAY, [(7, "a")])
    assert planned.has_later_commit() and planned.has_changed_under(files)
    with pytest.raises(ConflictError):
        unread.listing({})
    with pytest.raises(ConflictError), planned.staging() as staging:
        staging.commit(Record(staging=staging.name, remove=tuple(file.path for file in files)))
    table.require_sound(format_name)


def test_a_last_step_that_fails_in_silence_is_not_tried_for_ever(project):
    table = Converted(project, "parquet")
    with patch.object(type(table.storage), "delete_folder"):
        with pytest.raises(TransientError):
            table.run()
        with pytest.raises(TransientError, match="could not be deleted"):
            open_table(table.ref)
    table.require_sound("delta")


def test_deltas_last_commit_turns_other_writers_away_and_not_readers(project):
    table = Converted(project, "delta")
    CONVERTERS["delta"].close(open_table(table.ref), "name")
    with pytest.raises(DeltaError, match="layoutflowConverted"):
        insert(table.path)
    assert pa.table(DeltaTable(table.path).scan()).num_rows == 4


def test_a_log_that_is_begun_again_is_removed_if_ours_and_else_reported(project):
    table = Converted(project, "delta")
    table.run()
    shutil.copy(next((table.path / "part=a").iterdir()), table.path / "part=a/part-late.parquet")
    (table.path / "_delta_log").mkdir()
    late = ({"commitInfo": {"userMetadata": "layoutflow:4-late"}}, {"add": {"path": "part=a/part-late.parquet"}})
    (table.path / f"_delta_log/{3:020d}.json").write_text("\n".join(map(json.dumps, late)))
    table.require_sound("parquet")
    insert(table.path)
    with pytest.raises(TableError, match="someone has made Delta commit 0"):
        open_table(table.ref)


@pytest.mark.parametrize("has_run", [False, True])
def test_a_converted_table_whose_log_is_deleted_has_lost_its_batches(project, has_run):
    table = Converted(project, "parquet")
    table.run()
    if has_run:
        table.take_in(MONDAY, CORRECTION)
    shutil.rmtree(table.path / "_delta_log")
    assert open_table(table.ref).state.lost_batches == [MONDAY, TUESDAY]
    table.declare("delta")
    project.run(MONDAY, through=TUESDAY, rebuild=not has_run)
    table.require_sound("delta")
    table.convert("parquet")
    table.require_sound("parquet")


def test_a_deleted_state_comes_back_across_a_time_in_delta(project):
    table = Converted(project, "parquet")
    for format_name, day in (("delta", WEDNESDAY), ("parquet", MONDAY)):
        table.convert(format_name)
        table.take_in(day, CORRECTION[:2])
    state = open_table(table.ref).state
    Path(table.ref.private_folder, "state.json").unlink()
    assert open_table(table.ref, read_only=True).state == open_table(table.ref).state == state


def test_a_delta_table_in_stored_format_1_is_converted(project):
    shutil.copytree(Path(__file__).with_name("format_1_delta"), project.folder, dirs_exist_ok=True)
    for name in ("events", "cut_off"):
        rows, ref = project.rows(name, "id, part"), parse_table_ref(project.warehouse / name)
        for format_name in ("parquet", "delta"):
            convert(open_table(ref), format_name)
            assert project.rows(name, "id, part") == rows
            assert audit_table(ref.location).format == format_name


@pytest.mark.jvm
@pytest.mark.platform
def test_spark_reads_and_changes_a_converted_table(project, spark):
    table = Converted(project, "parquet")
    table.convert("delta")
    name = f"delta.`{table.path}`"
    spark.sql(
        f"MERGE INTO {name} t USING (SELECT explode(array(1, 3)) id) s ON t.id = s.id "
        "WHEN MATCHED AND s.id = 1 THEN DELETE WHEN MATCHED THEN UPDATE SET id = 30"
    )
    assert sorted(map(tuple, spark.table(name).select("id", "part").collect())) == [(2, "b"), (4, "c"), (30, "b")]
    # Delta's writer puts the partition columns into its files as well.
    with pytest.raises(TableError, match="holds 'part'"):
        table.convert("parquet")
    table.take_in(TUESDAY, [(5, "b")])
    table.convert("parquet")
    assert project.rows("events", "id, part") == [(2, "b"), (5, "b")]
    assert sorted(map(tuple, spark.read.parquet(str(table.path)).select("id", "part").collect())) == [
        (2, "b"),
        (5, "b"),
    ]
    # This session has seen the earlier log, and the new one starts with a checkpoint.
    table.convert("delta")
    table.take_in(WEDNESDAY, [(7, "a")])
    assert sorted(map(tuple, spark.table(name).select("id", "part").collect())) == [(2, "b"), (5, "b"), (7, "a")]
