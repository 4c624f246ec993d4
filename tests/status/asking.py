"""Asks for the status of a test's tables."""

from datetime import UTC, datetime

from layoutflow.status.inspection import status_of
from tests.safety.interference import WRITES, Interference, interfering

NOW = datetime(2026, 1, 25, 12, tzinfo=UTC)
BY_DAY = """
schedule: daily
start_date: 2026-01-01
sources:
  raw: {path: "in/{date}.csv", format: csv, columns: {id: int, day: date}}
tables:
  events: {input: raw, mode: append, layout: {partition_by: [day]}}
  days: {input: events, mode: replace_partitions, layout: {partition_by: [day]}}
"""


def status(project, *names, now=NOW):
    """Each table's status. No call may so much as try a write."""
    with interfering(project.warehouse, Interference()) as seen:
        found = status_of(project.pipeline, names, now)
    assert [operation for operation in seen.operations if operation[0] in WRITES] == []
    return {table.step: table for table in found.tables}


def spans(coverage):
    return [(span.kind, span.first, span.last, span.count) for span in coverage.spans]


def waits(table):
    return [(wait.kind, *wait.inputs, *wait.periods) for wait in table.waits]


def january(project, *days, run=True):
    for day in days:
        project.deliver(f"in/2026-01-{day:02}.csv", [(day, f"2026-01-{day:02}")], "id,day")
        if run:
            project.run(f"2026-01-{day:02}")
