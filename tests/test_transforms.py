from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql.classic.dataframe import DataFrame

from layoutflow import run_pipeline
from layoutflow.errors import DataError, PipelineError, SetupError
from layoutflow.spark_releases import installed_release
from layoutflow_spark.run.failures import describe_failure

pytestmark = pytest.mark.jvm

PEOPLE = {
    "ID": [1, 1, 2, 3, 4],
    "Team": [" Red\t", "RED", "blue  sky", "", "red"],
    "at": [1, 2, 1, 1, 1],
    "score": [5, 6, 7, 8, -1],
}


def run(project, table, rows=PEOPLE):
    project.deliver("in.parquet", rows)
    return project.declare(
        f"sources: {{raw: {{path: in.parquet, format: parquet}}}}\ntables:\n  t: {{input: raw, {table}}}"
    ).run()["t"]


def test_wide_rows_of_a_small_file_do_not_come_to_the_driver(project, monkeypatch):
    sizes = []
    to_arrow = DataFrame.toArrow
    monkeypatch.setattr(DataFrame, "toArrow", lambda frame: (rows := to_arrow(frame), sizes.append(rows.nbytes))[0])
    run(project, "clean: {where: id >= 0}", {"id": [1, 2], "text": ["a", "b" * 200_000], "list": [[], [1] * 9_000]})
    assert project.rows("t", "id, length(text), length(list)") == [(1, 1, 0), (2, 200_000, 9_000)]
    assert 0 < max(sizes) < 1_000


CLEAN = """clean: {rename: {ID: id, Team: team}, normalize: {team: [trim, lower, collapse_spaces, empty_to_null]},
    derive: {double: score * 2}, where: score >= 0, dedupe: {keys: id, latest_by: at}, select: [id, team, double]}"""


def test_clean_accounts_for_every_row(project):
    rows = run(project, CLEAN).rows
    assert project.rows("t") == [(1, "red", 12), (2, "blue sky", 14), (3, None, 16)]
    assert (rows.read, rows.kept, rows.filtered, rows.deduplicated, rows.written) == (5, 3, 1, 1, 3)


def test_rows_that_appear_from_nowhere_stop_the_step(project, monkeypatch):
    monkeypatch.setattr("layoutflow_spark.transforms.chain.clean", lambda frame, _: frame.unionAll(frame))
    with pytest.raises(DataError, match="5 rows went in and 10 came out"):
        run(project, "clean: {select: [ID]}")


def test_aggregate_after_clean(project):
    rows = run(project, f"{CLEAN}, aggregate: {{values: {{n: count(*), total: sum(double)}}}}").rows
    assert project.rows("t") == [(3, 42)]
    assert (rows.read, rows.kept, rows.filtered, rows.deduplicated, rows.written) == (5, 3, 1, 1, 1)


def test_dedupe_without_keys_compares_the_selected_columns(project):
    run(project, "clean: {select: [ID], dedupe: true}")
    assert project.rows("t") == [(1,), (2,), (3,), (4,)]


def test_sql_keeps_its_text_and_knows_the_day(project):
    run(project, """sql: "SELECT '{{ ds }} {x}' AS text, :date AS day, count(*) AS n FROM raw" """)
    assert project.rows("t") == [("{{ ds }} {x}", date(2026, 1, 1), 5)]
    assert project.run("2026-01-02")["t"].outcome == "committed"


def test_python_in_an_append_table_keeps_batches_apart(project, monkeypatch):
    (project.folder / "my_steps.py").write_text("def tens(frame):\n    return frame.selectExpr('n * 10 AS n')\n")
    monkeypatch.syspath_prepend(project.folder)
    for day in (1, 2):
        project.deliver(f"2026-01-0{day}.parquet", {"n": [day]})
    project.declare("""
        sources: {raw: {path: "{date}.parquet", format: parquet, lookback: 1}}
        tables: {t: {input: raw, python: "my_steps:tens", incremental: true, mode: append}}
    """).run("2026-01-02")
    assert project.rows("t") == [(10, date(2026, 1, 1)), (20, date(2026, 1, 2))]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("clean: {select: [scor]}", "t: clean.select: there is no column 'scor'. Did you mean 'score'?"),
        ("clean: {where: scor > 1}", "t: [UNRESOLVED_COLUMN"),
        ("clean: {derive: {n: CAST(Team AS int)}}", "t: [CAST_INVALID_INPUT]"),
        ("sql: SELECT CAST(Team AS int) AS n FROM raw", "t: [CAST_INVALID_INPUT]"),
        ("sql: SELECT * FROM raw, layout: {partition_by: Team}", "t: Partition column 'Team' has the value ''"),
        ("sql: SELECT array() AS tags FROM raw", "t: Column 'tags' is array<void>"),
        ("clean: {derive: {tags: 'array(map())'}}", "t: Column 'tags' is array<map<void,void>>"),
    ],
)
def test_a_mistake_is_told_first_and_not_retried(project, table, words):
    with pytest.raises(Exception) as caught:
        run(project, table)
    failure = describe_failure(caught.value)
    assert (failure.message[: len(words)], failure.retryable) == (words, False)


@pytest.mark.parametrize(
    ("distribute", "file_rows"),
    [
        ("{method: coalesce, tasks: 1}", [900]),
        ("{method: repartition, tasks: 3}", [300, 300, 300]),
        ("{method: hash, tasks: 3, columns: hot}", [900]),
        ("{method: range, tasks: 3, columns: hot}", [900]),
        ("{method: range, tasks: 3, columns: hot, spread: n}", [300, 300, 300]),
    ],
)
def test_distribute_leaves_the_files_to_spark(project, distribute, file_rows):
    run(project, f"layout: {{distribute: {distribute}}}", {"hot": [1] * 900, "n": range(900)})
    assert [pq.read_metadata(file).num_rows for file in project.files("t")] == pytest.approx(file_rows, abs=40)


def join(project, settings, right, layouts=("{}", "{}"), rest=""):
    project.deliver("left.parquet", {"k": [1, 1, 2, 3, None], "a": [10, 11, 20, 30, 40]})
    project.deliver("right.parquet", right)
    return project.declare(f"""
        sources:
          raw_left: {{path: left.parquet, format: parquet}}
          raw_right: {{path: right.parquet, format: parquet}}
        tables:
          l: {{input: raw_left, layout: {layouts[0]}}}
          r: {{input: raw_right, layout: {layouts[1]}}}
          t: {{input: l, join: {{table: r, keys: k, {settings}}}, {rest}}}
    """).run()["t"]


RIGHT = {"k": [1, 2, 9], "b": ["x", "y", "z"]}
BUCKETS = "{bucket_by: k, buckets: 4}"


@pytest.mark.parametrize(
    ("settings", "strategy", "expected"),
    [
        ("how: inner", "BroadcastHashJoin", [10, 11, 20]),
        ("how: left, strategy: sort-merge", "SortMergeJoin", [10, 11, 20, 30, 40]),
        ("how: anti, strategy: broadcast", "BroadcastHashJoin", [30, 40]),
        ("how: full", "SortMergeJoin", [10, 11, 20, 30, 40, None]),
    ],
)
def test_join_kinds_and_strategies(project, settings, strategy, expected):
    report = join(project, settings, RIGHT)
    assert project.rows("t", "a") == [(value,) for value in expected]
    assert report.query.joins == (strategy,)


def test_the_broadcast_threshold_is_settable(project):
    assert join(project, "", RIGHT, rest="spark: {broadcast_threshold: 0}").query.joins == ("SortMergeJoin",)


def test_bucketed_alike_there_is_no_shuffle_or_sort_even_with_an_aggregate_and_a_bucketed_write(project):
    report = join(
        project, "", RIGHT, (BUCKETS, BUCKETS), f"aggregate: {{by: k, values: {{total: sum(a)}}}}, layout: {BUCKETS}"
    )
    assert (report.query.joins, report.query.exchanges, report.query.sorts, report.findings) == (
        ("SortMergeJoin",),
        0,
        0,
        (),
    )
    assert project.rows("t") == [(1, 21), (2, 20)]


def test_a_join_that_shuffles_despite_buckets_says_why(project):
    (found,) = join(project, "strategy: sort_merge", RIGHT, (BUCKETS, "{bucket_by: k, buckets: 3}")).findings
    assert found.code == "join_shuffles" and "4 and 3 buckets" in found.message


@pytest.mark.parametrize(
    ("right", "error", "words"),
    [
        ({"k": pa.array([1], pa.int32()), "b": [1]}, PipelineError, "'k' is bigint on the left and int in r"),
        ({"k": [1, 1, None, None], "b": [1, 2, 3, 4]}, DataError, "r has 2 rows for {'k': '1'}"),
        ({"k": [1], "A": [1]}, PipelineError, "both sides have a"),
    ],
)
def test_a_join_that_would_be_wrong_is_refused(project, right, error, words):
    with pytest.raises(error, match=words):
        join(project, "", right)


def test_a_join_may_say_that_it_multiplies_and_casts(project):
    join(project, "relationship: many_to_many, cast_keys: true", {"k": pa.array([2, 2], pa.int32()), "b": [1, 2]})
    assert project.rows("t") == [(2, 20, 1), (2, 20, 2)]


def test_of_several_inner_joins_the_smaller_goes_first(project):
    project.deliver("facts.parquet", {"a": [1], "b": [1]})
    project.deliver("large.parquet", {"a": range(5_000), "x": range(5_000)})
    project.deliver("small.parquet", {"b": [1], "y": [7]})
    report = project.declare("""
        sources:
          facts: {path: facts.parquet, format: parquet}
          large: {path: large.parquet, format: parquet}
          small: {path: small.parquet, format: parquet}
        tables:
          t:
            input: facts
            join: [{table: large, keys: a, strategy: sort_merge}, {table: small, keys: b, strategy: broadcast}]
    """).run()["t"]
    assert report.query.joins == ("BroadcastHashJoin", "SortMergeJoin")
    assert pq.read_table(project.files("t")).to_pylist() == [{"a": 1, "b": 1, "x": 1, "y": 7}]


@pytest.mark.skipif(bool(installed_release().comet), reason="this Spark has a Comet")
def test_comet_names_the_spark_that_it_needs(project):
    join(project, "how: left", RIGHT, (BUCKETS, BUCKETS))
    project.declare("spark: {comet: true}\n" + project.file.read_text().split("\n", 2)[2])
    with pytest.raises(SetupError, match=r"needs Spark 4\.1\.3"):
        run_pipeline(project.pipeline, rebuild=True)


@pytest.mark.platform
@pytest.mark.skipif(not installed_release().comet, reason="Comet has no build for this Spark")
def test_comet_gives_the_same_rows_and_the_same_proof(project):
    join(project, "how: left", RIGHT, (BUCKETS, BUCKETS))
    expected = project.rows("t")
    project.declare("spark: {comet: true}\n" + project.file.read_text().split("\n", 2)[2])
    query = run_pipeline(project.pipeline, rebuild=True)[-1].run.query
    assert project.rows("t") == expected
    assert (query.joins, query.exchanges, query.sorts) == (("SortMergeJoin",), 0, 0)
