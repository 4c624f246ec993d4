"""Landing files that are cleaned away, corrected, or read from another place."""

import os
import shutil
import time

import pytest

from layoutflow.errors import DataError, TableError
from layoutflow.stores.disk import LocalStorage
from tests.safety.pipelines import HEADER, MONDAY, TUESDAY, declare_chain, outcomes, rows_everywhere

BOTH = [(1, "a"), (2, "b")]


def deliver(project, day, **files):
    return [project.deliver(f"in/{day}/{name}.csv", [row], HEADER) for name, row in files.items()]


@pytest.fixture
def loaded(project):
    declare_chain(project, path="in/{date}", source="lookback: 2")
    project.deliver(f"in/{MONDAY}/_SUCCESS", [], "")
    deliver(project, MONDAY, first=BOTH[0], second=BOTH[1])
    project.run(MONDAY)
    deliver(project, TUESDAY, only=(3, "a"))
    return project


@pytest.mark.parametrize("lost", [["first"], ["first", "second"]])
def test_a_delivery_that_has_only_lost_files_keeps_its_rows(loaded, lost):
    for name in lost:
        (loaded.folder / f"in/{MONDAY}/{name}.csv").unlink()
    assert outcomes(loaded.run(MONDAY)) == {"unchanged"}
    loaded.run(MONDAY, through=TUESDAY)
    assert not loaded.warnings()
    with pytest.raises(TableError, match=f"no longer holds in full: {MONDAY}.*--relayout"):
        loaded.run(TUESDAY, rebuild=True)
    assert rows_everywhere(loaded) == [*BOTH, (3, "a")]
    loaded.run(MONDAY, force=True)
    assert rows_everywhere(loaded) == [*BOTH[len(lost) :], (3, "a")]


@pytest.mark.parametrize("store_can_tell", [True, False])
def test_a_marker_that_came_late_and_outlives_the_files_empties_nothing(loaded, monkeypatch, store_can_tell):
    loaded.run(TUESDAY)
    marker = loaded.deliver(f"in/{TUESDAY}/_SUCCESS", [], "")
    assert outcomes(loaded.run(TUESDAY)) == {"unchanged"}
    marker.with_name("only.csv").unlink()
    os.utime(marker.parent, (later := time.time() + 60, later))
    if store_can_tell:
        assert outcomes(loaded.run(TUESDAY)) == {"unchanged"}
    else:
        monkeypatch.delattr(LocalStorage, "is_last_change_in_folder")
        with pytest.raises(TableError, match="--force"):
            loaded.run(TUESDAY)
    assert rows_everywhere(loaded) == [*BOTH, (3, "a")]


def test_nor_does_one_that_was_written_again_beside_them(loaded):
    marker = loaded.deliver(f"in/{MONDAY}/_SUCCESS", [], "")
    for file in marker.parent.glob("*.csv"):
        file.unlink()
    os.utime(marker.parent, (later := time.time() + 60, later))
    loaded.run(MONDAY)
    assert rows_everywhere(loaded) == BOTH


@pytest.mark.parametrize("day", [MONDAY, TUESDAY], ids=["had a marker", "had none"])
def test_a_marker_in_place_of_the_files_empties_their_batch(loaded, day):
    loaded.run(TUESDAY)
    shutil.rmtree(loaded.folder / f"in/{day}")
    loaded.deliver(f"in/{day}/_SUCCESS", [], "")
    loaded.run(day)
    assert rows_everywhere(loaded) == ([(3, "a")] if day == MONDAY else BOTH)


def test_keep_going_leaves_out_an_unclear_day(loaded):
    (loaded.folder / f"in/{MONDAY}/first.csv").unlink()
    deliver(loaded, MONDAY, third=(4, "c"))
    with pytest.raises(DataError, match=rf"(?s)1 of 2 day.*{MONDAY} \[unclear_delivery"):
        loaded.run(MONDAY, through=TUESDAY, keep_going=True)
    assert rows_everywhere(loaded) == [*BOTH, (3, "a")]


def test_one_that_lost_kept_and_gained_files_stops_until_it_is_forced(loaded):
    (loaded.folder / f"in/{MONDAY}/first.csv").unlink()
    deliver(loaded, MONDAY, third=(4, "c"))
    for force in (False, True):  # Forcing one day says nothing of the days that it looks back at.
        with pytest.raises(TableError, match=f"lost some files, kept some and gained.*--date {MONDAY} --force"):
            loaded.run(TUESDAY, force=force)
    assert rows_everywhere(loaded) == BOTH
    loaded.run(MONDAY, force=True)
    loaded.run(TUESDAY)
    assert rows_everywhere(loaded) == [(2, "b"), (3, "a"), (4, "c")]


def test_so_does_one_whose_last_file_is_sent_again(loaded):
    (loaded.folder / f"in/{MONDAY}/first.csv").unlink()
    deliver(loaded, MONDAY, second=BOTH[1])
    with pytest.raises(TableError, match="lost some files"):
        loaded.run(TUESDAY)
    assert rows_everywhere(loaded) == BOTH


def test_days_that_a_forward_change_cannot_reach_are_named_once(loaded):
    (loaded.folder / f"in/{MONDAY}/first.csv").unlink()
    declare_chain(loaded, path="in/{date}", source="null_values: [NA]").run(MONDAY, forward=True)
    assert loaded.warnings() == {"taken": {"waiting"}}
    loaded.run(TUESDAY)
    loaded.run(TUESDAY)
    assert not loaded.warnings()


def test_added_rewritten_and_all_new_files_are_corrections(loaded):
    deliver(loaded, MONDAY, third=(4, "c"), first=(5, "a"))
    loaded.run(MONDAY)
    assert rows_everywhere(loaded) == [(2, "b"), (4, "c"), (5, "a")]
    shutil.rmtree(loaded.folder / f"in/{MONDAY}")
    deliver(loaded, MONDAY, anew=(6, "a"))
    loaded.run(MONDAY)
    assert rows_everywhere(loaded) == [(6, "a")]


def test_a_forced_rebuild_gives_up_the_batches_that_are_gone(loaded):
    shutil.rmtree(loaded.folder / f"in/{MONDAY}")
    loaded.run(TUESDAY, rebuild=True, force=True)
    assert rows_everywhere(loaded) == [(3, "a")]


def test_a_copied_pipeline_that_reads_another_path_replaces_no_batch(loaded):
    loaded.deliver(f"other/{MONDAY}/theirs.csv", [(9, "z")], HEADER)
    with pytest.raises(TableError, match=r"another path.*is a copy"):
        declare_chain(loaded, path="other/{date}").run(MONDAY)
    assert rows_everywhere(loaded) == BOTH


def test_a_project_that_is_moved_whole_still_takes_corrections(loaded, tmp_path_factory):
    moved = type(loaded)(shutil.copytree(loaded.folder, tmp_path_factory.mktemp("moved") / "project"))
    deliver(moved, MONDAY, first=(7, "a"), second=(8, "b"))
    declare_chain(moved, path="in/{date}").run(MONDAY)
    assert rows_everywhere(moved) == [(7, "a"), (8, "b")]


def test_a_batch_without_a_list_of_its_files_is_judged_by_their_times(loaded):
    def forget():
        shutil.rmtree(loaded.warehouse / "_layoutflow/taken/deliveries")

    forget()
    deliver(loaded, MONDAY, third=(4, "c"))
    loaded.run(MONDAY)
    forget()
    (loaded.folder / f"in/{MONDAY}/first.csv").unlink()
    loaded.run(TUESDAY)
    assert loaded.warnings() == {"taken": {"waiting"}}
    with pytest.raises(TableError, match="no record tells"):
        loaded.run(MONDAY)
    assert rows_everywhere(loaded) == [*BOTH, (3, "a"), (4, "c")]


def test_a_table_of_the_latest_delivery_keeps_it_while_it_expires(project):
    project.declare("sources: {raw: {path: 'in/{date}', format: csv}}\ntables: {now: {input: raw, mode: replace}}")
    files = deliver(project, MONDAY, first=("x", "a"), second=("y", "b"))
    project.run(MONDAY)
    for file in files:
        file.unlink()
        assert outcomes(project.run(MONDAY)) == {"unchanged"}
    assert len(project.rows("now")) == 2
    deliver(project, TUESDAY, second=("z", "b"))
    project.run(TUESDAY)
    assert project.rows("now") == [("z", "b")]
