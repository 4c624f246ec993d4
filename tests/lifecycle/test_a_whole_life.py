"""The migration guide of docs/lifecycle.md, and what differs for adopted, Delta and merge tables."""

import shutil
from datetime import date, timedelta

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from typer.testing import CliRunner

from layoutflow.cli.commands import app
from layoutflow.errors import TableError
from tests.safety.pipelines import MONDAY, TUESDAY, WEDNESDAY, contents, outcomes

pytestmark = pytest.mark.jvm

PIPELINE = """
sources:
  clicks: {{path: "in/{{date}}", format: csv, lookback: 20, columns: {{user_id: {kind}, country: string, day: date}}}}
tables:
  events: {{input: clicks, mode: append, layout: {{{layout}}}, {more}}}
  daily:
    input: events
    mode: replace_partitions
    aggregate: {{by: [day], values: {{clicks: count(*), ids: sum(user_id)}}}}
    layout: {{partition_by: [day]}}
"""
FIRST = date(2026, 1, 1)


def rows_of(day):
    return [(user, "nl" if user % 2 else "007", day) for user in range(day.day % 3, 5)]


def declare(project, kind="int", layout="partition_by: [day]", more=""):
    return project.declare(PIPELINE.format(kind=kind, layout=layout, more=more))


def write_as_another_job(spark, project, days, format_name="parquet"):
    frame = spark.createDataFrame(
        [row for day in days for row in rows_of(day)], "User_ID int, country string, day date"
    )
    frame.repartition(2).write.format(format_name).partitionBy("day").save(str(project.warehouse / "events"))


def test_a_table_lives_through_every_change_and_duckdb_agrees(project, spark):
    truth = duckdb.connect()
    truth.execute("CREATE TABLE events (user_id bigint, country text, day date)")
    truth.execute("CREATE VIEW fresh AS SELECT day, count(*), sum(user_id) FROM events GROUP BY day")
    truth.execute("CREATE TABLE frozen AS FROM fresh LIMIT 0")

    def agree():
        assert project.rows("events", "user_id, country, day") == truth.sql("FROM events ORDER BY ALL").fetchall()
        expected = truth.sql("FROM fresh UNION FROM frozen ORDER BY ALL").fetchall()
        assert project.rows("daily", "day, clicks, ids") == expected

    def load(first, count):
        days = [FIRST + timedelta(offset) for offset in range(first, first + count)]
        for day in days:
            for number, row in enumerate(rows_of(day)):
                project.deliver(f"in/{day}/{number}.csv", [row], "user_id,country,day")
            truth.executemany("INSERT INTO events VALUES (?, ?, ?)", rows_of(day))
            # The clean-up is always half-way through a day that the lookback still covers.
            (project.folder / f"in/{day - timedelta(14)}/0.csv").unlink(missing_ok=True)
            shutil.rmtree(project.folder / f"in/{day - timedelta(15)}", ignore_errors=True)
        project.run(str(days[0]), through=str(days[-1]))
        agree()
        return str(days[-1])

    history = [FIRST - timedelta(back) for back in range(1, 6)]
    write_as_another_job(spark, project, history)
    truth.executemany("INSERT INTO events VALUES (?, ?, ?)", [row for day in history for row in rows_of(day)])
    declare(project).act("adopt", "events", "2025-12-31")
    project.deliver("in/2025-12-31/0.csv", rows_of(history[0]), "user_id,country,day")
    project.run("2025-12-31")
    agree()
    for first in range(0, 60, 10):
        today = load(first, 10)

    layout, daily = "partition_by: [day, country], sort_by: [user_id]", project.files("daily")
    declare(project, layout=layout).run(today, relayout=True)
    assert project.files("daily") == daily
    agree()
    declare(project, "bigint", layout).run(today, relayout=True)
    assert project.rows("events", "DISTINCT typeof(user_id)") == [("BIGINT",)]
    agree()

    project.act("delete", "events", where="user_id = 3")
    truth.execute("DELETE FROM events WHERE user_id = 3")
    agree()

    truth.execute("INSERT INTO frozen FROM fresh WHERE day <= ?::date - 30", [today])
    truth.execute("DELETE FROM events WHERE day <= ?::date - 30", [today])
    declare(project, "bigint", layout, "retain: 30d").run(today)
    agree()

    files = project.files("events")
    declare(project, "bigint", layout, "retain: 31d, format: delta").run(today, relayout=True)
    assert sorted(DeltaTable(str(project.warehouse / "events")).file_uris()) == list(map(str, files))
    agree()
    load(60, 1)


@pytest.mark.parametrize(
    ("through", "options", "said"),
    [
        (MONDAY, {}, f"rows of {TUESDAY}"),
        (TUESDAY, {"kind": "smallint"}, "'User_ID' is int there"),
    ],
)
def test_an_adoption_that_would_double_or_lose_something_changes_nothing(project, spark, through, options, said):
    write_as_another_job(spark, project, map(date.fromisoformat, (MONDAY, TUESDAY)))
    before = contents(project.warehouse)
    with pytest.raises(TableError, match=said):
        declare(project, **options).act("adopt", "events", through)
    assert contents(project.warehouse) == before


@pytest.mark.parametrize(("ids", "said"), [([1, 1], "several rows"), ([1, None], "null key"), ([-1], "delete_when")])
def test_rows_that_no_merge_would_keep_are_not_adopted(project, ids, said):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: bigint}}}
        tables: {users: {input: raw, mode: merge, format: delta, merge: {keys: id, delete_when: id < 0}}}
    """).deliver("warehouse/users/a.parquet", {"id": ids})
    with pytest.raises(TableError, match=said):
        project.act("adopt", "users", MONDAY)


def test_files_whose_types_and_columns_have_drifted_are_adopted(project):
    project.declare("""
        sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: bigint, at: timestamp, code: string}}}
        tables: {events: {input: raw, mode: append, layout: {partition_by: [code]}}}
    """)
    project.deliver("warehouse/events/code=007/a.parquet", {"id": pa.array([1], "int32")})
    at = pa.array([10**18], pa.timestamp("ns", "UTC"))
    project.deliver("warehouse/events/code=08/b.parquet", {"ID": [2**40], "at": at})
    project.act("adopt", "events", MONDAY)
    assert project.rows("events", 'id, epoch("at"), code') == [(1, None, "007"), (2**40, 10**9, "08")]


@pytest.mark.platform
def test_the_commands_adopt_and_delete(project, spark):
    write_as_another_job(spark, project, [FIRST])
    for command, said in (
        (["adopt", "--through", str(FIRST)], "adopt through 2026-01-01"),
        (["delete", "--where", "country = '007'"], "This does not reach:\n- the source clicks"),
    ):
        result = CliRunner().invoke(app, [*command, "--table", "events", str(declare(project).file)])
        assert result.exit_code == 0 and said in result.output, result.output
    assert project.rows("events", "user_id") == [(1,), (3,)]


@pytest.mark.platform
def test_a_delta_table_is_adopted_relaid_and_thinned_in_its_own_log(project, spark):
    days = list(map(date.fromisoformat, (MONDAY, TUESDAY, WEDNESDAY)))
    write_as_another_job(spark, project, days[:2], "delta")
    path, expected = str(project.warehouse / "events"), sorted(row for day in days for row in rows_of(day))
    table_id = DeltaTable(path).metadata().id
    declare(project, more="format: delta").act("adopt", "events", TUESDAY)
    with pytest.raises(TableError, match="were adopted"):
        project.run(TUESDAY, rebuild=True)
    project.deliver(f"in/{WEDNESDAY}/0.csv", rows_of(days[2]), "user_id,country,day")
    project.run(MONDAY, through=WEDNESDAY)
    for kind, layout in (("bigint", "partition_by: [day, country]"), ("bigint", "partition_by: [day]")):
        reports = declare(project, kind, layout, "format: delta").run(WEDNESDAY, relayout=True)
        assert reports["daily"].outcome == "unchanged"
        assert project.rows("events", "user_id, country, day") == expected
    declare(project, "bigint", "partition_by: [day], sort_by: [user_id]", "format: delta").run(WEDNESDAY, relayout=True)
    assert '"dataChange":true' not in max((project.warehouse / "events/_delta_log").glob("*.json")).read_text()
    project.act("delete", "events", where="user_id = 3")
    project.act("retract", "events", WEDNESDAY)
    assert DeltaTable(path).metadata().id == table_id
    left = [row for row in expected if row[0] != 3 and row[2] != days[2]]
    assert project.rows("events", "user_id, country, day") == left
    declare(project, "bigint", more="retain: 2d").run(WEDNESDAY, relayout=True)
    assert not (project.warehouse / "events/_delta_log").exists()
    assert project.rows("events", "user_id, country, day") == [row for row in left if row[2] == days[1]]
    assert project.rows("daily", "day::text, clicks") == [(MONDAY, 2), (TUESDAY, 4)]


@pytest.mark.platform
def test_a_merge_keeps_deleted_keys_out_through_reruns_and_a_renamed_key(project, spark):
    pipeline = """
        sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: %s, seq: int, state: string}}}
        tables:
          users: {input: raw, mode: merge, format: delta, %s, latest_by: seq}}
    """
    spark.createDataFrame([(1, 1, "old"), (9, 1, "old")], "id int, seq int, state string").write.parquet(
        str(project.warehouse / "users")
    )
    project.declare(pipeline % ("int", "merge: {keys: id")).act("adopt", "users", "2026-01-04")
    for day, rows in ((MONDAY, [(1, 2, "new"), (2, 2, "new")]), (TUESDAY, [(2, 3, "gone")])):
        project.deliver(f"in/{day}.csv", rows, "id,seq,state")
    project.run(MONDAY, through=TUESDAY)
    project.act("delete", "users", where="state = 'gone'")
    project.declare(pipeline % ("bigint", "clean: {rename: {id: person}}, merge: {keys: person"))
    project.run(TUESDAY, relayout=True)
    for day, rows in ((MONDAY, [(1, 2, "new"), (2, 2, "new")]), (TUESDAY, [(2, 3, "gone")])):
        project.deliver(f"in/{day}.csv", rows, "id,seq,state")
        assert outcomes(project.run(day)) == {"committed"}
        assert project.rows("users", "person, state") == [(1, "new"), (9, "old")]
