"""`delete` and `retract`."""

import shutil

import pytest

from layoutflow.errors import PipelineError, TableError
from layoutflow.model.sql_structure import passed_through
from layoutflow.plan.deletions import out_of_reach
from tests.safety.pipelines import (
    MONDAY,
    TUESDAY,
    WEDNESDAY,
    contents,
    declare_chain,
    outcomes,
    rows_everywhere,
    take_in,
)


@pytest.fixture
def chain(project):
    take_in(declare_chain(project, taken="max_rejected: 1"), MONDAY, [(1, "a"), (2, "b"), ("bad", "a")])
    take_in(project, TUESDAY, [(1, "b"), (None, "c")])
    return project


def test_a_retracted_batch_stays_out_until_it_is_corrected(chain):
    chain.act("retract", "taken", MONDAY)
    assert outcomes(chain.run(MONDAY)) == outcomes(chain.act("retract", "taken", MONDAY)) == {"unchanged"}
    chain.run(TUESDAY, rebuild=True)
    assert rows_everywhere(chain) == [(1, "b"), (None, "c")]
    assert not chain.files("taken_rejects")
    take_in(chain, MONDAY, [(3, "a")])
    assert rows_everywhere(chain) == [(1, "b"), (3, "a"), (None, "c")]


@pytest.mark.jvm
def test_a_retraction_reaches_a_join_whose_other_delivery_has_expired(project):
    project.declare("""
        sources:
          raw: {path: "in/{date}.csv", format: csv, columns: {id: int}}
          rates: {path: "rates/{date}.csv", format: csv, columns: {id: int, rate: int}}
        tables:
          taken: {input: raw, mode: append}
          joined: {input: taken, mode: append, join: {table: rates, keys: id}}
    """)
    rates = project.deliver(f"rates/{MONDAY}.csv", [(1, 5)], "id,rate")
    take_in(project, MONDAY, [(1,)], "id")
    rates.unlink()
    project.act("retract", "taken", MONDAY)
    assert project.rows("joined") == []


def test_force_brings_a_retracted_batch_back(chain):
    before = rows_everywhere(chain)
    chain.act("retract", "events", TUESDAY)
    chain.run(TUESDAY, rebuild=True)
    chain.run(TUESDAY)
    assert (len(chain.rows("taken")), len(chain.rows("copy"))) == (4, 2)
    chain.run(TUESDAY, force=True)
    assert rows_everywhere(chain) == before


@pytest.mark.parametrize(("table", "day", "said"), [("copy", MONDAY, "no batch"), ("taken", WEDNESDAY, "has no batch")])
def test_only_a_batch_that_is_there_can_be_retracted(chain, table, day, said):
    with pytest.raises(TableError, match=said):
        chain.act("retract", table, day)


@pytest.mark.jvm
def test_deleted_rows_stay_out_of_the_batches_so_far(chain):
    before = contents(chain.warehouse)
    counted = chain.act("delete", "taken", where="id = 1 -- a comment", dry_run=True)
    assert {report.message for report in counted.values()} == {"delete 2 row(s)"}
    assert contents(chain.warehouse) == before
    untouched = chain.files("events")[-1]
    chain.act("delete", "taken", where="id = 1 -- a comment")
    assert rows_everywhere(chain) == [(2, "b"), (None, "c")]
    assert untouched.exists()
    assert outcomes(chain.run(TUESDAY)) == {"unchanged"}
    take_in(chain, MONDAY, [(1, "a"), (3, "a"), ("bad", "a")])
    take_in(chain, WEDNESDAY, [(1, "z")])
    chain.run(WEDNESDAY, rebuild=True)
    assert rows_everywhere(chain) == [(1, "z"), (3, "a"), (None, "c")]
    with pytest.raises(TableError, match="id is computed otherwise now"):
        declare_chain(chain, taken="max_rejected: 1, clean: {derive: {id: id * 10}}").run(WEDNESDAY, rebuild=True)
    said = "\n".join(out_of_reach(chain.pipeline, "taken", "id = 1"))
    assert "the source raw" in said and "taken_rejects" in said


@pytest.mark.jvm
@pytest.mark.parametrize("where", ["idd = 1", "true) OR (true", "id", "rand() < 0.5", "_batch < current_date()"])
def test_a_condition_that_does_not_fit_deletes_nothing(chain, where):
    with pytest.raises(PipelineError, match="--where"):
        chain.act("delete", "taken", where=where)
    assert len(rows_everywhere(chain)) == 4


@pytest.mark.jvm
def test_a_delete_reaches_expired_days_and_joins_nothing_anew(project):
    project.declare("""
        sources:
          raw: {path: "in/{date}.csv", format: csv, columns: {id: int, day: date}}
          plans: {path: plans.csv, format: csv, columns: {person: int, plan: string}}
        tables:
          events: {input: raw, mode: append, retain: 2d, layout: {partition_by: [day]}}
          joined: {input: events, mode: append, clean: {rename: {id: person}}, join: {table: plans, keys: person}}
          picked: {input: events, mode: append, incremental: true, sql: "SELECT id AS who, day FROM events"}
          totals:
            input: events
            mode: replace_partitions
            aggregate: {by: [day], values: {total: sum(id)}}
            layout: {partition_by: [day]}
    """)
    project.deliver("plans.csv", [(1, "then"), (2, "then")], "person,plan")
    for day in (MONDAY, TUESDAY, WEDNESDAY):
        project.deliver(f"in/{day}.csv", [(1, day), (2, day)], "id,day")
    project.run(MONDAY, through=WEDNESDAY)
    shutil.rmtree(project.folder / "in")
    project.deliver("plans.csv", [(1, "now"), (2, "now")], "person,plan")
    project.act("delete", "events", where="id = 1")
    assert project.rows("joined", "person, plan") == [(2, "then")] * 3
    assert project.rows("totals", "day::text, total") == [(MONDAY, 3), (TUESDAY, 2), (WEDNESDAY, 2)]
    assert project.rows("picked", "who") == [(2,)] * 3
    said = "\n".join(out_of_reach(project.pipeline, "events", "id = 1"))
    assert "what totals has made of the days that events has expired" in said and "picked" not in said


@pytest.mark.jvm
def test_partitions_from_before_a_forward_change_are_named_as_out_of_reach(project):
    pipeline = """
        sources:
          raw: {path: "in/{date}.csv", format: csv, columns: {id: int, day: date}}
          listed: {path: people.csv, format: csv, columns: {id: int, name: string}}
        tables:
          events: {input: raw, mode: append, layout: {partition_by: [day]}}
          people: {input: listed}
          named: {input: events, mode: replace_partitions, layout: {partition_by: [day]},
            join: {table: people, keys: id, how: %s}}
    """
    project.deliver("people.csv", [(1, "a")], "id,name")
    take_in(project.declare(pipeline % "inner"), MONDAY, [(1, MONDAY)], "id,day")
    assert "named" not in "".join(out_of_reach(project.pipeline, "people", "id = 1"))
    project.declare(pipeline % "left").run(TUESDAY, forward=True)
    assert "what named took from people" in "".join(out_of_reach(project.pipeline, "people", "id = 1"))


def test_a_query_hands_a_column_on_only_where_other_rows_have_no_bearing():
    assert passed_through("SELECT e.id AS who, count(*) FROM events e GROUP BY 1", {"id"}) == {"id": "who"}
    assert passed_through("SELECT *, 1 AS one FROM events WHERE x > 0", {"id"}) == {"id": "id"}
    others = ["id + 1 AS id FROM events", "person.id FROM events", "id, rank() OVER (ORDER BY x) FROM events"]
    others += ["id FROM (SELECT x AS id FROM events)", "id FROM events GROUP BY ROLLUP (id)", "id FROM a JOIN b"]
    assert not any(passed_through(f"SELECT {rest}", {"id"}) for rest in others)
