"""A chain of three tables that needs no JVM, with the parts that tests vary."""

import shutil

HEADER = "id,part"
MONDAY, TUESDAY, WEDNESDAY = "2026-01-05", "2026-01-06", "2026-01-07"
CHAIN = """
sources:
  raw: {{path: "{path}", format: csv, columns: {{{columns}}}, {source}}}
tables:
  taken: {{input: raw, mode: append, {taken}}}
  events: {{input: taken, mode: append, layout: {{{layout}}}}}
  copy: {{input: events, mode: replace_partitions, layout: {{partition_by: [part]}}}}
"""
TABLES = ("taken", "events", "copy")


def declare_chain(project, **changes):
    usual = {"path": "in/{date}.csv", "columns": "id: int, part: string", "layout": "partition_by: [part]"}
    return project.declare(CHAIN.format(**{"source": "", "taken": ""} | usual | changes))


def take_in(project, day, rows, header=HEADER):
    project.deliver(f"in/{day}.csv", rows, header)
    return project.run(day)


def rows_everywhere(project, columns="id, part", **options):
    """The rows of the chain's tables, which must agree."""
    first, *others = (project.rows(table, columns, **options) for table in TABLES)
    assert others == [first, first]
    return first


def outcomes(reports):
    return {report.outcome for report in reports.values()}


def delete_table(project, table):
    shutil.rmtree(project.warehouse / table)
    shutil.rmtree(project.warehouse / "_layoutflow" / table)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
