"""Forms that have two readings are refused, with the right one named."""

from datetime import date

import pytest

from layoutflow.errors import PipelineError
from layoutflow.model.expressions import bound, parameters_in
from layoutflow.submit.expansion import with_variables_expanded
from layoutflow.submit.job import Job

BASE = """
params: {airport: JFK}
sources:
  a: {path: "a/{date}.csv", format: csv}
  b: {path: "b/{date}.csv", format: csv}
  months: {path: "m/{date:%Y-%m}.csv", format: csv}
  dims: {path: dims.csv, format: csv}
tables:
  x: {input: a, mode: append, layout: {partition_by: [day]}}
  y: {input: b, mode: append, layout: {partition_by: [day]}}
"""
APPEND = "mode: append, incremental: true"
BY_DAY = "mode: replace_partitions, incremental: true, layout: {partition_by: [day]}"


def union(first, second):
    return f"sql: SELECT * FROM {first} UNION ALL SELECT * FROM {second}"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (f"input: [x, y], {APPEND}, {union('x', 'y')}", "input: {x: batch, y: batch}, or with y: all"),
        (f"input: {{x: batch, y: all}}, {APPEND}, {union('x', 'y')}", "rows of y again for every batch"),
        (f"input: [a, dims], {APPEND}, {union('DIMS', 'a')}", "rows of dims again"),
        (f"input: [a, months], {APPEND}, {union('a', 'months')}", "span several days: list it first"),
        (f"input: [x, y], {BY_DAY}, {union('x', 'y')}", "Say y: partition"),
        (f"input: [x, b], {BY_DAY}, {union('x', 'b')}", "Take it in with append first"),
        (
            f"input: [a, dims], {APPEND}, sql: 'WITH d AS (SELECT * FROM dims) SELECT * FROM a UNION SELECT * FROM d'",
            "rows of dims again",
        ),
        (f"input: [a, dims], {APPEND}, sql: SELECT * FROM a UNION ALL ((", "cannot be checked"),
        (f"input: {{a: all}}, {APPEND}, sql: SELECT 1", "its slice is batch"),
        (f"input: {{a: batch, dims: batch}}, {APPEND}, sql: SELECT 1", "dims has no batches"),
        (f"input: {{x: all}}, {APPEND}, sql: SELECT 1", "append needs a source"),
        (f"input: {{x: batch}}, {BY_DAY}, sql: SELECT 1", "Say x: partition"),
        (f"input: {{x: all}}, {BY_DAY}, sql: SELECT 1", "Use mode: replace"),
        ("input: {x: {before: 6}}, sql: SELECT 1", "needs mode: replace_partitions"),
        (f"input: {{x: {{befor: 6}}}}, {BY_DAY}", "input.x.befor: Unknown key. Did you mean 'before'?"),
        (f"input: {{x: batches}}, {APPEND}", "input.x: 'batches' is not allowed. Did you mean 'batch'?"),
        (
            "input: x, mode: replace_partitions, layout: {partition_by: m}, clean: {derive: {m: month(ts)}}",
            "made from those alone",
        ),
        ("input: dims, clean: {where: \"origin = '${AIRPORT}'\"}", "params: {airport: '${AIRPORT}'}"),
        ("input: dims, clean: {where: \"day = '{{ ds }}'\"}", "'{{ ds }}' is plain text here"),
        ("input: dims, sql: \"SELECT * FROM dims WHERE day >= ':date'\"", "with no quotes"),
        ("input: dims, clean: {where: 'origin = :airprt'}", "Did you mean 'airport'?"),
        (f"input: a, {APPEND}, sql: SELECT * FROM a WHERE ts < current_timestamp()", "Use :date, :start or :end"),
        (f"input: x, {BY_DAY}, clean: {{derive: {{age: 'datediff(current_date, born)'}}}}", "current_date would"),
    ],
)
def test_a_table_is_refused(project, table, message):
    with pytest.raises(PipelineError) as refusal:
        project.declare(f"{BASE}  t: {{{table}}}")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "table",
    [
        f"input: [a, b], {APPEND}, {union('a', 'b')}",
        f"input: [months, a], {APPEND}, {union('a', 'months')}",
        f"input: [a, dims], {APPEND}, sql: SELECT * FROM a JOIN (SELECT k FROM dims UNION SELECT 1) USING (k)",
        f"input: [a, dims], {APPEND}, sql: SELECT * FROM a WHERE k IN (SELECT k FROM a UNION SELECT k FROM dims)",
        f"input: [x, y], {union('x', 'y')}",
        "input: x, mode: append, join: {table: y, keys: k}",
        f"input: a, {APPEND}, sql: 'SELECT *, current_timestamp() AS loaded_at FROM a'",
        "input: a, mode: append, clean: {derive: {loaded_at: now()}, where: \"note <> 'current_date :x'\"}",
        "input: dims, clean: {derive: {y: \"regexp_replace(k, '(?<year>..).*', '${year}')\"}}",
    ],
)
def test_a_table_that_has_one_reading_is_taken(project, table):
    assert "t" in project.declare(f"{BASE}  t: {{{table}}}").pipeline.steps


@pytest.mark.parametrize("path", [".", "*", "'**/*.parquet'", "warehouse/t", "'warehouse/*/day={date}'"])
def test_a_source_that_would_read_the_pipelines_own_output_is_refused(project, path):
    path = f"'{path}'" if path == "*" else path
    with pytest.raises(PipelineError, match="pipeline's own table t"):
        project.declare(f"""
            sources: {{raw: {{path: {path}, format: parquet}}}}
            tables: {{t: {{input: raw, mode: replace, layout: {{partition_by: day}}}}}}
        """)


@pytest.mark.parametrize("path", ["'*.parquet'", "'**/*.csv'", "warehouse/landing", "'{date}'"])
def test_a_source_may_lie_beside_or_in_the_warehouse(project, path):
    project.declare(f"sources: {{raw: {{path: {path}, format: csv}}}}\ntables: {{t: {{input: raw, mode: replace}}}}")
    assert project.pipeline.steps == ["t"]


@pytest.mark.parametrize(
    ("head", "period"),
    [("schedule: hourly", "hour"), ("schedule: '0 6 * * 1-5'", "day"), ("schedule: weekly\nperiod: day", "day")],
)
def test_the_period_follows_the_schedule(project, head, period):
    assert project.declare(f"{head}\nstart_date: 2026-01-01{BASE}").pipeline.batch_period.name == period


@pytest.mark.parametrize("schedule", ["nightly", "'0 0 31 2 *'", "'* * * * * *'"])
def test_a_wrong_schedule_is_refused(project, schedule):
    with pytest.raises(PipelineError, match="is not a schedule"):
        project.declare(f"schedule: {schedule}\nstart_date: 2026-01-01{BASE}")


def test_a_param_reaches_the_driver_as_it_was_expanded(project, monkeypatch):
    monkeypatch.setenv("AIRPORT", value := "${HOME} $${x}")
    pipeline = project.declare(BASE.replace("JFK", "'${AIRPORT}'")).pipeline
    job = with_variables_expanded(Job(pipeline=pipeline, steps=["x"], periods=[date(2026, 1, 1)]))
    monkeypatch.delenv("AIRPORT")
    assert Job.model_validate_json(job.model_dump_json()).pipeline.param_values == {"airport": value}


def test_only_real_parameters_are_bound():
    text = "x::date, v:date, struct<day:date>, ':date', `:date`, r'\\' -- :date\n/* :date */ =:date"
    assert list(parameters_in(text)) == ["date"]
    assert bound(text, {"date": "'"}) == text.removesuffix(":date") + "CAST(X'27' AS STRING)"
