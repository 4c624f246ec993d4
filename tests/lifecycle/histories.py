"""Random lives of a table, with crashes and rivals. Each must end as a model in plain Python says."""

import shutil
import tempfile
from collections import Counter
from datetime import date, timedelta
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from layoutflow.audit.inspection import audit_table
from layoutflow.errors import TableError
from tests.project import Project
from tests.safety.interference import FAULTS, Pause, failing, interfering

ADOPTED = date(2026, 1, 28)
RETAINED_DAYS = 3
PIPELINE = """
sources:
  raw: {{path: "in/{{date}}", format: csv, lookback: 2, null_values: [{null}],
    columns: {{id: {kind}, note: string, day: date}}}}
tables:
  events: {{input: raw, mode: append, layout: {{{layout}}}, format: {format}, {retain}}}
  archive: {{input: events, mode: append, format: parquet}}
  days: {{input: events, mode: replace_partitions, layout: {{partition_by: [day]}}}}
"""
LAYOUTS = ("partition_by: [day]", "partition_by: [day, id]", "partition_by: [day], sort_by: [id], compression: zstd")
PLAIN_EVENTS = ("load", "load", "load", "correct", "lose_files", "relayout", "widen", "forward", "retract", "rebuild")


class Event(NamedTuple):
    kind: str
    pick: int
    """Chooses among the days, layouts or ids that the event can have."""
    rows: list
    """Each is an id, and how many days late the row is."""
    trouble: tuple | None
    """The number of a storage operation, and the fault or "rival" that comes there."""


class Life:
    def __init__(self, project, retains, counts):
        self.project, self.retains, self.counts = project, retains, counts
        retain = f"retain: {RETAINED_DAYS}d" if retains else ""
        self.settings = {"null": "-", "kind": "int", "layout": LAYOUTS[0], "format": "parquet", "retain": retain}
        self.today = ADOPTED
        self.delivered, self.thinned, self.retracted = {}, set(), set()
        self.deletions = []
        self.events, self.archive, self.days = {}, {}, {}
        """The rows of each batch; for `days`, of each date."""
        self.expired = {}
        """The dates that each batch has lost."""
        self.declare()

    def declare(self, **changes):
        self.settings |= changes
        self.project.declare(PIPELINE.format(**self.settings))

    def perform(self, job, trouble):
        """A job that fails is run again, as Airflow would. A rival is the same job, started twice."""
        if trouble and trouble[1] == "rival":
            with interfering(self.project.warehouse, Pause(trouble[0], job)) as pause:
                job()
            self.counts["races"] += pause.has_struck
            return
        if trouble:
            with failing(self.project.warehouse, FAULTS[trouble[1]](trouble[0])):
                job()
                return
            self.counts["faults"] += 1
        job()

    def run(self, day, trouble, **flags):
        self.perform(lambda: self.project.run(str(day), **flags), trouble)

    def deliver(self, day, rows):
        shutil.rmtree(self.project.folder / f"in/{day}", ignore_errors=True)
        self.delivered[day] = [(number, "NA", day - timedelta(late)) for number, late in [(0, 0), *rows]]
        for name, row in enumerate(self.delivered[day]):
            self.project.deliver(f"in/{day}/{self.counts['deliveries']}-{name}.csv", [row], "id,note,day")
        self.counts["deliveries"] += 1
        self.thinned.discard(day)
        self.retracted.discard(day)

    def take_in(self, day):
        gone = {number for number, through in self.deletions if day <= through}
        note = None if self.settings["null"] == "NA" else "NA"
        self.replace(day, [(number, note, when) for number, _, when in self.delivered[day] if number not in gone])

    def replace(self, batch, rows):
        self.expired.pop(batch, None)
        self.events[batch], self.archive[batch] = rows, rows

    def follow(self):
        frozen = set().union(*self.expired.values())
        self.days = {day: rows for day, rows in self.days.items() if day in frozen}
        for row in (row for rows in self.events.values() for row in rows if row[2] not in frozen):
            self.days.setdefault(row[2], []).append(row)

    def expire(self):
        cutoff = self.today - timedelta(RETAINED_DAYS)
        dates = {row[2] for rows in self.events.values() for row in rows}.union(*self.expired.values())
        if not self.retains or len(dates) < 2:
            return
        for batch, rows in self.events.items():
            if old := {row[2] for row in rows if row[2] <= cutoff}:
                self.expired[batch] = self.expired.get(batch, set()) | old
                self.events[batch] = [row for row in rows if row[2] > cutoff]
                self.counts["expiries"] += 1

    def some_day(self, event):
        return sorted(self.delivered)[event.pick % len(self.delivered)]

    def adopt(self, event):
        rows = [(number, "old", ADOPTED - timedelta(late)) for number, late in [(0, 0), *event.rows]]
        schema = pa.schema({"id": "int32", "note": "string", "day": "date32"})
        table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
        pq.write_to_dataset(table, self.project.warehouse / "events", partition_cols=["day"])
        self.perform(lambda: self.project.act("adopt", "events", str(ADOPTED)), event.trouble)
        self.replace(ADOPTED, rows)
        self.deliver(ADOPTED, event.rows)  # The other job's last delivery, which must not come in again.
        del self.delivered[ADOPTED]

    def load(self, event):
        self.today += timedelta(1)
        self.deliver(self.today, event.rows)
        self.run(self.today, event.trouble)
        self.take_in(self.today)

    def correct(self, event):
        self.deliver(day := self.some_day(event), event.rows)
        self.run(day, event.trouble)
        self.take_in(day)

    def lose_files(self, event):
        files = sorted((self.project.folder / f"in/{(day := self.some_day(event))}").glob("*.csv"))
        for file in files[: len(event.rows) + 1]:
            file.unlink()
        self.thinned.add(day)
        self.run(day, event.trouble)

    def relayout(self, event):
        self.declare(layout=LAYOUTS[event.pick % len(LAYOUTS)])
        self.run(self.today, event.trouble, relayout=True)

    def widen(self, event):
        self.declare(kind="bigint")
        self.run(self.today, event.trouble, relayout=True)

    def convert(self, event):
        self.declare(format="delta" if self.settings["format"] == "parquet" else "parquet")
        self.run(self.today, event.trouble, relayout=True)

    def forward(self, event):
        self.declare(null="NA" if self.settings["null"] == "-" else "-")
        self.today += timedelta(1)
        self.deliver(self.today, event.rows)
        self.run(self.today, event.trouble, forward=True)
        self.take_in(self.today)

    def retract(self, event):
        day = self.some_day(event)
        self.perform(lambda: self.project.act("retract", "events", str(day)), event.trouble)
        self.replace(day, [])
        self.retracted.add(day)

    def delete(self, event):
        number = event.pick % 4
        self.perform(lambda: self.project.act("delete", "events", where=f"id = {number}"), event.trouble)
        self.deletions.append((number, self.today))
        for table in (self.events, self.archive, self.days):
            table |= {key: [row for row in rows if row[0] != number] for key, rows in table.items()}

    def rebuild(self, event):
        """Only the first table, which is refused if that would lose a row."""
        if any(self.events.get(day) for day in (*self.thinned, ADOPTED)):
            with pytest.raises(TableError, match="A rebuild would lose"):
                self.project.run(str(self.today), "events", rebuild=True)
        else:
            self.project.run(str(self.today), "events", rebuild=True)
            for day in self.delivered.keys() - self.thinned - self.retracted:
                self.take_in(day)
        self.run(self.today, event.trouble)

    def play(self, event):
        getattr(self, event.kind)(event)
        self.counts[event.kind] += 1
        self.follow()
        if event.kind not in ("adopt", "delete", "retract"):
            self.expire()

    def assert_as_modelled(self):
        for name in ("events", "archive", "days"):
            modelled = Counter(row for rows in getattr(self, name).values() for row in rows)
            assert Counter(self.project.rows(name, "id::bigint, note, day")) == modelled, name
            assert audit_table(self.project.warehouse / name).passed, name


def _events(kinds):
    rows = st.lists(st.tuples(st.integers(1, 3), st.sampled_from([0, 0, 1, 4])), max_size=3)
    trouble = st.tuples(st.sampled_from(range(120)), st.sampled_from(["rival", "rival", "crash", *FAULTS]))
    return st.builds(
        Event, st.sampled_from(kinds), st.sampled_from(range(12)), rows, st.one_of(trouble, trouble, st.none())
    )


def check_lives(count, engine=None, more=(), random_seed=0, length=8):
    """`more` has the kinds of event that need Spark: adopt, delete and convert. Returns what happened how often."""
    counts, kinds = Counter(), [*PLAIN_EVENTS, *(kind for kind in more * 2 if kind != "adopt")]
    events = st.lists(_events(kinds), min_size=length, max_size=length + 4)

    @seed(random_seed)
    @settings(max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(_events(["adopt"]), max_size=int("adopt" in more)), _events(["load"]), events, st.booleans())
    def check(adoption, first, later, retains):
        with tempfile.TemporaryDirectory() as folder:
            life = Life(Project(folder, engine), retains, counts)
            for event in adoption:
                life.play(event)
            for event in (first, *later):
                life.play(event)
                life.assert_as_modelled()
        counts["lives"] += 1

    check()
    return counts
