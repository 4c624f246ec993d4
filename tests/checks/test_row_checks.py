"""not_null, unique and accepted, which need no Spark; and where results show."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from layoutflow.audit.report import render_page
from layoutflow.errors import DataError, PipelineError
from layoutflow.results import AuditResult
from layoutflow_spark.checks import unique

HEADER = "id,state"


def declare(project, checks, table="mode: append", source="csv, columns: {id: int, state: string}"):
    return project.declare(f"""
        sources: {{raw: {{path: "{{date}}.*", format: {source}}}}}
        tables: {{t: {{input: raw, {table}, checks: {checks}}}}}
    """)


def results(project, *days, **options):
    return {check.name: check for check in project.run(*days, **options)["t"].checks}


@pytest.mark.parametrize("table", ["mode: append", "mode: replace", "mode: append, format: delta"])
def test_a_failure_publishes_nothing_and_shows_the_count_and_rows(project, table):
    declare(project, "{not_null: ID, unique: id, accepted: {state: [new, paid]}}", table)
    project.deliver("2026-01-01.csv", [(1, "new"), (2, None)], HEADER)
    assert [(check.status, check.checked) for check in results(project).values()] == [("passed", 2)] * 3
    project.deliver("2026-01-02.csv", [(3, "new"), (3, "paid"), (None, "new"), (None, "new"), (4, "lost")], HEADER)
    with pytest.raises(DataError) as raised:
        project.run("2026-01-02")
    assert raised.value.code == "check_failed" and not raised.value.retryable
    for text in (
        "not_null.ID: 2 of 5 rows have no id",
        "unique: 2 of 5 rows share their id",
        "id=3",
        "accepted.state: 1 of 5",
        'state="lost", id=4',
    ):
        assert text in str(raised.value)
    assert project.rows("t", "id, state") == [(1, "new"), (2, None)]


def test_only_the_rows_that_a_run_brings_are_judged_and_new_checks_need_no_rebuild(project):
    project.deliver("2026-01-01.csv", [(1, "old"), (1, None)], HEADER)
    project.deliver("2026-01-02.csv", [(1, "new")], HEADER)
    project.deliver("2026-01-03.csv", [(1, "new")], HEADER)
    declare(project, "{}").run()
    declare(project, "{not_null: state, unique: id, accepted: {state: new}}", "mode: append, allow_empty: true")
    assert project.run()["t"].outcome == "unchanged"
    report = project.run("2026-01-02", through="2026-01-03")["t"]
    assert report.rows.carried == 2
    assert [(check.status, check.checked) for check in report.checks] == [("passed", 2)] * 3
    with pytest.raises(DataError, match="3 check"):
        project.run(rebuild=True)
    assert len(project.rows("t")) == 4


@pytest.mark.parametrize("key", ["number", "text", "real", "number, text", "price, flag, moment"])
@pytest.mark.parametrize("hashes_collide", [False, True])
def test_unique_counts_what_duckdb_counts(project, monkeypatch, key, hashes_collide):
    monkeypatch.setattr(unique, "BUFFER_BYTES", 1000)
    monkeypatch.setattr(unique, "TASK_BYTES", 50_000)
    if hashes_collide:
        real = unique.row_hashes
        monkeypatch.setattr(unique, "row_hashes", lambda keys: real(keys) & np.uint64(3 << 62))
    random, parts = np.random.default_rng(0), []
    for part in range(3):
        numbers = pa.array(random.integers(0, 3000, 1000), mask=random.random(1000) < 0.05)
        other_nan = np.array([0x7FF8000000000001], np.uint64).view(np.float64)[0]
        columns = {
            "number": numbers,
            "text": pa.array(random.integers(0, 900, 1000)).cast(pa.string()),
            "real": [*random.random(998), *[(0.0, np.nan), (-0.0, other_nan), (1.5, None)][part]],
            "price": numbers.cast(pa.decimal128(22, 2)),
            "flag": random.random(1000) < 0.5,
            "moment": pa.array(random.integers(0, 2, 1000), pa.timestamp("us", "UTC")),
        }
        parts.append(str(project.deliver(f"2026-01-01.{part}.parquet", columns)))
    declare(project, f"{{unique: [{key}], warn: unique}}", source="parquet")
    groups = f"SELECT count(*) n FROM read_parquet(?) WHERE COLUMNS({key.split(', ')}) IS NOT NULL GROUP BY {key}"
    ((expected,),) = duckdb.execute(f"SELECT sum(n) FROM ({groups}) WHERE n > 1", [parts]).fetchall()
    found = results(project)["unique"]
    assert (found.status, found.failing) == ("warned", expected)
    assert 1 < len(found.examples) <= 3


def test_accepted_values_take_the_type_of_their_column(project):
    project.deliver("2026-01-01.csv", [(1, "2026-01-01", "true", "1.50"), (2, "2026-01-02", "false", "2")], "n,d,b,p")
    accepted = "{n: [01], d: 2026-01-01, b: true, p: [1.5]}"
    columns = 'csv, columns: {n: int, d: date, b: boolean, p: "decimal(5,2)"}'
    declare(project, f"{{accepted: {accepted}, warn: accepted}}", source=columns)
    assert [(check.failing, "n=2" in check.examples[0]) for check in results(project).values()] == [(1, True)] * 4


def test_results_reach_the_audit_and_the_page_short_and_escaped(project):
    declare(project, "{not_null: id, accepted: {state: new}, warn: accepted.state}")
    project.deliver("2026-01-01.csv", [(n, "<img src=x>" + "long" * 500) for n in range(500)], HEADER)
    project.run()
    (audit,) = (
        AuditResult.model_validate_json(event.audit.model_dump_json()) for event in project.events if event.audit
    )
    assert audit.passed and [found.code for found in audit.findings] == ["check_warned"]
    assert len(audit.run.model_dump_json()) < 2500
    page = render_page("p", {"t": [audit]})
    assert "not_null.id</code> passed: 0 of 500" in page and "accepted.state</code> warned: 500 of 500" in page
    assert "&lt;img src=x&gt;" in page and "<img src=x>" not in page


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ("{rules: {positive: id > 0}, warn: positiv}", "checks.warn: 'positiv' is none .* Did you mean 'positive'"),
        ("{not_null: id, warn: unique}", "'unique' is none"),
        ("{rules: {unique: id > 0}}", "another name"),
        ("{rules: {r: 'id > :least'}}", "checks.rules.r: :least is not declared"),
        ("{max_row_change: 50}", "Write it like 50%"),
        ("{accepted: {state: []}}", "checks.accepted.state"),
        ("{notnull: id}", "Did you mean 'not_null'"),
        ("{not_null: idd}", "checks.not_null: there is no column 'idd'. Did you mean 'id'"),
        ("{unique: [id, stat]}", "checks.unique: there is no column 'stat'"),
        ("{accepted: {stat: a}}", "checks.accepted: there is no column 'stat'"),
        ("{accepted: {id: one}}", "id is int, and 'one' is no such value"),
    ],
)
def test_a_wrong_check_is_named(project, checks, message):
    project.deliver("2026-01-01.csv", [(1, "new")], HEADER)
    with pytest.raises(PipelineError, match=message):
        declare(project, checks).run()
    assert project.rows("t") == []
