"""A folder with sources, a pipeline file and a warehouse, for tests."""

import csv
import os
from itertools import count
from pathlib import Path
from textwrap import dedent

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow import load_pipeline
from layoutflow.submit.actions import action_job
from layoutflow.submit.events import Event
from layoutflow.submit.job import Job
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.job_run import run_job

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.exists(), reason="the public test data is absent")
_clock = count(1_700_000_000)


class InProcessEngine(Engine):
    """The real steps, on input of any size, without a JVM."""

    def __init__(self):
        super().__init__("local")

    def is_small(self, byte_count):
        return True

    @property
    def context(self):
        raise AssertionError("This step needs Spark: mark the test jvm.")


class Project:
    def __init__(self, folder, engine=None):
        self.folder, self.engine = Path(folder), engine or InProcessEngine()
        self.warehouse = self.folder / "warehouse"
        self.file = self.folder / "pipeline.yaml"
        self.events = []

    def declare(self, text, name="test"):
        self.file.write_text(f"name: {name}\nwarehouse: warehouse\n{dedent(text)}")
        self.pipeline = load_pipeline(self.file)
        return self

    def deliver(self, name, rows, header=None):
        """CSV from tuples and a header, or Parquet from a table or a dict of columns."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pq.write_table(pa.table(rows), path)
        else:
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([header.split(","), *rows])
        # Two deliveries within one tick of the file system's clock would look alike.
        os.utime(path, (stamp := next(_clock), stamp))
        return path

    def run(self, day="2026-01-01", *steps, through=None, **options):
        """Each step's last report. Raises where a job or its audit fails."""
        period = self.pipeline.batch_period
        first, last = period.parse_argument("day", day)[0], period.parse_argument("through", through or day)[-1]
        job = Job(
            pipeline=self.pipeline,
            steps=steps or self.pipeline.steps,
            periods=period.between(first, last),
            audit=True,
            **options,
        )
        return self._reports(job)

    def act(self, kind, table, day="2026-01-01", **options):
        """Adopts, deletes or retracts, as the command does. Returns each step's report."""
        periods = self.pipeline.batch_period.parse_argument("day", day)
        return self._reports(action_job(self.pipeline, kind, table, periods, **options))

    def _reports(self, job):
        self.events = []
        # Through JSON, as a job's events reach its submitter.
        run_job(self.engine, job, lambda event: self.events.append(Event.model_validate_json(event.model_dump_json())))
        return {event.report.step: event.report for event in self.events if event.report}

    def warnings(self):
        """The codes that the last job's audits found, by step."""
        audits = [event.audit for event in self.events if event.audit and event.audit.findings]
        return {audit.run.step: {found.code for found in audit.findings} for audit in audits}

    def files(self, table):
        return sorted((self.warehouse / table).rglob("*.parquet"))

    def rows(self, table, columns="*", union_by_name=False):
        """As DuckDB reads the table with its defaults; a Delta table's files come from deltalake."""
        path = self.warehouse / table
        if (path / "_delta_log").exists():
            from deltalake import DeltaTable

            stored = pa.table(DeltaTable(str(path)).scan())  # noqa: F841
            return duckdb.sql(f"SELECT {columns} FROM stored ORDER BY ALL").fetchall()
        if not self.files(table):
            return []
        return duckdb.execute(
            f"SELECT {columns} FROM read_parquet(?, union_by_name = {union_by_name}) ORDER BY ALL",
            [f"{path}/**/*.parquet"],
        ).fetchall()
