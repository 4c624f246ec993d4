"""A fault or a rival at every storage operation of a conversion, and a conversion at every one of a run."""

from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from deltalake import DeltaTable

from layoutflow.audit.inspection import audit_table
from layoutflow.errors import ConflictError, TableError, TransientError
from layoutflow.formats.conversion import convert
from layoutflow.formats.moving import TableMove
from layoutflow.formats.records import Record
from layoutflow.formats.registry import open_table
from layoutflow.model import locations
from layoutflow.plan.definition import definition_of
from layoutflow.stores.registry import table_storage_for
from tests.project import Project
from tests.safety.commit_checks import CORRECTION, HISTORY, MONDAY, WEDNESDAY, expected
from tests.safety.interference import FAULTS, WRITES, Pause, Scenario, failing, interfering

PIPELINE = """
sources:
  raw: {path: "in/{date}.csv", format: csv, columns: {id: int, part: string}}
tables:
  events: {input: raw, mode: append, max_rejected: 5, format: %s, layout: {partition_by: [part]}}
"""
OTHER = {"parquet": "delta", "delta": "parquet"}
RIVALS = ("run", "audit", "conversion", "round_trip", "rename")
# What happens while a run stands still.
CONVERSIONS = ("one_way", "one_way_and_run", "round_trip")


class Converted(Scenario):
    """A table with two days in the format `source`. Each case works on a fresh copy."""

    def __init__(self, project, source, root=None):
        self.project, self.source, self.target = project, source, OTHER[source]
        self.root, self._copies, self.delivered = str(root or project.folder), count(), {}
        self.storage = table_storage_for(self.root)
        self._move_to("before")
        for day, rows in HISTORY.items():
            self.take_in(day, rows)
        self._before = {
            file.path.removeprefix(self.warehouse): self.storage.read(file.path)
            for file in self.storage.walk(self.warehouse)
        }
        self.start_over()

    def _move_to(self, name):
        self.warehouse = f"{self.root}/copies/{name}"
        self.project.warehouse = Path(self.warehouse)
        self.path = self.project.warehouse / "events"
        self.declare(self.source)
        self.ref = self.project.pipeline.table_ref("events")

    def declare(self, format_name):
        self.project.declare(PIPELINE % format_name)
        self.project.pipeline = self.project.pipeline.model_copy(update={"warehouse": self.warehouse})

    def start_over(self):
        self._move_to(next(self._copies))
        for name, content in self._before.items():
            self.storage.write(self.warehouse + name, content)
        self.delivered = dict(HISTORY)

    def run(self):
        self.convert(self.target)

    def convert(self, format_name):
        convert(open_table(self.ref), format_name)

    def deliver(self, day, rows):
        self.delivered[day] = rows
        self.project.deliver(f"in/{day}.csv", rows, "id,part")

    def take_in(self, day, rows=None):
        """Runs the day in the format that the table now has."""
        if rows:
            self.deliver(day, rows)
        if (table := open_table(self.ref)).exists:
            self.declare(table.format_name)
            redefine(self.project, "events")
        return self.project.run(day)["events"]

    def stored(self):
        """The rows and the rejected rows, as an outside reader finds them."""
        reader, name = self.project, self.ref.name
        with TemporaryDirectory() as folder:
            if locations.scheme_of(self.root):
                reader = Project(folder)
                for file in self.storage.walk(self.warehouse):
                    copy = f"{reader.warehouse}{file.path.removeprefix(self.warehouse)}"
                    table_storage_for(copy).write(copy, self.storage.read(file.path))
            rows = sorted(f"{key},{part}" for key, part in reader.rows(name, "id, part"))
            return rows, sorted(raw.strip() for (raw,) in reader.rows(f"{name}_rejects", "raw"))

    @property
    def has_log(self):
        return self.storage.is_folder(f"{self.ref.location}/_delta_log")

    def require_sound(self, format_name, where=None):
        assert open_table(self.ref).format_name == format_name, where
        assert self.has_log == (format_name == "delta"), where
        assert self.stored() == expected(self.delivered), where
        assert _findings(self) <= {"small_files"}, where


def redefine(project, step):
    """Commits the pipeline's definition without touching a row, as a relayout does after a conversion."""
    table, name = open_table(project.pipeline.table_ref(step)), f"{project.pipeline.name}.{step}"
    definition = definition_of(project.pipeline, step)
    if table.writer(name).definition.get("format") != definition.get("format"):
        writer = table.writer(name).model_copy(update={"definition": definition, "batches": {}})
        with table.staging() as staging:
            kept = {"keeps_batches": True, "keeps_definition": True}
            staging.commit(Record(staging=staging.name, writer_name=name, writer=writer, **kept))


def check_faults(project, source, fault, every=1, root=None):
    """Returns how many operations were struck."""
    table = Converted(project, source, root)
    fingerprint, outcomes = open_table(table.ref).state.fingerprint, set()
    # A crash at a read leaves what a crash at the next write leaves.
    points = [point for point in enumerate(table.operations()) if fault == "error" or point[1][0] in WRITES][::every]
    for where in points:
        table.start_over()
        with failing(table.root, trouble := FAULTS[fault](where[0])), suppress(ConflictError):
            table.run()
        assert trouble.has_struck
        seen = open_table(table.ref, read_only=True)
        assert ("pending_commit" in _findings(table)) == seen.is_pending, where
        if not seen.is_pending:
            assert table.stored() == expected(HISTORY), where
        outcomes.add("pending" if seen.is_pending else seen.format_name)
        table.require_sound(seen.state.description.format, where)
        table.run()
        table.require_sound(table.target, where)
        assert open_table(table.ref).state.fingerprint == fingerprint, where
    assert outcomes >= {source, "pending"}
    return len(points)


def _findings(table):
    with patch("layoutflow.audit.inspection.PENDING_COMMIT_ATTEMPTS", 1):
        return {finding.code for finding in audit_table(table.ref.location).findings}


def check_races(project, source, rival, every=1, root=None):
    """The conversion is paused before each operation in turn, while a rival runs from start to end."""
    table = Converted(project, source, root)

    def rename():
        TableMove(table.ref, table.ref.sibling("renamed")).run()

    def meanwhile():
        if rival == "rename":
            with suppress(TransientError):
                rename()
        if rival == "audit":
            assert _findings(table) <= {"pending_commit"}
        if rival in ("conversion", "round_trip"):
            table.run()
        if rival == "round_trip":
            table.convert(source)
        if rival not in ("audit", "rename"):
            table.take_in(WEDNESDAY, [(7, "a"), (8, "b"), ("bad3", "b")])

    points = list(enumerate(table.operations()))[::every]
    for where in points:
        table.start_over()
        with interfering(table.root, Pause(where[0], meanwhile)) as pause:
            try:
                table.run()
                has_won = True
            except (TransientError, TableError) as error:
                assert error.code == "conflict" or (rival, error.code) == ("rename", "table_renamed"), where
                has_won = False
        assert pause.has_struck
        if rival == "rename":
            rename()
            assert not list(table.storage.walk(table.ref.location)), where
            table.ref = table.ref.sibling("renamed")
        found = open_table(table.ref).format_name
        if rival != "round_trip":
            assert found == (table.target if has_won or rival == "conversion" else source), where
        table.require_sound(found, where)
    return len(points)


class SlowRun(Converted):
    """A correction of Monday. In Delta, a compaction follows its commit."""

    def start_over(self):
        super().start_over()
        self.deliver(MONDAY, CORRECTION)

    def run(self):
        self.project.run(MONDAY)

    @contextmanager
    def watching(self, interference):
        """deltalake writes the log past our storage, after it has loaded the table."""
        original = DeltaTable.create_write_transaction

        def watched(*values, **named):
            return interference.around("write", "log", lambda: original(*values, **named))

        with patch.object(DeltaTable, "create_write_transaction", watched):
            yield


def check_slow_runs(project, source, conversions, every=1, root=None):
    """A run that was planned on the old format is paused before each operation in turn."""
    table = SlowRun(project, source, root)
    ends_as = source if conversions == "round_trip" else table.target

    def meanwhile():
        table.convert(table.target)
        table.convert(ends_as)
        if conversions != "one_way":
            table.take_in(WEDNESDAY, [(7, "a"), (8, "b"), ("bad3", "b")])

    operations = list(enumerate(table.operations()))
    points = [point for point in operations if point[0] % every == 0 or point[1] == ("write", "log")]
    for where in points:
        table.start_over()
        with table.watching(pause := Pause(where[0], meanwhile)), interfering(table.root, pause):
            try:
                table.run()
            except TableError as error:
                # It has lost, planned again, and found another format than its pipeline declares.
                assert error.code == "definition_changed" and ends_as != source, where
        assert pause.has_struck
        assert table.has_log == (ends_as == "delta"), where
        assert table.stored() in (expected(table.delivered), expected(table.delivered | HISTORY)), where
        table.take_in(MONDAY)
        table.require_sound(ends_as, where)
    return len(points)


def check(project, source, kind, trouble, every=1, root=None):
    return {"fault": check_faults, "rival": check_races, "slow_run": check_slow_runs}[kind](
        project, source, trouble, every, root
    )


CASES = [
    (source, kind, trouble)
    for source in OTHER
    for kind, troubles in (("fault", FAULTS), ("rival", RIVALS), ("slow_run", CONVERSIONS))
    for trouble in troubles
]
