"""SIGKILLs real spark-submit jobs, choosing the moment only by what appears on disk."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from datetime import date

import duckdb

from layoutflow.formats.parquet.journal import Journal
from layoutflow.submit.job import Job
from layoutflow.submit.launch import submit
from layoutflow.submit.submission import prepare_submission
from tests.project import Project

PIPELINE = """
sources:
  raw: {path: "in/{date}.csv", format: csv, lookback: 2, columns: {id: bigint, part: int}}
tables:
  events: {input: raw, mode: append, clean: {where: id % 10 <> 0}, layout: {partition_by: [part]}}
  totals:
    input: events
    mode: replace_partitions
    aggregate: {by: [part], values: {n: count(*), total: sum(id)}}
    layout: {partition_by: [part]}
"""
DAYS = [date(2026, 1, day) for day in (1, 2, 3)]
MOMENTS = ("publishing", "writing", "any time")
ROWS_A_DAY = 20_000
PARTITIONS = 150
"""Enough for publishing to take longer than a signal."""


def kill_when(job, has_come):
    """Whether the job was still running."""
    with prepare_submission(job) as submission:
        environment = os.environ | dict(submission.environment) | {"SPARK_LOCAL_DIRS": str(job.pipeline.folder)}
        process = subprocess.Popen(
            submission.command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            while process.poll() is None and not has_come():
                time.sleep(0.001)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            # The pipe closes when the last of the job's processes has gone.
            output, _ = process.communicate()
    assert process.returncode in (0, -signal.SIGKILL), output.decode()
    return process.returncode != 0


class Target:
    def __init__(self, folder, chance):
        self.project, self.chance = Project(folder).declare(PIPELINE), chance
        self.job = Job(pipeline=self.project.pipeline, steps=self.project.pipeline.steps, periods=DAYS[-1:], audit=True)
        for day in DAYS:
            self.deliver(day)
        started = time.monotonic()
        submit(self.job)
        self.seconds = time.monotonic() - started

    def deliver(self, day):
        rows = [(self.chance.getrandbits(40), self.chance.randrange(PARTITIONS)) for _ in range(ROWS_A_DAY)]
        self.project.deliver(f"in/{day}.csv", rows, "id,part")

    def rebuilt(self):
        query = "SELECT id, part FROM read_csv(?) WHERE id % 10 <> 0 ORDER BY ALL"
        events = duckdb.execute(query, [f"{self.project.folder}/in/*.csv"]).fetchall()
        return events, totals_of(events)

    def as_next_run_finds_it(self):
        """From a copy, so that it is still the next job that has to finish a pending commit."""
        copy = Project(self.project.folder / "copy")
        shutil.rmtree(copy.folder, ignore_errors=True)
        shutil.copytree(self.project.warehouse, copy.warehouse)
        for table in self.job.steps:
            Journal(str(copy.warehouse / table)).open()
        return stored(copy)

    def kill(self, moment, table):
        """Whether the signal arrived at that moment."""
        private = self.project.warehouse / "_layoutflow" / table
        records, stagings = set(private.glob("records/[0-9]*")), set(private.glob("staging/*"))
        next_record = private / "records" / f"{len(records) + 1:010d}.json"
        deadline = time.monotonic() + self.chance.uniform(0, self.seconds)
        has_come = {
            "publishing": next_record.exists,
            "writing": lambda: any(file.parent not in stagings for file in private.glob("staging/*/part-*")),
            "any time": lambda: time.monotonic() > deadline,
        }[moment]
        was_killed = kill_when(self.job, has_come)
        is_pending = next_record.exists() and json.loads((private / "state.json").read_text())["version"] <= len(
            records
        )
        arrived = {"publishing": is_pending, "writing": not next_record.exists(), "any time": True}[moment]
        return arrived and was_killed


def totals_of(events):
    counts, sums = Counter(), Counter()
    for key, part in events:
        counts[part] += 1
        sums[part] += key
    return sorted((part, counts[part], sums[part]) for part in counts)


def stored(project):
    return project.rows("events", "id, part"), project.rows("totals", "part, n, total")


def check_kills(folder, count, random_seed=0, log=lambda line: None):
    """Each job is the retry of the one killed before it. Returns the number of kills at each moment."""
    target, kills = Target(folder, random.Random(random_seed)), Counter()
    before = target.rebuilt()
    for _ in range(3 * count):
        if (number := kills.total()) == count:
            break
        moment, table = MOMENTS[number % 3], target.job.steps[number % 2]
        target.deliver(target.chance.choice(DAYS))
        arrived = target.kill(moment, table)
        kills[moment] += arrived
        now = target.as_next_run_finds_it()
        for found, old, new in zip(now, before, target.rebuilt(), strict=True):
            assert found in (old, new), f"a table is neither old nor new after a kill at {moment}"
        log(f"{moment}, {table}: {'killed' if arrived else 'missed'}; each table is whole")
        before = now
    submit(target.job)
    assert stored(target.project) == target.rebuilt()
    assert kills.total() == count
    return kills
