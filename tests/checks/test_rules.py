"""Rules, and the checks of steps that run in Spark."""

import duckdb
import pytest
from pyspark.errors import ParseException

from layoutflow.errors import DataError, LayoutflowError
from layoutflow_spark.engine import Engine

pytestmark = pytest.mark.jvm

HEADER = "id,day,amount"
SOURCES = """params: {most: 10}
sources: {raw: {path: "{date}.csv", format: csv, columns: {id: int, day: date, amount: double}}}
"""


def declare(project, checks, table="mode: append"):
    return project.declare(f"{SOURCES}tables: {{t: {{input: raw, {table}, checks: {checks}}}}}")


def test_rules_see_each_batch_with_its_own_date_and_need_no_rebuild(project):
    project.deliver("2025-12-31.csv", [(0, "2020-01-01", -1)], HEADER)
    declare(project, "{}").run("2025-12-31")
    project.deliver("2026-01-01.csv", [(1, "2026-01-01", 1), (2, "2026-01-02", None)], HEADER)
    project.deliver("2026-01-02.csv", [(3, "2026-01-02", 11), (4, "2026-01-02", 2)], HEADER)
    rules = "{own: 'day = :date', small: 'Amount <= :most -- why', early: 'day < :end + INTERVAL 1 DAY'}"
    declare(project, f"{{unique: id, rules: {rules}, warn: [own, small]}}")
    _, own, small, early = project.run(through="2026-01-02")["t"].checks
    counts = "count(*) FILTER (day <> _batch), count(*) FILTER (amount > 10)"
    files = f"{project.warehouse}/t/*.parquet"
    (expected,) = duckdb.execute(f"SELECT {counts} FROM read_parquet(?) WHERE id > 0", [files]).fetchall()
    assert (own.failing, small.failing) == expected == (1, 1)
    assert "id=2" in own.examples[0] and "id=3" in small.examples[0] and early.status == "passed"


def test_all_rules_can_warn_at_once(project):
    project.deliver("2026-01-01.csv", [(1, "2026-01-01", -1)], HEADER)
    report = declare(project, "{rules: {a: amount > 0, b: id > 0}, warn: rules}").run()["t"]
    assert [check.status for check in report.checks] == ["warned", "passed"]


@pytest.mark.parametrize(
    ("checks", "table"),
    [
        ("{rules: {cut_off: id > 0 AND}}", "mode: append"),
        ("{}", "mode: append, clean: {where: id > 0 amount}"),
        ("{}", "mode: merge, format: delta, merge: {keys: id, delete_when: id < 0 OR}"),
    ],
)
def test_a_condition_with_a_stray_last_word_is_refused(project, checks, table):
    project.deliver("2026-01-01.csv", [(1, "2026-01-01", 1)], HEADER)
    with pytest.raises((LayoutflowError, ParseException), match="PARSE_SYNTAX_ERROR"):
        declare(project, checks, table).run()
    assert project.rows("t") == []


def test_a_rule_sees_nan_also_on_executors_after_a_transform(project, monkeypatch):
    monkeypatch.setattr(Engine, "is_small", lambda *_: False)
    project.deliver("2026-01-01.parquet", {"id": [1, 1, 2], "amount": [1.0, float("nan"), 2.0]})
    project.declare("""
        sources: {raw: {path: "*.parquet", format: parquet}}
        tables: {t: {input: raw, clean: {where: id < 2}, checks: {unique: id, rules: {small: amount < 5D}}}}
    """)
    with pytest.raises(DataError, match=r"(?s)unique: 2 of 2 rows.*small: 1 of 2 rows break amount < 5D.*amount=nan"):
        project.run()
    assert project.rows("t") == []


def test_a_rule_sees_the_date_of_its_partition(project):
    project.declare(f"""{SOURCES}tables:
      rows: {{input: raw, mode: append, layout: {{partition_by: day}}}}
      t:
        input: rows
        mode: replace_partitions
        layout: {{partition_by: day}}
        checks: {{rules: {{r: 'id = day(:date)'}}}}
    """)
    project.deliver("2026-01-01.csv", [(5, "2026-01-05", 1), (6, "2026-01-06", 1), (7, None, 1)], HEADER)
    assert [(check.status, check.checked) for check in project.run()["t"].checks] == [("passed", 3)]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("amout > 0", "checks.rules.r: there is no column 'amout'. Did you mean 'amount'"),
        ("amount + 1", "checks.rules.r: .*Write a condition on one row"),
        ("sum(amount) > 0", "checks.rules.r: .*Write a condition on one row"),
        ("amount >", "(?s)checks.rules.r: .*Syntax error"),
    ],
)
def test_a_wrong_rule_is_named_also_without_rows(project, rule, message):
    project.deliver("2026-01-01.csv", [], HEADER)
    with pytest.raises(LayoutflowError, match=message):
        declare(project, f"{{rules: {{r: '{rule}'}}}}").run()


def test_a_merge_counts_its_deletes_and_judges_each_batch_before_the_latest_is_picked(project):
    merge = "format: delta, mode: merge, merge: {keys: id, delete_when: amount < 0}, clean: {dedupe: id}"
    checks = "{not_null: day, unique: day, rules: {positive: amount > 0}, min_rows: 2, max_row_change: 50%}"
    declare(project, checks, merge)
    project.deliver("2026-01-01.csv", [(1, "2026-01-01", 1), (2, "2026-01-02", 1)], HEADER)
    project.deliver("2026-01-02.csv", [(1, "2026-01-01", 2), (2, None, -1)], HEADER)
    report = project.run(through="2026-01-02")["t"]
    assert [(check.status, check.checked) for check in report.checks] == [
        *[("passed", 3)] * 3,
        ("passed", 2),
        ("passed", 1),
    ]
    project.deliver("2026-01-03.csv", [(1, None, 0), *((key, None, -1) for key in (3, 4, 5))], HEADER)
    forecast = project.run("2026-01-03", dry_run=True)["t"].checks
    assert [check.failing for check in forecast] == [1, 0, 1, 0, 1]
    with pytest.raises(DataError, match=r"(?s)3 check.*batch 2026-01-03 has 4 rows, and batch 2026-01-02 had 2"):
        project.run("2026-01-03")
    assert project.rows("t", "id, amount") == [(1, 2)]


def test_spark_counts_the_rows_that_fail_plain_rules(project):
    declare(project, "{rules: {own: 'day = :date', small: amount < 5}}")
    rows = [(1, "2026-01-02", 1), (2, "2026-01-01", 9), (3, None, None), (4, "2026-01-02", 5)]
    project.deliver("2026-01-02.csv", rows, HEADER)
    with pytest.raises(DataError, match=r"(?s)own: 1 of 4 rows.*day=2026-01-01.*small: 2 of 4 rows"):
        project.run("2026-01-02")
    assert project.rows("t") == []
