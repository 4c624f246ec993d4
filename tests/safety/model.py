"""Random histories of deliveries, runs, crashes and races. Each must end as DuckDB's rebuild from the sources."""

import tempfile
from collections import Counter
from datetime import date, timedelta
from typing import NamedTuple

import duckdb
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from layoutflow.audit.inspection import audit_table
from layoutflow.plan.request import Request
from layoutflow.submit.job import Job
from layoutflow_spark.run.steps import run_step
from tests.project import Project
from tests.safety.interference import FAULTS, Pause, failing, interfering

DAYS = [date(2026, 1, 30) + timedelta(days=offset) for offset in range(4)]
SOURCE = """
sources:
  raw: {path: "in/{date}.csv", format: csv, lookback: %d, columns: {id: int, part: string, kind: string}}
"""
DELIVERED = """
    SELECT id AS text, try_cast(id AS int) AS id, part, kind, parse_filename(filename, true)::date AS _batch
    FROM read_csv(?, columns = {id: text, part: text, kind: text}, header = true, auto_detect = false, filename = true)
"""


class Design(NamedTuple):
    tables: str
    rebuilds: dict[str, tuple[str, str]]
    """For each table: the columns to compare, and the query that makes it from `delivered`."""


_GOOD = "SELECT * FROM delivered WHERE id IS NOT NULL"
_REJECTS = {
    "taken_rejects": ("split_part(raw, ',', 1), _batch", "SELECT text AS raw, _batch FROM delivered WHERE id IS NULL")
}
PLAIN = Design(
    """
tables:
  taken: {input: raw, mode: append, max_rejected: 9}
  events: {input: taken, mode: append, layout: {partition_by: [part, kind]}}
  copy: {input: events, mode: replace_partitions, layout: {partition_by: [part]}}
""",
    {
        "taken": ("id, part, kind, _batch", _GOOD),
        "events": ("id, part, kind, _batch", _GOOD),
        "copy": ("id, part, kind", _GOOD),
        **_REJECTS,
    },
)
_CLEAN = f"SELECT DISTINCT id, upper(part) AS part, kind, _batch FROM ({_GOOD}) WHERE id % 5 <> 0"
TRANSFORMED = Design(
    """
tables:
  taken:
    input: raw
    mode: append
    max_rejected: 9
    clean: {normalize: {part: upper}, where: id % 5 <> 0, dedupe: {within: batch}}
  events: {input: taken, mode: append, layout: {partition_by: [part, kind]}}
  totals:
    input: events
    mode: replace_partitions
    aggregate: {by: [part], values: {n: count(*), total: sum(id)}}
    layout: {partition_by: [part]}
""",
    {
        "taken": ("id, part, kind, _batch", _CLEAN),
        "events": ("id, part, kind, _batch", _CLEAN),
        "totals": ("part, n, total", f"SELECT part, count(*) AS n, sum(id) AS total FROM ({_CLEAN}) GROUP BY part"),
        **_REJECTS,
    },
)


class Run(NamedTuple):
    day: date
    rows: list | None
    """Delivered just before: a first delivery, a correction or an empty one. None: a plain rerun."""
    trouble: Trouble | None = None
    rebuild: bool = False


class Trouble(NamedTuple):
    step: int
    operation: int
    what: str | Run
    """A fault, or a rival that runs meanwhile."""


_rows = st.lists(
    st.tuples(st.sampled_from([*range(1, 9), "bad"]), st.sampled_from(["a", "b", None]), st.sampled_from("xy")),
    max_size=4,
)


def _runs(troubles):
    trouble = st.builds(Trouble, st.sampled_from(range(3)), st.sampled_from(range(50)), troubles)
    return st.builds(
        Run,
        st.sampled_from(DAYS),
        st.sampled_from([_rows, _rows, _rows, st.none()]).flatmap(lambda rows: rows),
        st.sampled_from([st.none(), trouble, trouble]).flatmap(lambda some: some),
        st.sampled_from([False] * 9 + [True]),
    )


_faults = st.sampled_from(["crash", *FAULTS])
RUNS = _runs(_faults | _runs(_faults))


class History:
    def __init__(self, project, counts):
        self.project, self.counts = project, counts
        self.deliveries, self.taken_in = Counter(), Counter()
        self.failures = self.failures_made_good = 0

    def play(self, run):
        if run.rows is not None or run.day not in self.deliveries:
            self.project.deliver(f"in/{run.day}.csv", run.rows or [], "id,part,kind")
            self.deliveries[run.day] += 1
        pipeline, failures = self.project.pipeline, self.failures
        window = [run.day - timedelta(days=back) for back in range(pipeline.sources["raw"].lookback + 1)]
        seen = Counter({day: self.deliveries[day] for day in window})
        job = Job(pipeline=pipeline, steps=pipeline.steps, periods=[run.day], rebuild=run.rebuild)
        self.counts["runs"] += 1
        for number, step in enumerate(job.steps):
            if not self._step(job, step, run.trouble if run.trouble and run.trouble.step == number else None):
                self.failures += 1
                self.counts["faults"] += 1
                return
        self.taken_in |= seen
        self.failures_made_good = max(self.failures_made_good, failures)

    def _step(self, job, step, trouble):
        def run():
            return run_step(self.project.engine, job, step, Request(job.periods, job.rebuild))

        if trouble is None:
            return run()
        if isinstance(trouble.what, Run):
            with interfering(
                self.project.warehouse, Pause(trouble.operation, lambda: self.play(trouble.what))
            ) as pause:
                report = run()
            self.counts["races"] += pause.has_struck
            return report
        with failing(self.project.warehouse, FAULTS[trouble.what](trouble.operation)):
            return run()
        return None

    def settle(self):
        """Only the runs that are owed, the newest first: more could hide a mistake."""
        for day in sorted(self.deliveries, reverse=True):
            if self.taken_in[day] < self.deliveries[day]:
                self.play(Run(day, None))
        if self.failures_made_good < self.failures:
            self.play(Run(min(self.deliveries), None))


def assert_equal_to_rebuild(project, design, connection):
    connection.execute(f"CREATE OR REPLACE TABLE delivered AS {DELIVERED}", [f"{project.folder}/in/*.csv"])
    for table, (columns, query) in design.rebuilds.items():
        files = [str(file) for file in project.files(table)]
        stored = connection.execute(f"SELECT {columns} FROM read_parquet(?)", [files]).fetchall() if files else []
        assert Counter(stored) == Counter(connection.execute(f"SELECT {columns} FROM ({query})").fetchall()), table
    for table in project.pipeline.tables:
        assert audit_table(project.warehouse / table).passed, table


def check_histories(count, design=PLAIN, engine=None, random_seed=0, min_runs=2):
    """Returns how many histories, runs, faults and races there were."""
    counts, connection = Counter(), duckdb.connect(config={"threads": 1})

    @seed(random_seed)
    @settings(max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(RUNS, min_size=min_runs, max_size=6), st.sampled_from([0, 0, 1]))
    def check(runs, lookback):
        with tempfile.TemporaryDirectory() as folder:
            project = Project(folder, engine).declare(SOURCE % lookback + design.tables)
            history = History(project, counts)
            for run in runs:
                history.play(run)
            history.settle()
            assert_equal_to_rebuild(project, design, connection)
        counts["histories"] += 1

    check()
    return counts
