"""Joins, unions, windows and rollups over time, through Spark."""

from datetime import date

import pytest

from layoutflow.errors import DataError, MissingInputError, PipelineError, TableError
from tests.periods.generated import check_pipeline

pytestmark = pytest.mark.jvm

MONDAY, TUESDAY = "2026-01-05", "2026-01-06"
SOURCES = """
sources:
  sales: {path: "sales/{date}/*.csv", format: csv, columns: {id: int, day: date, k: string}, lookback: 1}
  web: {path: "web/{date}/*.csv", format: csv, columns: {id: int, day: date, k: string}, lookback: 1, optional: true}
  rates: {path: "rates/{date}.csv", format: csv, columns: {code: string, rate: int}}
  dims: {path: dims.csv, format: csv, columns: {code: string, rate: int}}
tables:
  log: {input: sales, mode: append, layout: {partition_by: [day]}}
"""
BY_DAY = "mode: replace_partitions, incremental: true, layout: {partition_by: [day]}"


def declare(project, table, head=""):
    return project.declare(f"{head}{SOURCES}  t: {{{table}}}")


def sell(project, delivered, *rows, source="sales", file="0"):
    project.deliver(f"{source}/{delivered}/{file}.csv", [(key, day, "a") for key, day in rows], "id,day,k")


def rate(project, day, value):
    project.deliver(f"rates/{day}.csv", [("a", value)], "code,rate")


def changed_partitions(project, run):
    before = set(project.files("t"))
    run()
    return sorted({file.parent.name.partition("=")[2] for file in set(project.files("t")) ^ before})


@pytest.mark.parametrize("seed", [7, 14, *(pytest.param(seed, marks=pytest.mark.platform) for seed in (16, 20))])
def test_a_generated_pipeline_ends_as_one_computation(project, seed):
    assert check_pipeline(project.engine, seed)["equal"]


@pytest.mark.platform
def test_more_generated_pipelines_are_refused_or_end_as_one_computation(project):
    results = [check_pipeline(project.engine, seed) for seed in range(100, 116)]
    assert sum(result["equal"] for result in results) >= 10


@pytest.mark.parametrize("mode", ["mode: append", BY_DAY])
def test_a_day_joins_its_own_delivery_however_late_either_side_is(project, mode):
    declare(project, f"input: log, {mode}, join: {{table: rates, keys: {{k: code}}}}")
    sell(project, MONDAY, (1, MONDAY))
    with pytest.raises(MissingInputError, match=f"rates/{MONDAY}"):
        project.run(MONDAY)
    sell(project, TUESDAY, (2, TUESDAY))
    rate(project, TUESDAY, 20)
    assert project.run(TUESDAY)["t"].waiting == (f"{MONDAY} (rates has not come)",)
    rate(project, MONDAY, 10)
    sell(project, MONDAY, (3, MONDAY), file="late")
    report = project.run(TUESDAY)["t"]
    assert project.rows("t", "id, rate") == [(1, 10), (2, 20), (3, 10)]
    assert (report.rows.read, report.rows.inputs, report.waiting) == (2, {"log": 2, "rates": 1}, ())


def test_a_batch_whose_joined_files_are_gone_keeps_its_rows(project):
    declare(project, "input: log, mode: append, join: {table: rates, keys: {k: code}, how: left}")
    for key, day in enumerate((MONDAY, TUESDAY)):
        sell(project, day, (key, day))
        rate(project, day, key)
        project.run(day)
    (project.folder / f"rates/{MONDAY}.csv").unlink()
    sell(project, MONDAY, (2, MONDAY), file="late")
    assert project.run(TUESDAY)["t"].waiting == (f"{MONDAY} (the files of rates are gone)",)
    with pytest.raises(TableError, match="A rebuild would lose them"):
        project.run(TUESDAY, rebuild=True)
    assert project.rows("t", "id, rate") == [(0, 0), (1, 1)]


def test_a_union_takes_each_side_once_also_in_a_rebuild(project):
    sql = "SELECT * FROM sales UNION ALL SELECT * FROM web"
    declare(project, f"input: [sales, web], mode: append, incremental: true, sql: {sql}")
    sell(project, MONDAY, (1, MONDAY))
    project.run(MONDAY, "t")
    for key, day in ((2, MONDAY), (3, TUESDAY)):
        sell(project, day, (key, day), source="web")
    sell(project, TUESDAY, (4, TUESDAY))
    for rebuild in (False, True):
        rows = project.run(TUESDAY, "t", rebuild=rebuild)["t"].rows
        assert project.rows("t", "id, _batch::text") == [(1, MONDAY), (2, MONDAY), (3, TUESDAY), (4, TUESDAY)]
        assert (rows.read, rows.written, rows.inputs) == (4, 4, {"sales": 2, "web": 2})
    (project.folder / f"web/{MONDAY}/0.csv").unlink()
    with pytest.raises(TableError, match=f"web no longer holds in full: {MONDAY}"):
        project.run(TUESDAY, "t", rebuild=True)


def test_two_hours_that_share_a_path_are_one_batch_with_all_that_belongs_to_them(project):
    project.declare("""
        period: hour
        timezone: Europe/Berlin
        sources:
          local: {path: "local/{date:%F/%H}.csv", format: csv, columns: {at: timestamp}}
          utc: {path: "utc/{date:%F/%H}.csv", path_timezone: UTC, format: csv, columns: {at: timestamp}}
        tables:
          both: {input: [local, utc], sql: SELECT * FROM local UNION ALL SELECT * FROM utc,
                 incremental: true, mode: append}
          t: {input: both, clean: {where: "at >= :start AND at < :end"}, mode: append}
    """)
    times = [("2026-10-25T00:10:00Z",), ("2026-10-25T01:10:00Z",)]
    project.deliver("local/2026-10-25/02.csv", times, "at")
    for hour, time in enumerate(times):
        project.deliver(f"utc/2026-10-25/0{hour}.csv", [time], "at")
    project.run("2026-10-25T02")
    assert len(project.rows("t", "epoch(_batch)")) == 4


def test_a_delivery_is_never_passed_over_because_a_joined_table_lacks_its_batch(project):
    join = "join: {table: webs, keys: id, how: semi}"
    declare(
        project, f"input: {{sales: batch, webs: batch}}, mode: append, {join}}}\n  webs: {{input: web, mode: append"
    )
    for day in (MONDAY, TUESDAY):
        sell(project, day, (1, day))
    with pytest.raises(MissingInputError, match="an empty delivery starts it"):
        project.run(MONDAY)
    sell(project, MONDAY, (1, MONDAY), source="web")
    with pytest.raises(DataError, match=f"No row of {TUESDAY} has a match"):
        project.run(TUESDAY)


def test_in_a_range_each_batch_joins_its_own_days_snapshot(project):
    join = "join: {table: latest, keys: {k: code}}"
    declare(project, f"input: log, mode: append, {join}}}\n  latest: {{input: rates, mode: replace")
    for key, day in enumerate((MONDAY, TUESDAY)):
        sell(project, day, (key, day))
        rate(project, day, key)
    project.run(MONDAY, through=TUESDAY)
    assert project.rows("t", "id, rate") == [(0, 0), (1, 1)]


def test_a_rerun_joins_what_a_whole_input_holds_now_and_other_batches_keep_theirs(project):
    declare(project, "input: log, mode: append, join: {table: dims, keys: {k: code}, how: left, prefix: dim_}")
    for key, day in enumerate((MONDAY, TUESDAY)):
        project.deliver("dims.csv", [("a", 5)] * key, "code,rate")
        sell(project, day, (key, day))
        project.run(day)
    assert project.rows("t", "id, dim_rate") == [(0, None), (1, 5)]
    project.run(MONDAY)
    assert project.rows("t", "id, dim_rate") == [(0, 5), (1, 5)]
    assert project.run(MONDAY)["t"].outcome == "unchanged"


def test_a_late_row_rewrites_just_the_partitions_whose_window_it_is_in(project):
    declare(project, f"input: {{log: {{before: 2}}}}, {BY_DAY}, sql: 'SELECT :date AS day, count(*) AS n FROM log'")
    sell(project, MONDAY, *((day, f"2025-12-{day}") for day in range(10, 17)), (0, None), (0, "9999-12-31"))
    project.run(MONDAY)
    sell(project, TUESDAY, (1, "2025-12-12"))
    assert changed_partitions(project, lambda: project.run(TUESDAY)) == ["2025-12-12", "2025-12-13", "2025-12-14"]
    assert [n for _, n in project.rows("t", "day, n")] == [1, 2, 4, 4, 4, 3, 3, 1, 1]


def test_a_date_that_its_input_no_longer_has_is_removed(project):
    declare(project, f"input: log, {BY_DAY}, sql: 'SELECT :date AS day, count(*) AS n FROM log'")
    for rows in ([(1, "2025-12-01"), (2, MONDAY)], [(1, "2025-12-01")]):
        sell(project, MONDAY, *rows)
        project.run(MONDAY)
    assert project.rows("t", "day, n") == [(date(2025, 12, 1), 1)]


def test_a_coarser_partition_is_recomputed_whole_and_alone(project):
    month = "clean: {derive: {month: \"trunc(day, 'month')\"}}, aggregate: {by: month, values: {n: count(*)}}"
    declare(project, f"input: log, mode: replace_partitions, layout: {{partition_by: month}}, {month}")
    sell(project, MONDAY, (1, "2025-11-30"), (2, "2025-12-01"), (3, "2025-12-31"))
    project.run(MONDAY)
    sell(project, TUESDAY, (4, "2025-12-02"))
    assert changed_partitions(project, lambda: project.run(TUESDAY)) == ["2025-12-01"]
    assert project.rows("t", "month, n") == [(date(2025, 11, 1), 1), (date(2025, 12, 1), 3)]


def test_counting_from_the_date_needs_a_stated_slice(project):
    declare(project, f"input: log, {BY_DAY}, sql: 'SELECT * FROM log WHERE day > date_sub(:date, 7)'")
    sell(project, MONDAY, (1, MONDAY))
    with pytest.raises(PipelineError, match=r"log: \{before: 6\}"):
        project.run(MONDAY)


def test_the_runs_date_never_empties_other_partitions(project):
    project.declare("""
        sources: {sales: {path: "sales/{date}/*.csv", format: csv, columns: {id: int, day: date}}}
        tables:
          log: {input: sales, mode: append, layout: {partition_by: [id]}}
          t: {input: log, mode: replace_partitions, clean: {where: "id = day(:date)"}, layout: {partition_by: [id]}}
    """)
    sell(project, MONDAY, (5, MONDAY))
    project.run(MONDAY)
    sell(project, TUESDAY, (6, TUESDAY))
    with pytest.raises(DataError, match="leave other partitions empty"):
        project.run(TUESDAY)
    assert project.rows("t", "id") == [(5,)]


def test_a_param_stays_text_and_is_part_of_the_definition(project, monkeypatch):
    value = "a' OR '1'='1 \\ ${HOME} :date é"
    monkeypatch.setenv("WANTED", value)
    clean = "{where: 'k = :k', derive: {k: ':k', hours: '(bigint(:end) - bigint(:start)) / 3600'}}"
    declare(project, f"input: sales, mode: append, clean: {clean}", "timezone: Europe/Berlin\nparams: {k: '${WANTED}'}")
    sell(project, "2026-03-29", (1, MONDAY))
    project.run("2026-03-29", "t")
    assert project.rows("t", "k, hours") == [(value, 23)]
    monkeypatch.setenv("WANTED", "other")
    with pytest.raises(TableError, match=r"params.k has changed. Run"):
        project.run("2026-03-29", "t")


def test_a_table_that_reads_the_clock_is_never_unchanged(project):
    declare(project, "input: dims, sql: 'SELECT * FROM dims WHERE current_timestamp() IS NOT NULL'")
    project.deliver("dims.csv", [("a", 1)], "code,rate")
    assert [project.run(MONDAY, "t")["t"].outcome for _ in range(2)] == ["committed"] * 2


def test_python_gets_the_parameters_that_it_names_and_its_unions_are_checked(project, monkeypatch):
    (project.folder / "timed_steps.py").write_text(
        "from pyspark.sql import functions as F\n"
        "def hours(sales, dims, *, start, end):\n"
        "    return sales.select('id', F.lit((end - start).total_seconds() / 3600).alias('hours'))\n"
        "def both(sales, dims):\n"
        "    return sales.select('k').union(dims.select('code'))\n"
    )
    monkeypatch.syspath_prepend(project.folder)
    project.deliver("dims.csv", [("a", 1)], "code,rate")
    sell(project, "2026-03-29", (1, MONDAY))
    table = "input: [sales, dims], mode: append, incremental: true, python: 'timed_steps:%s'"
    with pytest.raises(PipelineError, match="rows of dims again for every batch"):
        declare(project, table % "both").run("2026-03-29", "t")
    declare(project, table % "hours", "timezone: Europe/Berlin").run("2026-03-29", "t")
    assert project.rows("t", "id, hours") == [(1, 23)]
