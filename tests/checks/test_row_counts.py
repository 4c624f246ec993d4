"""min_rows and max_row_change."""

import pytest

from layoutflow.errors import DataError
from tests.project import Project

SOURCES = 'sources: {raw: {path: "{date}.csv", format: csv, columns: {id: int, day: date, shop: string}}}\n'


def declare(project, checks, table="mode: append"):
    return project.declare(f"{SOURCES}tables: {{t: {{input: raw, {table}, checks: {checks}}}}}")


def deliver(project, *counts, first=1):
    for number, count in enumerate(counts, first):
        day = f"2026-01-{number:02}"
        project.deliver(f"{day}.csv", [(row, day, "a") for row in range(count)], "id,day,shop")


def sizes(project):
    return [count for _, count in project.rows("t", "DISTINCT day, count(*) OVER (PARTITION BY day)")]


@pytest.mark.parametrize("table", ["mode: append", "mode: append, format: delta"])
@pytest.mark.parametrize("days_at_once", [1, 2, 6])
def test_the_same_batches_pass_however_many_a_run_takes(project, table, days_at_once):
    declare(project, "{min_rows: 2, max_row_change: 50%, unique: id}", table)
    deliver(project, 10, 15, 0, 23, 8, 3)
    for first in range(1, 7, days_at_once):
        try:
            project.run(f"2026-01-0{first}", through=f"2026-01-0{first + days_at_once - 1}", keep_going=True)
        except DataError as error:
            assert "check_failed" in str(error)
    assert sizes(project) == [10, 15, 8]


def test_an_empty_batch_is_counted_and_is_no_measure_for_the_next(project):
    declare(project, "{min_rows: 1, max_row_change: 100%, warn: [min_rows, max_row_change]}")
    deliver(project, 4, 0, 9)
    (project.folder / "2026-01-02.csv").write_bytes(b"")
    least, change = project.run(through="2026-01-03")["t"].checks
    assert (least.checked, least.examples) == (3, ("batch 2026-01-02 has 0",))
    assert (change.checked, change.examples) == (2, ("batch 2026-01-03 has 9 rows, and batch 2026-01-01 had 4",))


def test_a_replace_table_is_compared_with_what_it_replaces(project):
    declare(project, "{max_row_change: 10%}", "mode: replace")
    deliver(project, 10, 11, 9)
    project.run()
    project.run("2026-01-02")
    with pytest.raises(DataError, match="the table has 9 rows, and it had 11"):
        project.run("2026-01-03")
    assert sizes(project) == [11]


def partitioned(folder, column):
    layout = f"layout: {{partition_by: {column}}}"
    return Project(folder).declare(f"""{SOURCES}tables:
      rows: {{input: raw, mode: append, {layout}}}
      t:
        input: rows
        mode: replace_partitions
        {layout}
        checks: {{unique: id, min_rows: 5, max_row_change: 50%, warn: [unique, min_rows, max_row_change]}}
    """)


@pytest.mark.parametrize("is_one_run", [False, True])
def test_a_date_partition_is_compared_with_the_date_before(tmp_path, is_one_run):
    project = partitioned(tmp_path, "[shop, day]")
    deliver(project, 10, 4)
    if not is_one_run:
        project.run()
    key, least, change = project.run(through="2026-01-02")["t"].checks
    assert (key.status, least.examples) == ("passed", ("shop=a/day=2026-01-02 has 4",))
    assert change.examples == ("shop=a/day=2026-01-02 has 4 rows, and shop=a/day=2026-01-01 had 10",)


def test_any_other_partition_is_compared_with_what_it_replaces(tmp_path):
    project = partitioned(tmp_path, "shop")
    deliver(project, 10, 6)
    project.run()
    key, least, change = project.run("2026-01-02")["t"].checks
    assert (key.failing, least.status, change.examples) == (12, "passed", ("shop=a has 16 rows, and it had 10",))


def test_a_dry_run_compares_with_the_stored_batch_and_goes_on(project):
    declare(project, "{not_null: id, max_row_change: 50%}")
    deliver(project, 10, 2)
    project.run()
    report = project.run("2026-01-02", dry_run=True)["t"]
    assert [check.status for check in report.checks] == ["passed", "failed"]
    assert sizes(project) == [10]
