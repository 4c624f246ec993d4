"""Warehouses that the first release wrote, each killed amid a commit. Never regenerate them: add the next format."""

import json
import os
import shutil
from datetime import date
from pathlib import Path

import pytest
from deltalake import DeltaTable

from layoutflow import audit_table, load_pipeline
from layoutflow.errors import TableError
from layoutflow.formats.parquet.journal import Journal
from layoutflow.plan.request import Request
from layoutflow.plan.step import plan_step
from layoutflow_spark import read_table
from tests.safety.pipelines import (
    MONDAY,
    TUESDAY,
    WEDNESDAY,
    contents,
    declare_chain,
    outcomes,
    rows_everywhere,
    take_in,
)


@pytest.fixture
def stored(project):
    shutil.copytree(Path(__file__).with_name("format_1"), project.warehouse)
    return declare_chain(project, taken="max_rejected: 1")


def test_format_1_is_finished_continued_and_corrected_without_a_rebuild(stored):
    assert stored.rows("events", "id") == [(1,), (2,)]
    assert stored.rows("taken_rejects", "raw") == [("bad,a",)]
    reports = take_in(stored, WEDNESDAY, [(4, "c")])
    assert rows_everywhere(stored) == [(1, "a"), (2, "b"), (3, "a"), (4, "c")]
    assert [report.rows.read for report in reports.values()] == [1, 1, 3]
    take_in(stored, MONDAY, [(5, "a")])
    assert rows_everywhere(stored) == [(3, "a"), (4, "c"), (5, "a")]
    assert stored.rows("taken_rejects") == []


def test_a_damaged_state_is_named_and_comes_back_from_the_records(stored):
    journal, file = Journal(str(stored.warehouse / "taken")), stored.warehouse / "_layoutflow/taken/state.json"
    state = journal.open()
    file.write_text(file.read_text()[:40])
    with pytest.raises(TableError, match=r"state\.json is damaged\. Delete it"):
        journal.open()
    file.unlink()
    assert journal.open() == state
    assert stored.rows("taken", "id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("name", ["state.json", "records/0000000003.json"])
def test_a_newer_format_is_refused(stored, name):
    (stored.warehouse / "_layoutflow/taken" / name).write_text('{"format_version": 2, "files": 1}')
    with pytest.raises(TableError, match=r"format version 2.*Upgrade"):
        take_in(stored, WEDNESDAY, [(4, "c")])


@pytest.fixture
def stored_delta(project):
    """Delta tables with their journals, tables that follow them, and a Delta commit whose record is pending."""
    shutil.copytree(Path(__file__).with_name("format_1_delta"), project.folder, dirs_exist_ok=True)
    for file in (project.folder / "in").iterdir():
        os.utime(file, (1_700_000_000, 1_700_000_000))
    project.pipeline = load_pipeline(project.file)
    return project


def test_format_1_delta_tables_are_audited_without_a_write(stored_delta):
    before = contents(stored_delta.warehouse)
    tables = ("events", "latest", "bucketed", "cut_off")
    assert [audit_table(stored_delta.warehouse / table).row_count for table in tables] == [4, 2, 4, 4]
    assert contents(stored_delta.warehouse) == before


def test_format_1_days_stay_unchanged_in_delta_tables_and_downstream(stored_delta):
    for day in (MONDAY, TUESDAY):
        assert outcomes(stored_delta.run(day)) == {"unchanged"}
    assert stored_delta.rows("cut_off_rejects", "raw") == [("bad1,a,1,I",), ("bad2,a,1,I",)]


@pytest.mark.jvm
def test_format_1_delta_tables_are_continued_and_corrected(stored_delta, spark):
    project, header = stored_delta, "id,part,at,op"
    reports = take_in(project, WEDNESDAY, [(2, "c", 3, "U"), (4, "c", 1, "I")], header)
    assert (reports["copied"].rows.read, reports["by_part"].message) == (2, "replace 1 partition(s)")
    assert project.rows("latest_copy", "id") == [(1,), (3,), (4,)], "the stored marker keeps key 2 deleted"
    take_in(project, MONDAY, [(5, "b", 1, "I")], header)
    for table in ("events", "copied", "by_part", "bucketed", "cut_off"):
        assert project.rows(table, "id, part") == [(2, "b"), (2, "c"), (3, "a"), (4, "c"), (5, "b")], table
    assert project.rows("events_rejects", "raw") == project.rows("cut_off_rejects", "raw") == [("bad2,a,1,I",)]
    assert outcomes(project.run(TUESDAY)) == {"unchanged"}
    assert read_table(spark, project.warehouse / "bucketed").count() == 5
    assert not (project.warehouse / "_layoutflow/events/state.json").exists()


@pytest.mark.parametrize("what", ["delete", "restore"])
def test_what_others_did_to_a_format_1_delta_table_is_noticed(stored_delta, what):
    table = DeltaTable(stored_delta.warehouse / "events")
    table.delete("id = 3") if what == "delete" else table.restore(0)
    reports = stored_delta.run(TUESDAY, "events")
    assert (reports["events"].outcome == "unchanged") == (what == "delete")
    assert [key for (key,) in stored_delta.rows("events", "id")] == ([1, 2, 2] if what == "delete" else [1, 2, 2, 3])
    assert plan_step(stored_delta.pipeline, "by_part", Request((date(2026, 1, 6),))).partitions >= {("a",)}


def test_keys_of_a_later_release_are_no_damage(stored):
    file = stored.warehouse / "_layoutflow/taken/state.json"
    state = json.loads(file.read_text())
    state["description"]["layout"] |= {"a_later_key": 1, "compression": "a later codec"}
    file.write_text(json.dumps(state))
    assert audit_table(stored.warehouse / "taken").row_count == 3
