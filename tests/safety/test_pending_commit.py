"""An audit only reports a commit that was cut off. `layoutflow recover` finishes it."""

import shlex

import pytest
from typer.testing import CliRunner

from layoutflow import audit_table
from layoutflow.cli.commands import app
from layoutflow.stores.disk import LocalStorage
from tests.safety.interference import Killed
from tests.safety.pipelines import HEADER, MONDAY, contents


@pytest.mark.parametrize("kind", ["parquet", "delta", "another job's"])
def test_the_audit_writes_nothing_and_its_remedy_finishes_the_commit(project, monkeypatch, kind):
    table, move = project.warehouse / "t", LocalStorage.move
    if kind == "another job's":
        project.deliver("warehouse/t/1.parquet", {"id": [1]})
        project.deliver("warehouse/t/2.parquet", {"id": [2]})
        project.declare("compact: {tidy: {path: warehouse/t}}")
    else:
        project.deliver(f"{MONDAY}.csv", [(1, "a"), (2, "a"), ("bad", "a")], HEADER)
        project.declare(f"""
            sources: {{raw: {{path: "{{date}}.csv", format: csv, columns: {{id: int}}}}}}
            tables: {{t: {{input: raw, mode: append, format: {kind}, max_rejected: 1}}}}
        """)

    def move_until_the_commit(storage, source, target):
        if kind != "delta" or "_rejects" in target:
            raise Killed
        return move(storage, source, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(LocalStorage, "move", move_until_the_commit)
        project.run(MONDAY)
    before = contents(project.warehouse)
    (link := project.folder / "current").symlink_to(table)
    assert [found.code for found in audit_table(link).findings] == ["pending_commit"]
    (finding,) = audit_table(table).findings
    assert (finding.code, finding.blocking) == ("pending_commit", True)
    assert CliRunner().invoke(app, ["audit", str(table)]).exit_code == 1
    assert contents(project.warehouse) == before

    done = CliRunner().invoke(app, shlex.split(finding.remedy.partition("layoutflow ")[2]))
    assert (done.exit_code, "is finished" in done.stdout) == (0, True)
    assert audit_table(table).passed
    assert project.rows("t", "id") == [(1,), (2,)]
    assert len(project.rows("t_rejects")) == (kind != "another job's")


def test_recover_says_when_there_is_no_table(tmp_path):
    result = CliRunner().invoke(app, ["recover", str(tmp_path / "typo")])
    assert (result.exit_code, "not_a_table" in result.stderr) == (1, True)
