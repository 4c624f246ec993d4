"""A compaction of another job's Parquet table loses and doubles nothing, whatever happens meanwhile."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from layoutflow import audit_table
from layoutflow.cli.commands import app
from layoutflow.errors import AuditError
from tests.safety.compaction_checks import OWNERS, ForeignTable, check_faults, check_races, check_races_with_recovery
from tests.safety.interference import FAULTS, Crash, failing
from tests.safety.pipelines import contents


class CrashAfterMoves(Crash):
    def strike(self, name, perform, since):
        moves = sum(operation == "move" for operation, _ in self.operations)
        return super().strike(name, perform, moves - self.at - 1)


@pytest.fixture
def table(project):
    table = ForeignTable(project, project.warehouse)
    table.start_over()
    return table


def crash(table, name, number=0):
    """At that occurrence of the operation."""
    at = [at for at, operation in enumerate(table.operations()) if operation[0] == name][number]
    table.start_over()
    with failing(table.root, Crash(at)):
        table.run()


def crash_as_released(table, moved, deleted):
    """Version 0.1 recorded no fingerprints. It moved all new files in, and then deleted the originals."""
    crash(table, "move")
    path = Path(table.folder, "_layoutflow/t/records/0000000001.json")
    record = {key: value for key, value in json.loads(path.read_text()).items() if key != "originals"}
    path.write_text(json.dumps(record))
    for file in record["add"][:moved]:
        staged = path.parents[1] / "staging" / record["staging"] / Path(file["path"]).name
        staged.rename(f"{table.path}/{file['path']}")
    for name in record["remove"][:deleted]:
        os.unlink(f"{table.path}/{name}")


def codes(table):
    return {found.code: (found.blocking, found.worst) for found in audit_table(table.path).findings}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_operation(project, fault):
    assert check_faults(project, project.warehouse, fault) > 20


@pytest.mark.parametrize("meanwhile", [*OWNERS, "copy"])
def test_a_kill_at_any_operation_and_a_change_before_the_recovery(project, meanwhile):
    assert check_faults(project, project.warehouse, "crash", meanwhile) > 20


@pytest.mark.parametrize("rival", [*OWNERS, "compaction"])
def test_a_rival_at_any_operation(project, rival):
    every = 1 if rival == "overwrite_with_the_same_names" else 3  # The soak strikes every operation with each.
    assert check_races(project, project.warehouse, rival, every) > 50 / every


@pytest.mark.parametrize("rival", OWNERS)
def test_a_rival_at_any_operation_of_a_recovery(project, rival):
    assert check_races_with_recovery(project, project.warehouse, rival) > 20


def test_one_overwritten_partition_does_not_hold_back_the_others(table):
    crash(table, "move", 1)
    table.act("overwrite_with_the_same_names")
    table.recover()
    assert table.values() == [3, 4, 5, 6]
    assert [len(os.listdir(f"{table.path}/p={name}")) for name in "ab"] == [2, 1]


def test_a_kill_an_overwrite_of_one_of_300_partitions_and_an_audit_leave_600_rows(project):
    table = project.warehouse / "t"
    for number in range(600):
        project.deliver(f"warehouse/t/p={number // 2}/part-{number % 2}.parquet", {"v": [number]})
    project.declare("compact: {tidy: {path: warehouse/t}}")
    with failing(project.warehouse, CrashAfterMoves(150)):
        project.run()
    assert len(project.rows("t")) == 900
    shutil.rmtree(table / "p=0")
    project.deliver("warehouse/t/p=0/part-0.parquet", {"v": [-2, -1]})
    assert [found.code for found in audit_table(table).findings] == ["pending_commit"]
    assert CliRunner().invoke(app, ["recover", str(table)]).exit_code == 0
    assert project.rows("t", "v") == [(number,) for number in (-2, -1, *range(2, 600))]
    assert len(project.files("t")) == 300


def test_a_dry_run_reports_a_pending_commit_and_leaves_it(table):
    crash(table, "move", 1)
    before = contents(Path(table.folder))
    assert "a commit is pending" in table.project.run(dry_run=True)["tidy"].message
    for command in (["compact", table.path], ["run", str(table.project.file)]):
        assert "recover" in CliRunner().invoke(app, [*command, "--dry-run"]).stdout
    assert contents(Path(table.folder)) == before


@pytest.mark.parametrize("hours", [-1, 1])
def test_the_owners_clock_does_not_matter(table, hours):
    crash(table, "move", 1)
    table.put("p=a/part-0.parquet", 9)
    for file in Path(table.path).rglob("part-?.parquet"):
        os.utime(file, (time.time() + 3600 * hours,) * 2)
    table.recover()
    assert table.values() == [2, 3, 4, 9]
    assert len(os.listdir(f"{table.path}/p=b")) == 1


@pytest.mark.parametrize("meanwhile", [None, "overwrite_with_the_same_names", "overwrite_with_the_same_files", "copy"])
def test_a_record_without_fingerprints_is_finished_from_any_point(table, meanwhile):
    for moved, deleted in [(0, 0), (1, 0), (2, 0), (2, 1), (2, 3)]:
        crash_as_released(table, moved, deleted)
        if meanwhile:
            table.copy_elsewhere() if meanwhile == "copy" else table.act(meanwhile)
        table.recover()
        table.assert_whole((moved, deleted))


def test_a_record_without_fingerprints_spares_new_rows_under_an_old_name(table):
    crash_as_released(table, moved=2, deleted=1)
    table.put("p=a/part-0.parquet", 9)
    table.recover()
    assert table.values() == [1, 2, 3, 4, 9]


def test_a_file_that_comes_back_fails_the_audit_and_is_not_merged_in(table):
    table.run()
    table.put("p=a/part-2.parquet", 5)
    table.run()
    table.put("p=a/part-0.parquet", 1)
    table.put("p=a/part-3.parquet", 6)
    with pytest.raises(AuditError):
        table.project.run()
    assert codes(table) == {"returned_files": (True, ("p=a/part-0.parquet",))}
    os.unlink(f"{table.path}/p=a/part-0.parquet")
    assert (table.values(), codes(table)) == ([1, 2, 3, 4, 5, 6], {})


def test_a_name_that_comes_back_with_other_rows_is_a_warning_until_it_is_renamed(table):
    table.run()
    table.put("p=a/part-0.parquet", 7)
    assert table.project.run()["tidy"].outcome == "unchanged"
    assert codes(table) == {"reused_names": (False, ("p=a/part-0.parquet",))}
    os.rename(f"{table.path}/p=a/part-0.parquet", f"{table.path}/p=a/part-7.parquet")
    table.project.run()
    assert (table.values(), codes(table)) == ([1, 2, 3, 4, 7], {})


def test_names_are_free_again_once_the_owner_overwrites_the_partition(table):
    for _ in range(3):
        table.assert_next_run_tidies("a partition that is written anew each day")
        table.act("overwrite_with_the_same_files")
        assert list(codes(table)) == ["small_files"]
