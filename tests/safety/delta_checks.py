"""A fault or a rival at every storage operation of a Delta commit, in each mode and in a compaction."""

import shutil
from contextlib import ExitStack, contextmanager
from datetime import date
from itertools import count, product
from unittest.mock import patch

import pyarrow as pa
from deltalake import DeltaTable, Field, transaction, write_deltalake
from pyspark.sql.merge import MergeIntoWriter
from pyspark.sql.readwriter import DataFrameWriter

from layoutflow.audit.inspection import audit_table
from layoutflow.errors import TableError
from tests.safety.interference import FAULTS, WRITES, Pause, Scenario, failing, interfering

SOURCE = 'sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: int, part: string}}}\n'
DELTA = "format: delta, layout: {partition_by: part}"
PIPELINES = {
    "append": SOURCE + f"tables: {{events: {{input: raw, mode: append, max_rejected: 5, {DELTA}}}}}",
    "replace": SOURCE + f"tables: {{events: {{input: raw, mode: replace, max_rejected: 5, {DELTA}}}}}",
    "replace_partitions": SOURCE
    + "tables:\n  taken: {input: raw, mode: append, max_rejected: 5, layout: {partition_by: part}}\n"
    + f"  events: {{input: taken, mode: replace_partitions, {DELTA}}}",
    "merge": SOURCE + f"tables: {{events: {{input: raw, mode: merge, merge: {{keys: id}}, max_rejected: 5, {DELTA}}}}}",
    "compaction": "compact: {events: {path: theirs/events}}",
}
MONDAY, TUESDAY, LONG_AGO = "2026-01-05", "2026-01-06", "2025-06-01"
HISTORY = {MONDAY: [(1, "a"), (2, "b"), ("bad1", "a")], TUESDAY: [(3, "b"), (4, "c")]}
# Empties a, shares a file with Tuesday in b, leaves c alone, opens d, and exchanges a rejected row.
CORRECTION = [(2, "d"), (5, "b"), ("bad2", "d")]
# "constrained" is a correction of a table that has a CHECK, which makes Delta's own writer commit it.
COMMITS = ("first", "correction", "rebuild", "constrained")
OWNER_RIVALS = ("append", "overwrite", "delete", "comment", "add_column", "optimize")
RIVALS = (*OWNER_RIVALS, "retry", "audit")
# The log is written by libraries, past our storage.
_LOG_WRITERS = (
    (DeltaTable, "create_write_transaction"),
    (transaction, "create_table_with_add_actions"),
    (DataFrameWriter, "save"),
    (MergeIntoWriter, "merge"),
)


CASES = [
    (mode, kind, trouble)
    for mode, kind, trouble in product(PIPELINES, COMMITS, (*FAULTS, *RIVALS))
    if (mode != "compaction" or kind == "correction") and (kind != "first" or trouble not in OWNER_RIVALS)
]


def needs_spark(mode, kind, trouble):
    return mode == "merge" or kind == "constrained" or trouble == "add_column"


def good_rows(deliveries):
    return {(key, part, day) for day, rows in deliveries.items() for key, part in rows if isinstance(key, int)}


class DeltaCommit(Scenario):
    """Monday's run, which each case makes on a fresh copy of the folder. A model says what it makes of any rows."""

    def __init__(self, project, mode, kind):
        self.project, self.mode, self.kind = project, mode, kind
        self.root, self._copies = project.folder, count()
        # A table that is replaced keeps its newest day, so there all the old rows are Monday's.
        history = {MONDAY: [*HISTORY[MONDAY], *HISTORY[TUESDAY]]} if mode == "replace" else HISTORY
        self.history = {} if kind == "first" else history
        self._move_to("before")
        if mode == "compaction":
            for row in sorted(good_rows(HISTORY) | {(6, "a", TUESDAY)}):
                self._write_theirs(row, "append")
        else:
            for day, rows in self.history.items():
                project.deliver(f"in/{day}.csv", rows, "id,part")
                project.run(day)
            project.deliver(f"in/{MONDAY}.csv", CORRECTION, "id,part")
            if mode == "replace_partitions":
                project.run(MONDAY, "taken")
        if kind == "constrained":
            DeltaTable(self.table).alter.add_constraint({"positive": "id > 0"})
        self.old = self.stored()

    def _move_to(self, name):
        self.warehouse = self.root / f"copies/{name}"
        self.table = self.warehouse / "events"
        self.project.declare(PIPELINES[self.mode].replace("theirs/events", str(self.table)))
        self.project.pipeline = self.project.pipeline.model_copy(update={"warehouse": str(self.warehouse)})

    def start_over(self):
        self._move_to(next(self._copies))
        if (before := self.root / "copies/before").exists():
            shutil.copytree(before, self.warehouse)

    def run(self, rebuild=True):
        return self.project.run(MONDAY, "events", rebuild=rebuild and self.kind == "rebuild")["events"]

    @contextmanager
    def watching(self, interference):
        def watched(original):
            return lambda *values, **named: interference.around("write", "log", lambda: original(*values, **named))

        with ExitStack() as stack:
            for owner, name in _LOG_WRITERS:
                stack.enter_context(patch.object(owner, name, watched(getattr(owner, name))))
            yield

    def stored(self):
        """Each row as (id, part), by deltalake's reader."""
        if not DeltaTable.is_deltatable(str(self.table)):
            return []
        return sorted((row["id"], row["part"]) for row in pa.table(DeltaTable(self.table).scan()).to_pylist())

    def rejected(self):
        self.project.warehouse = self.warehouse
        return [raw.strip() for (raw,) in self.project.rows("events_rejects", "raw")]

    def after_run(self, rows):
        arriving, everything = good_rows({MONDAY: CORRECTION}), good_rows(self.history | {MONDAY: CORRECTION})
        if self.mode == "compaction":
            return sorted(rows)
        if self.mode == "replace":
            kept = []
        elif self.kind == "rebuild":
            kept, arriving = [], {row for row in everything if self.mode != "merge" or row != (2, "b", MONDAY)}
        elif self.mode == "append":
            kept = [row for row in rows if row not in HISTORY[MONDAY]]
        elif self.mode == "merge":
            kept = [row for row in rows if row[0] not in {key for key, *_ in arriving}]
        else:
            kept, arriving = [row for row in rows if row[1] not in "abd"], {r for r in everything if r[1] in "abd"}
        return sorted([*kept, *(row[:2] for row in arriving)])

    def after_rival(self, rival, rows):
        changed = {
            "append": [*rows, (90, "b")],
            "overwrite": [(91, "z")],
            "delete": [row for row in rows if row[0] != 3],
        }
        return sorted(changed.get(rival, rows))

    def act_as(self, rival):
        if rival == "retry":
            self.run()
        elif rival == "audit":
            found = {finding.code for finding in audit_table(self.table).findings}
            assert found <= {"small_files", "pending_commit", "missing_table" * (not self.history)}
        elif rival in ("append", "overwrite"):
            self._write_theirs((90, "b", LONG_AGO) if rival == "append" else (91, "z", LONG_AGO), rival)
        elif rival == "delete":
            DeltaTable(self.table).delete("id = 3")
        elif rival == "comment":
            DeltaTable(self.table).alter.set_column_metadata("id", {"comment": "theirs"})
        elif rival == "add_column":
            DeltaTable(self.table).alter.add_columns(Field("note", "string"))
        else:
            DeltaTable(self.table).optimize.compact()

    def _write_theirs(self, row, mode):
        key, part, day = row
        columns = {"id": pa.array([key], pa.int32()), "part": [part], "_batch": [date.fromisoformat(day)]}
        if DeltaTable.is_deltatable(str(self.table)):
            columns = {field.name: columns[field.name] for field in DeltaTable(self.table).schema().fields}
        write_deltalake(self.table, pa.table(columns), mode=mode, partition_by=["part"])

    def require_sound(self, where):
        assert self.run(rebuild=False).outcome == "unchanged", where
        if self.mode in ("append", "replace", "merge"):
            assert self.rejected() == ["bad2,d"], where


def check_faults(project, mode, kind, fault, every=1):
    """Returns how many operations were struck. `every` thins out those other than the writing of the log."""
    commit = DeltaCommit(project, mode, kind)
    old, new = commit.old, commit.after_run(commit.old)
    # A crash at a read leaves what a crash at the next write leaves.
    points = _thinned(commit.operations(), every, lambda name: fault == "error" or name in WRITES)
    left = []
    for at, operation in points:
        commit.start_over()
        with commit.watching(trouble := FAULTS[fault](at)), failing(commit.root, trouble):
            commit.run()
        assert trouble.has_struck
        left.append(commit.stored())
        assert left[-1] in (old, new), (at, operation)
        commit.run()
        assert commit.stored() == new, (at, operation)
        commit.require_sound((at, operation))
    assert old in left and new in left
    return len(points)


def check_races(project, mode, kind, rival, every=1):
    """The run is paused before each operation in turn. The table must end as if the two had run one after the other."""
    commit = DeltaCommit(project, mode, kind)
    orders = (
        commit.after_run(commit.after_rival(rival, commit.old)),
        commit.after_rival(rival, commit.after_run(commit.old)),
    )
    points = _thinned(commit.operations(), every)
    for at, operation in points:
        commit.start_over()
        try:
            with commit.watching(pause := Pause(at, lambda: commit.act_as(rival))), interfering(commit.root, pause):
                commit.run()
        except TableError:
            # A rebuild could not make the rival's rows again, so it stops.
            assert kind == "rebuild" and rival in ("append", "overwrite"), (at, operation)
            assert commit.stored() == commit.after_rival(rival, commit.old), (at, operation)
            continue
        assert pause.has_struck
        assert commit.stored() in orders, (at, operation, commit.stored(), orders)
        fields = {field.name: field for field in DeltaTable(commit.table).schema().fields}
        assert ("note" in fields) == (rival == "add_column"), (at, operation)
        assert ("comment" in fields["id"].metadata) == (rival == "comment"), (at, operation)
        ended = commit.stored()
        commit.run(rebuild=False)
        assert commit.stored() == ended, (at, operation)
        commit.require_sound((at, operation))
    return len(points)


def _thinned(operations, every, is_wanted=lambda name: True):
    """Keeps each writing of the log, and the first and last operations, which lie on either side of the commit."""
    wanted = [(at, operation) for at, operation in enumerate(operations) if is_wanted(operation[0])]
    kept = {at for at, _ in (*wanted[::every], wanted[-1])}
    return [(at, operation) for at, operation in wanted if at in kept or operation == ("write", "log")]


def check(project, mode, kind, trouble, every=1):
    return (check_faults if trouble in FAULTS else check_races)(project, mode, kind, trouble, every)
