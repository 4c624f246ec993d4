"""What crashed and sleeping writers leave behind."""

import os
import time

import pytest

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats import staging
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.parquet.staging import JournalStaging
from layoutflow.formats.records import Record
from layoutflow.formats.staging import ABANDONED_AFTER_SECONDS
from layoutflow.layout.data_file import DataFile
from layoutflow.stores.disk import LocalStorage
from tests.safety.interference import Crash, Interference, failing
from tests.safety.pipelines import HEADER, MONDAY, TUESDAY, declare_chain, rows_everywhere, take_in


class CrashAt(Interference):
    """At the first operation of this name whose path holds `text`."""

    def __init__(self, name, text):
        super().__init__()
        self._wanted, self._text, self._crash = name, text, None

    def around(self, name, path, perform):
        if self._crash is None and name == self._wanted and self._text in path:
            self._crash = Crash(0)
        return self._crash.around(name, path, perform) if self._crash else perform()


def staged_folders(project):
    return sorted(project.warehouse.glob("_layoutflow/taken/staging/*"))


def let_time_pass(project):
    long_ago = time.time() - ABANDONED_AFTER_SECONDS - 1
    for file in project.warehouse.glob("_layoutflow/*/staging/*/*"):
        os.utime(file, (long_ago, long_ago))


def crash_tuesday(project, name, text):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    with failing(project.warehouse, CrashAt(name, text)):
        take_in(project, TUESDAY, [(2, "a")])
    (folder,) = staged_folders(project)
    return folder


def test_staging_is_outside_the_table_and_is_swept_only_once_silent(project):
    left = crash_tuesday(project, "create", "records")
    assert list(left.glob("*.parquet"))
    assert rows_everywhere(project) == [(1, "a")]
    project.run(TUESDAY)
    take_in(project, TUESDAY, [(3, "a")])
    assert staged_folders(project) == [left]
    let_time_pass(project)
    take_in(project, TUESDAY, [(4, "a")])
    assert staged_folders(project) == []


def test_tries_that_never_commit_do_not_pile_up(project):
    left = crash_tuesday(project, "create", "records")
    let_time_pass(project)
    with failing(project.warehouse, CrashAt("open_output", "spill")):
        project.run(TUESDAY)
    assert not left.exists()
    assert rows_everywhere(project) == [(1, "a")]


def test_a_pending_commit_is_finished_however_old_its_staging_is(project):
    crash_tuesday(project, "move", "part-")
    let_time_pass(project)
    take_in(project, MONDAY, [(3, "b")])
    assert rows_everywhere(project) == [(2, "a"), (3, "b")]


def test_a_pending_commit_whose_staging_was_deleted_removes_nothing(project):
    for file in crash_tuesday(project, "move", "part-").glob("*.parquet"):
        file.unlink()
    with pytest.raises(TableError, match="No old file has been removed"):
        project.run(TUESDAY)
    assert rows_everywhere(project) == [(1, "a")]


def test_a_slow_writer_is_kept_alive_by_its_heartbeat(project, monkeypatch):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    monkeypatch.setattr(staging, "HEARTBEAT_SECONDS", 0.01)
    journal = Journal(str(project.warehouse / "taken"))
    with JournalStaging(journal, journal.open()) as slow:
        work = project.deliver(f"{slow.path}/work.parquet", {"id": [1]})
        os.utime(f"{slow.path}/heartbeat", (0, 0))
        for _ in range(3000):
            if os.path.getmtime(f"{slow.path}/heartbeat"):
                break
            time.sleep(0.01)
        take_in(project, TUESDAY, [(2, "a")])
        take_in(project, TUESDAY, [(3, "a")])
        assert work.exists()


def test_a_writer_that_was_swept_while_asleep_cannot_commit(project):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    project.deliver(f"in/{TUESDAY}.csv", [(2, "a")], HEADER)
    journal = Journal(str(project.warehouse / "taken"))
    with JournalStaging(journal, journal.open()) as asleep:
        let_time_pass(project)
        with failing(project.warehouse, CrashAt("open_output", "spill")):
            project.run(TUESDAY)
        assert not os.path.exists(asleep.path)
        with pytest.raises(ConflictError):
            asleep.commit(Record(staging=asleep.name, add=(DataFile("swept.parquet", 1, 1),)))


def test_a_record_that_lands_after_it_was_refused_still_finds_its_files(project, monkeypatch):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    create = LocalStorage.create
    monkeypatch.setattr(LocalStorage, "create", lambda *arguments: create(*arguments) and False)
    take_in(project, TUESDAY, [(2, "a")])
    assert rows_everywhere(project) == [(1, "a"), (2, "a")]


def test_a_slow_copy_does_not_bring_back_a_file_that_later_commits_removed(project, monkeypatch):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    move, write = LocalStorage.move, LocalStorage.write

    def copy_slowly(storage, source, target):
        content = storage.read(source)
        monkeypatch.setattr(LocalStorage, "move", move)
        take_in(project, TUESDAY, [(3, "a")])
        storage.write(target, content)
        monkeypatch.setattr(LocalStorage, "write", lose_the_next_write)
        return True

    def lose_the_next_write(storage, path, content):
        """As if another writer replaced state.json straight after."""
        monkeypatch.setattr(LocalStorage, "write", write)

    monkeypatch.setattr(LocalStorage, "move", copy_slowly)
    take_in(project, TUESDAY, [(2, "a")])
    assert rows_everywhere(project) == [(1, "a"), (3, "a")]


def test_a_pending_compaction_spares_another_jobs_new_file_of_the_same_name(project):
    project.deliver("warehouse/theirs/part-0.parquet", {"id": [1]})
    project.deliver("warehouse/theirs/part-1.parquet", {"id": [2]})
    project.declare("compact: {tidy: {path: warehouse/theirs}}")
    with failing(project.warehouse, CrashAt("move", "part-")):
        project.run()
    later = time.time() + 5
    os.utime(project.deliver("warehouse/theirs/part-0.parquet", {"id": [3]}), (later, later))
    assert Journal(str(project.warehouse / "theirs")).open().version == 1
    assert project.rows("theirs") == [(2,), (3,)]
