"""Faults and rivals at every storage operation of a compaction of another job's Parquet table."""

from datetime import date
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from layoutflow.formats.parquet.journal import Journal
from layoutflow.stores.registry import table_storage_for
from layoutflow.submit.job import Job
from layoutflow_spark.run.job_run import run_job
from tests.safety.interference import FAULTS, WRITES, Crash, Pause, Scenario, failing, interfering

BEFORE = {"p=a/part-0.parquet": 1, "p=a/part-1.parquet": 2, "p=b/part-0.parquet": 3, "p=b/part-1.parquet": 4}
# Whether the owner first empties p=a, and the files that it then writes there.
_WRITES = {
    "append": (False, {"part-2.parquet": 5}),
    "overwrite": (True, {"other-0.parquet": 5}),
    "overwrite_with_the_same_names": (True, {"part-0.parquet": 5, "part-1.parquet": 6}),
    "overwrite_with_the_same_files": (True, {"part-0.parquet": 1, "part-1.parquet": 2}),
    "delete": (True, {}),
}
OWNERS = (*_WRITES, "delete_a_row", "add_a_column")


class ForeignTable(Scenario):
    """Two partitions of two files, which each case makes afresh. `warehouse` is a local path or an S3 URI."""

    def __init__(self, project, warehouse):
        self.project, self.root, self._copies = project, str(warehouse), count()
        self.storage = table_storage_for(self.root)

    def _move_on(self):
        self.folder = f"{self.root}/{next(self._copies)}"
        self.path = f"{self.folder}/t"
        self.project.declare(f"compact: {{tidy: {{path: '{self.path}'}}}}")

    def start_over(self):
        self._move_on()
        self.owned = {}
        for name, value in BEFORE.items():
            self.put(name, value)

    def copy_elsewhere(self):
        """As cp -r does: every file gets a new modification time, the journal's first."""
        old = self.folder
        self._move_on()
        for file in sorted(self.storage.walk(old)):
            self.storage.write(self.folder + file.path.removeprefix(old), self.storage.read(file.path))

    def _read(self, path):
        return pq.read_table(pa.BufferReader(self.storage.read(path)))

    def _write(self, path, rows):
        pq.write_table(rows, sink := pa.BufferOutputStream())
        self.storage.write(path, sink.getvalue().to_pybytes())

    def put(self, name, value, **other_columns):
        self._write(f"{self.path}/{name}", pa.table({"v": [value], **other_columns}))
        self.owned[name] = value

    def act(self, owner):
        if owner == "delete_a_row":
            self._delete_row("p=a/part-0.parquet")
        elif owner == "add_a_column":
            self.put("p=a/part-2.parquet", 5, note=["new"])
        else:
            self._write_partition(*_WRITES[owner])

    def _delete_row(self, name):
        """Rewrites or deletes whichever files hold that file's row by now, ours too."""
        value = self.owned.pop(name)
        for file in list(self.storage.walk(self.path)):
            rows = self._read(file.path)
            if not (kept := rows.filter(pc.field("v") != value)):
                self.storage.delete(file.path)
            elif len(kept) < len(rows):
                self._write(file.path, kept)

    def _write_partition(self, empties, files):
        if empties:
            self.storage.delete_folder(f"{self.path}/p=a")
            self.owned = {name: value for name, value in self.owned.items() if not name.startswith("p=a/")}
        for name, value in files.items():
            self.put(f"p=a/{name}", value)

    def run(self):
        """Without the audit, which would rightly report what the owner does under its eyes."""
        job = Job(pipeline=self.project.pipeline, steps=["tidy"], periods=[date(2026, 1, 1)])
        run_job(self.project.engine, job, lambda event: None)

    def recover(self):
        Journal(self.path).open()

    def values(self):
        files = self.storage.walk(self.path)
        return sorted(value for file in files for value in self._read(file.path)["v"].to_pylist())

    def assert_whole(self, where):
        assert self.values() == sorted(self.owned.values()), where

    def assert_next_run_tidies(self, where):
        self.project.run()
        self.assert_whole(where)
        assert len(list(self.storage.walk(self.path))) == len({name[:3] for name in self.owned}), where


def check_faults(project, warehouse, fault, meanwhile=None, every=1):
    """After the fault, and before the recovery, the owner acts or the warehouse is copied."""
    table = ForeignTable(project, warehouse)
    points = [entry for entry in enumerate(table.operations()) if fault == "error" or entry[1][0] in WRITES][::every]
    for at, operation in points:
        table.start_over()
        with failing(warehouse, FAULTS[fault](at)):
            table.run()
        assert set(table.values()) == set(BEFORE.values()), (at, operation)
        if meanwhile:
            table.copy_elsewhere() if meanwhile == "copy" else table.act(meanwhile)
        table.recover()
        table.assert_whole((at, operation))
        table.assert_next_run_tidies((at, operation))
    return len(points)


def check_races(project, warehouse, rival, every=1):
    """The run is paused before each operation in turn, while the owner or another compaction runs to its end."""
    table = ForeignTable(project, warehouse)
    points = list(enumerate(table.operations()))[::every]
    for at, operation in points:
        table.start_over()
        with interfering(
            warehouse, Pause(at, table.run if rival == "compaction" else lambda: table.act(rival))
        ) as pause:
            table.run()
        assert pause.has_struck
        table.assert_whole((at, operation))
        table.assert_next_run_tidies((at, operation))
    return len(points)


def check_races_with_recovery(project, warehouse, rival):
    """A run is killed as it starts to publish, and the owner acts at each operation of the recovery in turn."""
    table = ForeignTable(project, warehouse)
    killed_at = [name for name, _ in table.operations()].index("move") + 1
    for at in count():
        table.start_over()
        with failing(warehouse, Crash(killed_at)):
            table.run()
        with interfering(warehouse, Pause(at, lambda: table.act(rival))) as pause:
            table.recover()
        table.assert_whole(pause.operations[at : at + 1])
        if not pause.has_struck:
            break
    return at
