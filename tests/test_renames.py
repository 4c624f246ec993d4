"""`renamed_from` on a pipeline and on a table."""

import shutil
from datetime import date
from pathlib import Path

import pytest
from deltalake import DeltaTable

from layoutflow import audit_table
from layoutflow.errors import PipelineError, TableError, TransientError
from layoutflow.formats.conversion import convert
from layoutflow.formats.registry import open_table
from layoutflow.model.sql_structure import differs_only_in_tables
from tests.project import Project
from tests.safety.pipelines import HEADER, MONDAY, TUESDAY, WEDNESDAY, contents, declare_chain, outcomes, take_in

CHAIN = """
{top}
sources:
  raw: {{path: "in/{{date}}.csv", format: csv, columns: {{id: int, part: string}}}}
tables:
  {first}: {{input: raw, mode: append, max_rejected: 1, format: {format}, layout: {{partition_by: part}}, {key}}}
  events: {{input: {first}, mode: append, layout: {{partition_by: part}}}}
  copy: {{input: {first}, mode: replace_partitions, layout: {{partition_by: part}}}}
"""
ROWS = [(1, "a"), (2, "b")]
both_formats = pytest.mark.parametrize("table_format", ["parquet", "delta"])


def declare(project, first="taken", was=None, name="test", top="", table_format="parquet"):
    key = f"renamed_from: {was}" if was else ""
    return project.declare(CHAIN.format(top=top, first=first, key=key, format=table_format), name)


def loaded(project, table_format="parquet"):
    declare(project, table_format=table_format).deliver(f"in/{MONDAY}.csv", [*ROWS, ("bad", "a")], HEADER)
    # Spark reads a Delta table for the tables downstream.
    steps = ("taken",) if table_format == "delta" else ()
    project.run(MONDAY, *steps)
    return project


@both_formats
def test_a_renamed_pipeline_keeps_its_batches_and_the_old_file_is_refused(project, table_format):
    files = loaded(project, table_format).files("taken")
    declare(project, name="new", table_format=table_format)
    with pytest.raises(TableError, match=r"belongs to test\.taken.*renamed_from"):
        project.run(MONDAY, "taken")
    for top in ("renamed_from: test", "renamed_from: test", ""):
        declare(project, name="new", top=top, table_format=table_format)
        assert outcomes(project.run(MONDAY, "taken")) == {"unchanged"}
    assert project.files("taken") == files
    project.deliver(f"in/{MONDAY}.csv", [(3, "a")], HEADER)
    project.run(MONDAY, "taken")
    assert (project.rows("taken", "id"), project.rows("taken_rejects")) == ([(3,)], [])

    with pytest.raises(TableError, match=r"now belongs to new\.taken"):
        declare(project, table_format=table_format).run(MONDAY, "taken")
    with pytest.raises(TableError, match=r"belongs to new\.taken"):
        declare(project, name="other", top="renamed_from: test", table_format=table_format).run(MONDAY, "taken")
    declare(project, top="renamed_from: new", table_format=table_format)
    assert outcomes(project.run(MONDAY, "taken")) == {"unchanged"}


@both_formats
def test_a_renamed_table_takes_its_rows_rejects_and_history_along(project, table_format):
    loaded(project, table_format)
    declare(project, "clicks", "taken", "new", "renamed_from: test", table_format)
    assert outcomes(project.run(MONDAY, "clicks")) == {"unchanged"}
    assert (project.rows("clicks", "id, part"), project.rows("clicks_rejects", "raw")) == (ROWS, [("bad,a",)])
    assert [path.name for path in contents(project.warehouse) if "taken" in str(path.relative_to(project.folder))] == [
        "renamed.json"
    ]
    project.deliver(f"in/{MONDAY}.csv", [(3, "a")], HEADER)
    declare(project, "clicks", name="new", table_format=table_format).run(MONDAY, "clicks")
    assert (project.rows("clicks", "id"), project.rows("clicks_rejects")) == ([(3,)], [])
    if table_format == "delta":
        assert len(DeltaTable(project.warehouse / "clicks", version=0).file_uris()) == 2


def test_tables_downstream_recompute_nothing_even_after_the_key_is_gone_and_a_second_rename(project):
    loaded(project)
    declare(project, "clicks", "taken").run(MONDAY, "clicks")
    declare(project, "hits", "clicks").run(MONDAY, "hits")
    assert outcomes(declare(project, "hits").run(MONDAY)) == {"unchanged"}
    assert [report.rows.read for report in take_in(project, TUESDAY, [(3, "c")]).values()] == [1, 1, 1]
    assert outcomes(project.run(MONDAY)) == {"unchanged"}
    assert project.rows("events", "id, part") == project.rows("copy", "id, part") == [*ROWS, (3, "c")]
    assert outcomes(declare(project, "taken", "hits").run(MONDAY)) == {"unchanged"}


def test_the_old_name_tells_the_new_one_until_it_is_freed(project):
    reader = Project(loaded(project).folder).declare(
        "sources: {theirs: {path: warehouse/taken, format: table}}\ntables: {mine: {input: theirs, mode: append}}", "b"
    )
    reader.run(MONDAY)
    old = Project(project.folder)
    declare(old)
    declare(project, "clicks", "taken").run(MONDAY)
    for use in (reader.run, old.run, lambda _: audit_table(project.warehouse / "taken")):
        with pytest.raises(TableError, match=r"renamed to .*/clicks\..*delete .*/_layoutflow/taken\."):
            use(MONDAY)
    reader.declare(
        "sources: {theirs: {path: warehouse/clicks, format: table}}\ntables: {mine: {input: theirs, mode: append}}", "b"
    )
    assert outcomes(reader.run(MONDAY)) == {"unchanged"}
    shutil.rmtree(project.warehouse / "_layoutflow/taken")
    assert outcomes(old.run(MONDAY, "taken")) == {"committed"}
    assert outcomes(project.run(MONDAY)) == {"unchanged"}
    assert project.rows("taken", "id, part") == project.rows("clicks", "id, part") == ROWS


def test_nothing_moves_onto_a_table_or_away_from_another_pipeline(project):
    before = contents(loaded(project).warehouse)
    with pytest.raises(TableError, match=r"belongs to test\.taken, so other cannot rename it"):
        declare(project, "clicks", "taken", name="other").run(MONDAY)
    assert contents(project.warehouse) == before
    before = contents(declare(project, "clicks").run(MONDAY, "clicks") and project.warehouse)
    with pytest.raises(TableError, match="cannot be renamed to clicks, which is in use"):
        declare(project, "clicks", "taken").run(MONDAY)
    assert contents(project.warehouse) == before


def test_another_pipelines_table_is_not_taken_for_the_rejects(project):
    take_in(declare(project), MONDAY, ROWS)
    declare(project, "taken_rejects", name="other").run(MONDAY, "taken_rejects")
    with pytest.raises(TableError, match="taken_rejects is a table of its own"):
        declare(project, "clicks", "taken").run(MONDAY)
    assert project.rows("taken", "id, part") == project.rows("taken_rejects", "id, part") == ROWS


@pytest.mark.parametrize(("other", "now"), [("parquet", "delta"), ("delta", "parquet")])
def test_a_converted_table_still_replaces_its_rejects_after_the_move(project, other, now):
    table = loaded(project, now).pipeline.table_ref("taken")
    for table_format in (other, now):
        convert(open_table(table), table_format)
    declare(project, "clicks", "taken", table_format=now).deliver(f"in/{MONDAY}.csv", [(3, "a")], HEADER)
    project.run(MONDAY, "clicks")
    assert (project.rows("clicks", "id"), project.rows("clicks_rejects")) == ([(3,)], [])


def test_without_a_table_of_either_name_it_is_a_new_table(project):
    take_in(declare(project, "clicks", "taken"), MONDAY, ROWS)
    assert project.rows("clicks", "id, part") == ROWS


def test_a_dry_run_moves_nothing_and_forecasts_only_the_new_rows(project):
    before = contents(loaded(project).warehouse)
    declare(project, "clicks", "taken", "new", "renamed_from: test")
    assert outcomes(project.run(MONDAY, dry_run=True)) == {"unchanged"}
    project.deliver(f"in/{TUESDAY}.csv", [(3, "c")], HEADER)
    assert [report.rows.read for report in project.run(TUESDAY, dry_run=True).values()] == [1, 1, 1]
    assert contents(project.warehouse) == before


def test_a_move_that_must_wait_leaves_the_new_name_closed_for_another_process(project):
    with open_table(loaded(project).pipeline.table_ref("taken").sibling("clicks")).staging():
        with pytest.raises(TransientError, match="while a run writes clicks"):
            declare(project, "clicks", "taken").run(MONDAY)
        with pytest.raises(TransientError, match="is being moved here"):
            declare(project, "clicks").run(MONDAY)
    assert outcomes(declare(project, "clicks", "taken").run(MONDAY)) == {"unchanged"}


@both_formats
def test_an_audit_that_loses_its_table_to_the_move_says_so(project, table_format, monkeypatch):
    kind = type(open_table(loaded(project, table_format).pipeline.table_ref("taken")))
    listing = kind.listing

    def list_after_the_move(*arguments):
        monkeypatch.setattr(kind, "listing", listing)
        declare(project, "clicks", "taken", table_format=table_format).run(MONDAY, "clicks")
        return listing(*arguments)

    monkeypatch.setattr(kind, "listing", list_after_the_move)
    with pytest.raises(TableError, match="was renamed to"):
        audit_table(project.warehouse / "taken")


def test_the_move_waits_for_a_writer_that_is_alive(project):
    with open_table(loaded(project).pipeline.table_ref("taken")).staging():
        with pytest.raises(TransientError, match="while a run writes taken"):
            declare(project, "clicks", "taken").run(MONDAY)
        with pytest.raises(TransientError, match="run clicks again with renamed_from: taken"):
            declare(project, "clicks").run(MONDAY)
    assert outcomes(declare(project, "clicks", "taken").run(MONDAY)) == {"unchanged"}


@pytest.mark.parametrize(("before", "stored"), [("into: stored", "stored"), ("", "eu")])
def test_a_step_with_into_only_renames_its_writer(project, before, stored):
    source = 'sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: int, part: string}}}\n'
    tables = "tables:\n  %s: {input: raw, mode: append, %s}\n  copy: {input: %s, mode: append}"
    take_in(project.declare(source + tables % ("eu", before, "eu")), MONDAY, ROWS)
    for key in (f"into: {stored}, renamed_from: eu", f"into: {stored}"):
        assert outcomes(project.declare(source + tables % ("europe", key, "europe")).run(MONDAY)) == {"unchanged"}
    assert project.rows(stored, "id, part") == ROWS


def test_a_table_of_format_1_with_a_pending_commit_is_finished_and_moved(project):
    shutil.copytree(Path(__file__).with_name("safety") / "format_1", project.warehouse)
    text = declare_chain(project, taken="max_rejected: 1, renamed_from: OLD").file.read_text()
    project.declare(text.split("\n", 2)[2].replace("taken", "clicks").replace("OLD", "taken"))
    assert [report.rows.read for report in take_in(project, WEDNESDAY, [(4, "c")]).values()] == [1, 1, 3]
    take_in(project, MONDAY, [(5, "a")])
    assert (project.rows("copy", "id"), project.rows("clicks_rejects")) == ([(3,), (4,), (5,)], [])


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"top": "renamed_from: test"}, "the pipeline's own name"),
        ({"was": "taken"}, "the table's own name"),
        ({"was": "events"}, "still writes events"),
        ({"was": "Taken"}, "Taken and taken could share a folder"),
        ({"was": "taken_rejects"}, "could share a folder"),
        ({"first": "old_rejects", "was": "old"}, "could share a folder"),
        ({"was": "../other"}, "is not valid"),
    ],
)
def test_a_rename_that_cannot_be_meant_is_refused(project, settings, problem):
    with pytest.raises(PipelineError, match=problem):
        declare(project, **settings)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("SELECT hits.id, logs, 'logs' AS kind FROM `hits` WHERE day = :date", True),
        ("SELECT hits.id, hits, 'logs' AS kind FROM hits WHERE day = :date", False),
        ("SELECT hits.id, logs, 'hits' AS kind FROM hits WHERE day = :date", False),
        ("SELECT hits.id, logs, 'logs' AS kind FROM hits WHERE day < :date", False),
        ("SELECT hits.id, logs, 'logs' AS kind FROM hits", False),
    ],
)
def test_only_a_tables_name_may_change_in_sql(after, expected):
    before = "SELECT logs.id, logs, 'logs' AS kind FROM logs WHERE day = :date"
    assert differs_only_in_tables(before, after, {"logs": "hits"}) is expected


@pytest.mark.jvm
def test_joins_and_sql_follow_a_renamed_input(project):
    pipeline = """
    sources:
      raw: {path: "in/{date}.parquet", format: parquet}
      listed: {path: parts.parquet, format: parquet}
    tables:
      NAME: {input: listed, KEY}
      joined: {input: raw, join: {table: NAME, keys: part}, mode: append, layout: {partition_by: day}}
      daily:
        input: {joined: partition, NAME: all}
        sql: SELECT day, NAME.size FROM joined JOIN NAME USING (part)
        incremental: true
        mode: replace_partitions
        layout: {partition_by: day}
    """

    def take(day):
        project.deliver(f"in/{day}.parquet", {"day": [date.fromisoformat(day)], "part": ["a"]})
        return project.run(day)

    project.deliver("parts.parquet", {"part": ["a"], "size": [7]})
    project.declare(pipeline.replace("NAME", "parts").replace("KEY", ""))
    take(MONDAY)
    project.declare(pipeline.replace("NAME", "sizes").replace("KEY", "renamed_from: parts"))
    files = set(project.files("joined") + project.files("daily"))
    take(TUESDAY)
    project.declare(pipeline.replace("NAME", "sizes").replace("KEY", ""))
    assert outcomes(project.run(MONDAY)) == {"unchanged"}
    assert files < set(project.files("joined") + project.files("daily"))
    assert project.rows("daily", "size") == [(7,), (7,)]


@pytest.mark.jvm
@pytest.mark.platform
def test_scoped_merges_keep_their_delete_markers_in_a_table_that_only_spark_can_commit_to(project, spark):
    merge = (
        "{input: raw, clean: {where: \"part = '%s'\"}, mode: merge, format: delta, layout: {partition_by: part}, %s,"
        " merge: {keys: id, latest_by: at, delete_when: gone, scope: {part: %s}}}"
    )

    def declare_merges(top, name, first, stored, key):
        tables = f"{first}: {merge % ('a', key, 'a')}, other: {merge % ('b', f'into: {stored}', 'b')}"
        source = "sources: {raw: {path: 'in/{date}.parquet', format: parquet}}"
        project.declare(f"{top}\n{source}\ntables: {{{tables}}}", name)

    def take(day, at, gone):
        project.deliver(f"in/{day}.parquet", {"id": [1, 2], "part": ["a", "b"], "at": [at, at], "gone": [gone, False]})
        project.run(day)

    declare_merges("", "test", "orders", "orders", "allow_empty: false")
    take(MONDAY, 5, gone=True)
    feature = "'delta.enableInCommitTimestamps' = 'true'"
    spark.sql(f"ALTER TABLE delta.`{project.warehouse}/orders` SET TBLPROPERTIES ({feature})")
    declare_merges("renamed_from: test", "new", "sales", "sales", "renamed_from: orders")
    assert outcomes(project.run(MONDAY, "other", "sales")) == {"unchanged"}
    assert not open_table(project.pipeline.table_ref("sales")).has_plain_files
    take(TUESDAY, 4, gone=False)
    assert project.rows("sales", 'id, "at"') == [(2, 5)]
