"""What `layoutflow status` says that the next runs will do."""

import shutil

import pytest

from layoutflow.errors import TableError
from layoutflow.plan.request import Action
from layoutflow.stores.disk import LocalStorage
from tests.safety.interference import Killed
from tests.safety.pipelines import HEADER, declare_chain, take_in
from tests.status.asking import BY_DAY, january, status, waits


def test_what_waits_is_what_the_next_runs_do(project):
    january(project.declare(BY_DAY), 17, 18, run=False)
    events, days = status(project).values()
    assert (events.format, waits(events)) == (None, [("input", "raw", "2026-01-17", "2026-01-18")])
    assert (waits(days), waits(status(project, "days")["days"])) == ([("upstream", "events")], [("blocked",)])
    assert not project.warehouse.exists()

    january(project, 17, 18, 19, 21)
    (project.folder / "in/2026-01-17.csv").unlink()
    january(project, 18, 20, 22, run=False)
    events, days = status(project).values()
    assert waits(events) == [("input", "raw", "2026-01-18", "2026-01-20", "2026-01-22")]
    assert waits(days) == [("upstream", "events")]

    project.run("2026-01-18", "events", through="2026-01-22")
    assert list(map(waits, status(project).values())) == [[], [("input", "events")]]
    project.run("2026-01-22")
    shutil.rmtree(project.folder / "in")
    assert list(map(waits, status(project).values())) == [[], []]


def test_an_unfinished_delivery_is_named_and_hides_no_other(project):
    project.declare(BY_DAY.replace("{date}.csv", "{date}*"))
    january(project, 18)
    january(project, 19, 20, run=False)
    project.deliver("in/2026-01-19-b.csv.part", [], "id,day")
    assert waits(status(project)["events"]) == [("blocked", "2026-01-19"), ("input", "raw", "2026-01-20")]


def test_a_changed_definition_shows_the_very_stop_of_the_next_run(project):
    declare_chain(project).deliver("in/2026-01-05.csv", [(1, "a")], HEADER)
    project.run("2026-01-05")
    (project.folder / "in/2026-01-05.csv").unlink()
    declare_chain(project, layout="partition_by: [part], sort_by: [id]")
    taken, events, copy = status(project).values()
    assert (waits(taken), waits(copy)) == ([], [("upstream", "events")])
    with pytest.raises(TableError) as refusal:
        project.run("2026-01-05", "events")
    assert [(wait.kind, wait.code, wait.message) for wait in events.waits] == [
        ("stop", "definition_changed", str(refusal.value))
    ]

    project.deliver("in/2026-01-06.csv", [(2, "a", "x")], f"{HEADER},note")
    declare_chain(project, columns="id: bigint, part: string, note: date", source="delimiter: ';'")
    assert waits(status(project)["taken"]) == [("stop",), ("input", "raw", "2026-01-06")]
    declare_chain(project, columns="id: int, part: string, note: string")
    assert waits(status(project)["taken"]) == [("definition",), ("input", "raw", "2026-01-06")]


def test_a_replace_table_has_no_periods_and_waits_for_a_newer_delivery(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv}}
        tables: {latest: {input: raw, mode: replace}}
    """)
    january(project, 17, 19)
    january(project, 18, run=False)
    assert (status(project)["latest"].periods, waits(status(project)["latest"])) == (None, [])
    january(project, 21, run=False)
    assert waits(status(project)["latest"]) == [("input", "raw")]


def test_a_pending_commit_is_reported_and_left_alone_also_by_the_plans_of_its_readers(project, monkeypatch):
    january(project.declare(BY_DAY), 18)

    def killed(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(LocalStorage, "move", killed)
        january(project, 19)
    events, days = status(project).values()
    assert (waits(events), waits(days)) == ([("pending_commit",)], [("input", "events")])
    assert "layoutflow recover" in events.waits[0].message


def test_a_rename_is_shown_and_not_made(project):
    january(project.declare(BY_DAY), 18)
    renamed = BY_DAY.replace("events", "clicks").replace("mode: append", "mode: append, renamed_from: events")
    project.declare(f"renamed_from: test{renamed}", name="other")
    clicks, days = status(project).values()
    assert (waits(clicks), clicks.periods.counts["held"], waits(days)) == ([("rename",)], 1, [])


def test_a_delivery_that_is_expiring_does_not_wait_and_an_unclear_one_stops(project):
    project.declare(BY_DAY.replace("{date}.csv", "{date}/*.csv"))
    for name in ("18/a", "18/b", "19/a", "19/b"):
        project.deliver(f"in/2026-01-{name}.csv", [(1, "2026-01-18")], "id,day")
    project.run("2026-01-18", through="2026-01-19")
    for day in (18, 19):
        (project.folder / f"in/2026-01-{day}/a.csv").unlink()
    assert status(project)["events"].waits == ()
    project.deliver("in/2026-01-18/c.csv", [], "id,day")
    assert [(wait.kind, wait.code) for wait in status(project)["events"].waits] == [("stop", "unclear_delivery")]


@pytest.mark.jvm
def test_a_delete_that_a_reader_has_yet_to_follow(project):
    take_in(declare_chain(project), "2026-01-05", [(1, "a"), (2, "a")])
    project.run("2026-01-05", "taken", action=Action(kind="delete", table="taken", where="id = 1", id="once"))
    assert status(project)["events"].waits[0].kind == "delete"
    project.run("2026-01-05")
    assert list(map(waits, status(project).values())) == [[], [], []]


@pytest.mark.jvm
def test_batches_whose_files_are_gone_do_not_wait_for_a_changed_look_up(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv}, names: {path: names.csv, format: csv}}
        tables: {events: {input: raw, mode: append, join: {table: names, keys: id, how: left}}}
    """).deliver("names.csv", [(18, "a")], "id,name")
    january(project, 18)
    project.deliver("names.csv", [(18, "b")], "id,name")
    assert waits(status(project)["events"]) == [("input", "names", "2026-01-18")]
    shutil.rmtree(project.folder / "in")
    assert status(project)["events"].waits == ()
