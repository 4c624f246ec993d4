"""Late, corrected, empty and missing deliveries."""

import os

import pytest

from layoutflow.errors import MissingInputError, PipelineError, TableError
from tests.safety.interference import READS, Interference, PauseAtFirstWrite, interfering
from tests.safety.pipelines import (
    HEADER,
    MONDAY,
    TUESDAY,
    WEDNESDAY,
    declare_chain,
    delete_table,
    outcomes,
    rows_everywhere,
    take_in,
)


def test_a_rerun_leaves_other_days_untouched(project):
    take_in(declare_chain(project), MONDAY, [(key, "mon") for key in range(1933)])
    untouched = project.files("events") + project.files("copy")
    take_in(project, TUESDAY, [(0, "tue")])
    take_in(project, TUESDAY, [(key, "tue") for key in range(67)])
    assert len(rows_everywhere(project)) == 2000
    assert all(file.exists() for file in untouched)


def test_late_rows_join_their_partitions_one_file(project):
    take_in(declare_chain(project), MONDAY, [(key, "mon") for key in range(1523)])
    reports = take_in(project, TUESDAY, [(-1, "mon"), (-2, "mon"), (-3, "mon")])
    assert len(rows_everywhere(project)) == 1526
    assert len(project.files("events")) == 1
    assert (reports["events"].rows.written, reports["events"].rows.carried) == (3, 1523)


def test_a_correction_retracts_rows_from_partitions_that_it_no_longer_touches(project):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    take_in(project, TUESDAY, [(2, "a"), (3, "b")])
    take_in(project, TUESDAY, [(4, "c")])
    assert rows_everywhere(project) == [(1, "a"), (4, "c")]
    assert not (project.warehouse / "copy/part=b").exists()


@pytest.mark.parametrize("name", ["day.csv", "_SUCCESS"])
def test_an_empty_delivery_clears_its_batch_and_a_missing_one_fails(project, name):
    declare_chain(project, path="in/{date}")
    file = project.deliver(f"in/{MONDAY}/day.csv", [(1, "a")], HEADER)
    project.run(MONDAY)
    file.unlink()
    assert outcomes(project.run(MONDAY)) == {"unchanged"}
    with pytest.raises(MissingInputError, match=f"in/{TUESDAY}"):
        project.run(TUESDAY)
    assert rows_everywhere(project) == [(1, "a")]
    file.with_name(name).touch()
    project.run(MONDAY)
    assert rows_everywhere(project) == []


def test_an_absent_optional_delivery_is_skipped_and_clears_nothing(project):
    assert outcomes(declare_chain(project, source="optional: true").run(MONDAY)) == {"skipped"}
    take_in(project, MONDAY, [(1, "a")])
    (project.folder / f"in/{MONDAY}.csv").unlink()
    assert outcomes(project.run(MONDAY)) == {"unchanged"}
    assert rows_everywhere(project) == [(1, "a")]


def test_an_unchanged_run_writes_nothing_and_says_so(project):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    with interfering(project.warehouse, Interference()) as seen:
        reports = project.run(MONDAY)
    assert outcomes(reports) == {"unchanged"}
    assert reports["taken"].message == "its delivery is unchanged"
    assert {name for name, _ in seen.operations} <= set(READS)


def test_lookback_picks_up_late_files_within_its_window(project):
    declare_chain(project, path="in/{date}/*.csv", source="lookback: 1")
    for key, day in enumerate((MONDAY, TUESDAY)):
        project.deliver(f"in/{day}/first.csv", [(key, "a")], HEADER)
        project.run(day)
    for key, day in enumerate((MONDAY, TUESDAY, WEDNESDAY), 10):
        project.deliver(f"in/{day}/late.csv", [(key, "a")], HEADER)
    project.run(WEDNESDAY)
    assert rows_everywhere(project, "id") == [(0,), (1,), (11,), (12,)]


def test_a_day_that_failed_downstream_is_made_good_the_next_day(project):
    declare_chain(project).deliver(f"in/{MONDAY}.csv", [(1, "a")], HEADER)
    project.run(MONDAY, "taken")
    take_in(project, TUESDAY, [(2, "b")])
    assert rows_everywhere(project) == [(1, "a"), (2, "b")]


def test_a_monthly_file_is_one_batch_whichever_day_reads_it(project):
    declare_chain(project, path="in/{date:%Y-%m}.csv", source="lookback: 3")
    project.deliver("in/2026-01.csv", [(1, "a")], HEADER)
    project.run("2026-01-20")
    project.deliver("in/2026-01.csv", [(1, "a"), (2, "a")], HEADER)
    project.deliver("in/2026-02.csv", [(3, "a")], HEADER)
    project.run("2026-02-02")
    assert outcomes(project.run("2026-01-09")) == {"unchanged"}
    project.run("2026-02-11", rebuild=True)
    assert project.rows("events", "id, _batch::text") == [(1, "2026-01-01"), (2, "2026-01-01"), (3, "2026-02-01")]


@pytest.mark.parametrize("rebuild", [False, True])
def test_a_path_cannot_change_from_days_to_months(project, rebuild):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    declare_chain(project, path="in/{date:%Y-%m}*.csv")
    with pytest.raises(TableError, match=r"batch for each day.*changes each month"):
        project.run(TUESDAY, rebuild=rebuild)


def test_tables_follow_an_input_that_was_made_afresh(project):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    delete_table(project, "taken")
    delete_table(project, "events")
    take_in(project, MONDAY, [(2, "b")])
    delete_table(project, "taken")
    take_in(project, MONDAY, [(3, "c")])
    assert rows_everywhere(project) == [(3, "c")]


def test_an_append_stops_when_its_input_was_made_afresh_with_other_batches(project):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    delete_table(project, "taken")
    with pytest.raises(TableError, match=f"taken no longer holds: {MONDAY}"):
        declare_chain(project, path="in/{date:%Y-%m}*.csv").run(MONDAY)
    assert project.rows("events", "id") == [(1,)]


def test_a_commit_upstream_that_spares_the_files_being_read_is_no_conflict(project):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    project.deliver(f"in/{TUESDAY}.csv", [(2, "b")], HEADER)
    project.deliver(f"in/{WEDNESDAY}.csv", [(3, "c")], HEADER)
    project.run(TUESDAY, "taken", "events")
    with interfering(project.warehouse, PauseAtFirstWrite(lambda: project.run(WEDNESDAY, "taken", "events"))):
        project.run(TUESDAY, "copy")
    assert project.rows("copy", "id") == [(1,), (2,)]
    project.run(WEDNESDAY)
    assert rows_everywhere(project, "id") == [(1,), (2,), (3,)]


LATEST = """
sources:
  raw: {path: "in/{date}/day.csv", format: csv, columns: {id: int, part: string}}
tables:
  latest: {input: raw, mode: replace}
"""


@pytest.mark.parametrize("rebuild", [False, True])
def test_an_older_day_never_replaces_a_newer_even_one_that_looked_unchanged(project, rebuild):
    project.declare(LATEST)
    for day, key in ((MONDAY, 1), (WEDNESDAY, 1), (TUESDAY, 2)):
        os.utime(project.deliver(f"in/{day}/day.csv", [(key, "a")], HEADER), (0, 0))
        reports = project.run(day, rebuild=rebuild)
    assert project.rows("latest", "id") == [(1,)]
    assert rebuild or f"it holds {WEDNESDAY}" in reports["latest"].message


@pytest.mark.jvm
@pytest.mark.parametrize("mode", ["replace", "replace_partitions"])
def test_a_backfill_reaches_a_table_that_joins_a_newer_days_file(project, mode):
    project.declare(f"""
        sources:
          raw: {{path: "in/{{date}}.csv", format: csv, columns: {{id: int, part: string}}}}
          names: {{path: "names/{{date}}.csv", format: csv, columns: {{part: string, name: string}}}}
        tables:
          events: {{input: raw, mode: append, layout: {{partition_by: [part]}}}}
          named: {{input: events, mode: {mode}, join: {{table: names, keys: part}}, layout: {{partition_by: [part]}}}}
    """)
    for day, key, name in ((TUESDAY, 2, "new"), (MONDAY, 1, "old")):
        project.deliver(f"names/{day}.csv", [("a", name)], "part,name")
        take_in(project, day, [(key, "a")])
    assert project.rows("named", "id, name") == [(1, "new"), (2, "new")]


def test_an_incremental_join_to_its_own_input_is_refused(project):
    with pytest.raises(PipelineError, match="only part of it"):
        declare_chain(project, taken="join: {table: raw, keys: id, how: semi}")
