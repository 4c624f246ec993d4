"""Tasks clear rows of the rules without Spark. They must never clear one that Spark would fail."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow.model.column_types import to_schema
from layoutflow_spark.checks.plain_sql import parse_condition
from layoutflow_spark.checks.screening import can_screen, doubtful_rows

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
COLUMNS = {
    "t": ("tinyint", [0, 1, -3, 100]),
    "i": ("int", [0, 1, 2, -1, 200]),
    "l": ("bigint", [0, 1, -2, 2**31, 2**53 + 1]),
    "d": ("double", [0.0, -0.0, 0.1, 0.3, 1.0, float("inf"), float("nan")]),
    "m": ("decimal(10,2)", [Decimal(text) for text in ("0", "0.10", "1", "-2.50")]),
    "wide": ("decimal(38,18)", [Decimal(0), Decimal("1e-18"), Decimal(1)]),
    "s": ("string", ["", "a", "A", "a ", "a\nb", "a@b\n", "é", "😀", "\uffff", "a.b"]),
    "b": ("boolean", [True, False]),
    "date": ("date", [date(1, 1, 1), date(2026, 1, 1), date(2026, 1, 2)]),
    "at": ("timestamp", [NOON, NOON.replace(microsecond=1), NOON.replace(hour=0)]),
}
SCHEMA = to_schema({name: kind for name, (kind, _) in COLUMNS.items()})
PLAIN = [
    "i > 0 AND i + t > 1",
    "NOT i = 1 OR t <> 0 AND b",
    "not (i == 1 or t != 0) and b = false",
    "I - t - 1 >= 2 * -1 + `i` * t",
    "i -1 < l",
    "i BETWEEN t AND 2 AND l NOT BETWEEN -2 AND 0",
    "i IN (1, 2) OR s NOT IN ('a', 'é')",
    "i IS NULL OR (s > 'a') IS NOT NULL AND NOT b",
    "d > 0 AND d <> 0.3",
    "d * 3 <= 0.3 OR d = i",
    "d - d = 0",
    "d < l",
    "m * t + 0.005 > i",
    "m IN (0.1, 1.000) OR l < 0.5",
    "wide > 0",
    "s < '\uffff' AND s <> 'a'",
    "s = CAST(X'c3a9' AS STRING) OR length(s) > 1",
    "s LIKE 'a_b' OR s LIKE '_'",
    "s NOT LIKE '%@b' AND s NOT LIKE 'a.%' AND s LIKE 'a%'",
    "date >= DATE '2026-01-01' AND date < '2026-01-02'",
    "at <= TIMESTAMP'2026-01-01 12:00:00+00:00'",
]


def sample(count):
    choose = random.Random(0).choice
    rows = [{name: choose([*values, None]) for name, (_, values) in COLUMNS.items()} for _ in range(count)]
    return pa.RecordBatch.from_pylist(rows, SCHEMA)


def screen(rule):
    condition = parse_condition(rule, SCHEMA.names)
    return [condition] if condition is not None and can_screen(condition, SCHEMA) else None


@pytest.mark.jvm
def test_a_row_is_cleared_just_if_spark_passes_it(spark, tmp_path):
    rows = sample(200)
    pq.write_table(pa.table(rows), tmp_path / "rows.parquet")
    answers = spark.read.parquet(str(tmp_path / "rows.parquet")).selectExpr(*PLAIN).collect()
    for rule, column in zip(PLAIN, zip(*answers, strict=True), strict=True):
        conditions = screen(rule)
        assert conditions and False in column and True in column, rule
        for at, answer in enumerate(column):
            row = rows[at : at + 1]
            may_doubt = "d " in rule and (
                repr(row["d"][0].as_py()) in ("nan", "inf") or row["l"][0].as_py() == 2**53 + 1
            )
            is_doubted = bool(len(doubtful_rows(conditions, row)))
            assert is_doubted == (answer is False) or (is_doubted and may_doubt), (rule, row.to_pylist())


@pytest.mark.parametrize("rule", ["t + t > 0", "t * 2147483647 <> 0", "t * t IS NOT NULL"])
def test_an_overflow_is_left_to_spark(rule):
    assert len(doubtful_rows(screen(rule), pa.record_batch({"t": pa.array([100], pa.int8())}))) == 1


@pytest.mark.parametrize(
    "rule",
    [
        *("i --1\n> 0", "i > 1e3", "i > 1L", "i / 2 > 0", "i <=> 1", "i = 1 = b", "i IN (1, NULL)", "i IN (t)"),
        *("s = 'a''b'", r"s = 'a\n'", 's = "a"', "s LIKE CAST(X'5c25' AS STRING)", "s LIKE 'a' ESCAPE 'a'"),
        *("s > 1", "i = '1'", "b = 1", "date < at", "date + 1 > date", "at > '2026-01-01'", "date = '2026-02-30'"),
        *("wide * wide > 0", "m = d", "d IN (0)", "length(i) > 1", "i + 1", "i AND b", "NOT s", "x > 0", "true"),
    ],
)
def test_what_spark_might_read_otherwise_or_refuse_is_not_screened(rule):
    assert screen(rule) is None


def test_plain_rules_that_all_rows_pass_need_no_spark(project):
    project.deliver("2026-01-02.csv", [(1, "2026-01-02"), (None, "2026-01-02")], "id,day")
    project.declare("""
        sources: {raw: {path: "{date}.csv", format: csv, columns: {id: int, day: date}}}
        tables: {t: {input: raw, mode: append, checks: {rules: {own: 'day = :date', positive: id > 0}}}}
    """)
    assert [(check.status, check.checked) for check in project.run("2026-01-02")["t"].checks] == [("passed", 2)] * 2
