"""format_1 is a warehouse that was killed amid a commit. Never regenerate it: add the next format beside it."""

import shutil
from pathlib import Path

import pytest

from layoutflow.errors import TableError
from layoutflow.formats.parquet.journal import Journal
from tests.safety.pipelines import MONDAY, WEDNESDAY, declare_chain, rows_everywhere, take_in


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
