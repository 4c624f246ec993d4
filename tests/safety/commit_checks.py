"""A fault or a rival at every storage operation of a commit. `warehouse` is a local path or an S3 URI."""

from itertools import count

import pyarrow.parquet as pq

from layoutflow.audit.inspection import audit_table
from layoutflow.formats.parquet.journal import Journal
from layoutflow.layout.hive_paths import partition_values
from layoutflow.stores.registry import table_storage_for
from tests.safety.interference import FAULTS, WRITES, Pause, Scenario, failing, interfering

PIPELINE = """
sources:
  raw: {path: "in/{date}.csv", format: csv, columns: {id: int, part: string}}
tables:
  events: {input: raw, mode: append, max_rejected: 5, layout: {partition_by: [%s]}}
"""
MONDAY, TUESDAY, WEDNESDAY = "2026-01-05", "2026-01-06", "2026-01-07"
HISTORY = {MONDAY: [(1, "a"), (2, "b"), ("bad1", "a")], TUESDAY: [(3, "b"), (4, "c")]}
# Empties a, shares a file with Tuesday in b, leaves c alone, opens d, and exchanges a rejected row.
CORRECTION = [(5, "b"), (6, "d"), ("bad2", "d")]
COMMITS = ("first", "correction", "rebuild")
RIVALS = ("other_day", "retry", "newer_delivery", "audit")


class Commit(Scenario):
    """Monday's run, which each case makes on a fresh copy of the warehouse."""

    def __init__(self, project, warehouse, kind):
        self.project, self.root, self.kind = project, str(warehouse), kind
        self.storage, self._copies = table_storage_for(self.root), count()
        self.history = {} if kind == "first" else HISTORY
        project.declare(PIPELINE % "part")
        self._move_to("before")
        self.delivered = {}
        for day, rows in self.history.items():
            self.deliver(day, rows)
            project.run(day)
        self._before = {
            file.path.removeprefix(self.warehouse): self.storage.read(file.path)
            for file in self.storage.walk(self.warehouse)
        }
        project.declare(PIPELINE % ("" if kind == "rebuild" else "part"))

    def _move_to(self, name):
        self.warehouse = f"{self.root}/{name}"
        self.table = f"{self.warehouse}/events"
        self.project.pipeline = self.project.pipeline.model_copy(update={"warehouse": self.warehouse})

    def start_over(self):
        self._move_to(next(self._copies))
        for name, content in self._before.items():
            self.storage.write(self.warehouse + name, content)
        self.delivered = dict(self.history)
        self.deliver(MONDAY, CORRECTION)

    def deliver(self, day, rows):
        self.delivered[day] = rows
        self.project.deliver(f"in/{day}.csv", rows, "id,part")

    def run(self, day=MONDAY):
        self.project.run(day, rebuild=self.kind == "rebuild")

    def stored(self):
        """Every row of every file, and the rejected rows, as an outside reader finds them."""
        rows = [f"{row['id']},{row['part']}" for row in self._rows(self.table)]
        return sorted(rows), sorted(row["raw"].strip() for row in self._rows(f"{self.table}_rejects"))

    def _rows(self, folder):
        for file in self.storage.walk(folder):
            with self.storage.open(file.path) as source:
                rows = pq.ParquetFile(source).read(use_threads=False).to_pylist()
            yield from (row | partition_values(file.path.removeprefix(folder)) for row in rows)


def expected(delivered):
    lines = sorted(f"{key},{part}" for rows in delivered.values() for key, part in rows)
    return [line for line in lines if "bad" not in line], [line for line in lines if "bad" in line]


def check_faults(project, warehouse, kind, fault, every=1):
    """Returns how many operations were struck. `every` thins them out for a slow store."""
    commit = Commit(project, warehouse, kind)
    old, new = expected(commit.history), expected(commit.history | {MONDAY: CORRECTION})
    # A crash at a read leaves what a crash at the next write leaves.
    points = [
        (at, operation)
        for at, operation in enumerate(commit.operations())
        if fault == "error" or operation[0] in WRITES
    ][::every]
    outcomes = set()
    for at, operation in points:
        commit.start_over()
        journal = Journal(commit.table)
        with failing(warehouse, FAULTS[fault](at)):
            commit.run()
        is_recorded = journal.record(len(commit.history) + 1) is not None
        if is_recorded:
            journal.open()
        assert commit.stored() == (new if is_recorded else old), (at, operation)
        commit.run()
        assert commit.stored() == new, (at, operation)
        outcomes.add(is_recorded)
    assert outcomes == {False, True}
    return len(points)


def check_races(project, warehouse, kind, rival, every=1):
    """The run is paused before each operation in turn, while a rival runs from start to end."""
    commit = Commit(project, warehouse, kind)

    def meanwhile():
        if rival == "audit":
            result = audit_table(commit.table)
            assert result.passed or result.findings[0].code in ("pending_commit", "missing_table" * (kind == "first"))
            return
        day = WEDNESDAY if rival == "other_day" else MONDAY
        if rival != "retry":
            commit.deliver(day, [(7, "a"), (8, "b"), ("bad3", "b")])
        commit.run(day)

    points = list(enumerate(commit.operations()))[::every]
    for at, operation in points:
        commit.start_over()
        with interfering(warehouse, Pause(at, meanwhile)) as pause:
            commit.run()
        assert pause.has_struck
        assert commit.stored() == expected(commit.delivered), (at, operation)
    return len(points)
