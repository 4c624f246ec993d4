"""A fault or a rival at every storage operation of a table's move. `root` is a local path or an S3 URI."""

from contextlib import suppress
from functools import partial
from itertools import count, product

import pyarrow.parquet as pq
import pytest

from layoutflow.errors import LayoutflowError, TableError, TransientError
from layoutflow.formats.names import marker_path
from layoutflow.formats.registry import open_table
from layoutflow.model.table_ref import PathRef
from layoutflow.stores.registry import table_storage_for
from tests.project import Project
from tests.safety.interference import FAULTS, WRITES, Crash, Interference, Pause, Scenario, failing, interfering

PIPELINE = """
sources:
  raw: {path: "in/{date}.csv", format: csv, columns: {id: int, part: string}}
tables:
  %s: {input: raw, mode: append, max_rejected: 1, format: %s, layout: {partition_by: part}, %s}
"""
MONDAY, TUESDAY = "2026-01-05", "2026-01-06"
ROWS = {MONDAY: [(1, "a"), (2, "b"), ("bad1", "a")], TUESDAY: [(3, "b"), ("bad2", "b")]}
TROUBLES = (*FAULTS, "old", "new", "move", "both")


class Renaming(Scenario):
    """`events` holds Monday, and becomes `clicks`. `old` is the pipeline from before."""

    def __init__(self, project, root, table_format):
        self.root, self.storage, self._copies = str(root), table_storage_for(str(root)), count()
        self.old = Project(project.folder).declare(PIPELINE % ("events", table_format, ""))
        self.new = project.declare(PIPELINE % ("clicks", table_format, "renamed_from: events"))
        for day, rows in ROWS.items():
            project.deliver(f"in/{day}.csv", rows, "id,part")
        self._move_to("before")
        self.old.run(MONDAY)
        self._before = {name: self.storage.read(f"{self.warehouse}/{name}") for name in self._files("")}

    def _move_to(self, name):
        self.warehouse = f"{self.root}/{name}"
        for project in (self.old, self.new):
            project.pipeline = project.pipeline.model_copy(update={"warehouse": self.warehouse})

    def _files(self, folder):
        files = self.storage.walk(f"{self.warehouse}/{folder}".rstrip("/"))
        return sorted(file.path.removeprefix(f"{self.warehouse}/") for file in files)

    def start_over(self):
        self._move_to(next(self._copies))
        for name, content in self._before.items():
            self.storage.write(f"{self.warehouse}/{name}", content)

    def run(self):
        return self.new.run(MONDAY)["clicks"]

    def _column(self, names, column):
        values = []
        for name in names:
            with self.storage.open(f"{self.warehouse}/{name}") as file:
                values += pq.ParquetFile(file).read([column], use_threads=False)[column].to_pylist()
        return sorted(values)

    def require_moved(self, days, case):
        """All is under the new name, once, and the records know where."""
        assert self.run().outcome == "unchanged", case
        table = open_table(PathRef(f"{self.warehouse}/clicks"))
        keys = [key for day in days for key, _ in ROWS[day]]
        live = [f"clicks/{file.path}" for file in table.files]
        assert self._column(live, "id") == [key for key in keys if isinstance(key, int)], case
        (writer,) = table.state.writers.values()
        assert sorted(writer.side_files) == self._files("clicks_rejects"), case
        assert len(self._column(writer.side_files, "raw")) == len(days), case
        assert self._files("events") == self._files("events_rejects") == [], case
        with pytest.raises(TableError, match=r"was renamed to .*clicks"):
            self.old.run(TUESDAY)

    def try_old(self):
        """Whether the old pipeline has committed Tuesday."""
        with suppress(LayoutflowError):
            self.old.run(TUESDAY)
        return any(event.report for event in self.old.events)


def check(project, root, table_format, trouble, every=1):
    """Returns how many operations were struck. `every` thins them out."""
    if special := {"move": check_move_during_write, "both": check_two_movers}.get(trouble):
        return special(project, root, table_format, every)
    return (check_faults if trouble in FAULTS else check_rival_during_move)(project, root, table_format, trouble, every)


def check_faults(project, root, table_format, fault, every=1):
    """After the fault the old pipeline runs, and either adds to the whole table or is refused."""
    move, outcomes = Renaming(project, root, table_format), set()
    # A crash at a read leaves what a crash at the next write leaves.
    points = [point for point in enumerate(move.operations()) if fault == "error" or point[1][0] in WRITES][::every]
    for at, operation in points:
        move.start_over()
        with failing(root, FAULTS[fault](at)):
            move.run()
        outcomes.add(has_committed := move.try_old())
        move.require_moved([MONDAY, TUESDAY] if has_committed else [MONDAY], (at, operation))
    assert outcomes == {False, True}
    return len(points)


def check_rival_during_move(project, root, table_format, rival, every=1):
    """The move stands still while the old pipeline, or the new one for another day, runs from start to end."""
    move, days = Renaming(project, root, table_format), []

    def meanwhile():
        has_committed = move.try_old() if rival == "old" else move.new.run(TUESDAY)
        days[:] = [MONDAY, TUESDAY] if has_committed else [MONDAY]

    for at, operation in (points := list(enumerate(move.operations()))[::every]):
        move.start_over()
        with interfering(root, Pause(at, meanwhile)):
            move.new.run(MONDAY)
        move.require_moved(days, (at, operation))
    return len(points)


def check_two_movers(project, root, table_format, every=1):
    """One move stands still while a second is killed, as with two steps that share a table."""
    move = Renaming(project, root, table_format)
    seen = move.operations()
    end = seen.index(("delete", marker_path(PathRef(f"{move.warehouse}/clicks"))))
    operations = list(enumerate(seen[: end + 1]))
    pairs = list(product(operations, [point for point in operations if point[1][0] in WRITES]))[::every]

    def killed_at(number):
        with failing(root, Crash(number)):
            move.run()

    for pause, kill in pairs:
        move.start_over()
        with interfering(root, Pause(pause[0], partial(killed_at, kill[0]))), suppress(TransientError):
            move.new.run(MONDAY)
        move.require_moved([MONDAY], (pause, kill))
    return len(pairs)


def check_move_during_write(project, root, table_format, every=1):
    """A run of the old pipeline stands still while the move is tried."""
    move, outcomes = Renaming(project, root, table_format), set()

    def meanwhile():
        try:
            move.run()
        except LayoutflowError as error:
            assert error.code == "table_moving"

    move.start_over()
    with interfering(root, seen := Interference()):
        move.try_old()
    for at, operation in (points := list(enumerate(seen.operations))[::every]):
        move.start_over()
        with interfering(root, Pause(at, meanwhile)):
            has_reported = move.try_old()
        # A commit that was recorded before the move counts, even if its run then lost the table.
        outcomes.add(outcome := move.new.run(TUESDAY)["clicks"].outcome)
        assert outcome == "unchanged" or not has_reported, (at, operation)
        move.require_moved([MONDAY, TUESDAY], (at, operation))
    assert outcomes == {"committed", "unchanged"}
    return len(points)
