"""`retain`: old days go, and what was made of them stays."""

import shutil

import pytest

from layoutflow import audit_table
from layoutflow.errors import AuditError, PipelineError, TableError
from tests.safety.pipelines import outcomes

PIPELINE = """
sources: {raw: {path: "in/{date}.csv", format: csv, columns: {id: int, day: date}}}
tables:
  events: {input: raw, mode: append, retain: 3d, max_rejected: 1, %s}
  kept: {%s}
"""
BY_DAY = "layout: {partition_by: [day]}"
COPY = f"input: events, mode: replace_partitions, {BY_DAY}"
COUNTS = "aggregate: {by: [day], values: {id: count(*)}}"


def load(project, numbers, late=(), month=1):
    for number in numbers:
        day = f"2026-{month:02d}-{number:02d}"
        rows = [(number, day), ("bad", day), *((99, f"2026-01-{old:02d}") for old in late)]
        project.deliver(f"in/{day}.csv", rows, "id,day")
        reports = project.run(day)
    return reports


def ids(project, table):
    return [number for (number,) in project.rows(table, "id")]


@pytest.mark.parametrize(("layout", "reader"), [(BY_DAY, COPY), ("", "input: events, mode: append")])
def test_old_days_go_with_their_rejects_and_the_next_table_keeps_them(project, layout, reader):
    load(project.declare(PIPELINE % (layout, reader)), range(1, 7))
    assert ids(project, "events") == [4, 5, 6]
    assert len(project.rows("events_rejects")) == 3
    assert outcomes(project.run("2026-01-01", through="2026-01-06")) == {"unchanged"}
    with pytest.raises(TableError, match=r"2026-01-01.*A rebuild would lose them"):
        project.run("2026-01-06", "kept", rebuild=True)
    assert ids(project, "kept") == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "reader",
    [
        COPY,
        pytest.param(f"{COPY}, {COUNTS}", marks=pytest.mark.jvm),
        pytest.param(f"{COPY}, {COUNTS}, clean: {{where: 'day <= :date'}}", marks=pytest.mark.jvm),
    ],
)
def test_a_late_row_never_replaces_an_expired_day_with_a_stub(project, reader):
    project.declare(PIPELINE % (BY_DAY, reader))
    for number in (1, 2):
        project.deliver(f"in/2026-01-0{number}.csv", [(number, f"2026-01-0{number}")] * 2, "id,day")
    project.run("2026-01-01", through="2026-01-02")
    load(project, [5])
    before = project.rows("kept")
    load(project, [6], late=[1])
    assert project.warnings()["kept"] == {"waiting"}
    assert [row for row in project.rows("kept") if row[-1].day != 6] == before
    assert ids(project, "events") == [5, 6]
    load(project, [7])
    assert "kept" not in project.warnings()


def test_nothing_goes_until_the_readers_have_taken_it_in(project):
    project.declare(PIPELINE % (BY_DAY, COPY))
    for number in (1, 2, 9):
        project.deliver(f"in/2026-01-0{number}.csv", [(number, f"2026-01-0{number}")], "id,day")
        project.run(f"2026-01-0{number}", "events")
    assert ids(project, "events") == [1, 2, 9]
    project.run("2026-01-09")
    assert (ids(project, "events"), ids(project, "kept")) == ([9], [1, 2, 9])


def test_old_partitions_that_were_removed_by_hand_are_made_good_by_retain(project):
    load(project.declare(PIPELINE.replace("retain: 3d, ", "") % (BY_DAY, COPY)), [1, 2])
    shutil.rmtree(project.warehouse / "events/day=2026-01-01")
    with pytest.raises(AuditError, match=r"missing_files.*retain"):
        load(project, [4])
    load(project.declare(PIPELINE % (BY_DAY, COPY)), [4])
    assert (ids(project, "events"), ids(project, "kept")) == ([2, 4], [1, 2, 4])
    assert audit_table(project.warehouse / "events").passed


def test_expired_days_stay_frozen_after_a_relayout(project):
    load(project.declare(PIPELINE % (BY_DAY, COPY)), [1, 2, 6])
    project.declare(PIPELINE % ("layout: {partition_by: [day, id]}", COPY))
    project.run("2026-01-06", relayout=True)
    load(project, [7], late=[1])
    assert ids(project, "kept") == [1, 2, 6, 7]


@pytest.mark.jvm
def test_a_month_stays_until_all_of_it_can_go(project):
    monthly = """input: events, mode: replace_partitions, clean: {derive: {month: "trunc(day, 'MM')"}},
        aggregate: {by: [month], values: {id: sum(id)}}, layout: {partition_by: [month]}"""
    load(project.declare(PIPELINE % (BY_DAY, monthly)), [2, 20])
    assert ids(project, "events") == [2, 20]
    load(project, [5], month=2)
    load(project, [6], month=2, late=[9])
    assert (ids(project, "events"), ids(project, "kept")) == ([5, 6], [11, 22])


@pytest.mark.jvm
def test_the_days_that_a_window_needs_stay(project):
    rolling = f"""input: {{events: {{before: 4}}}}, mode: replace_partitions, incremental: true, {BY_DAY},
        sql: "SELECT :date AS day, sum(id) AS id FROM events" """
    project.declare(PIPELINE % (BY_DAY, rolling))
    for number in range(1, 7):
        project.deliver(f"in/2026-01-0{number}.csv", [(number, f"2026-01-0{number}")], "id,day")
    project.run("2026-01-01", through="2026-01-06")
    load(project, [7])
    assert ids(project, "events") == [3, 4, 5, 6, 7]
    assert ids(project, "kept") == [1, 3, 6, 10, 15, 20, 25]


def test_a_table_that_would_lose_its_history_is_refused(project):
    with pytest.raises(PipelineError, match="would lose the days that expire"):
        project.declare(PIPELINE % (BY_DAY, "input: events"))
    by_id = "input: events, mode: replace_partitions, layout: {partition_by: [id]}"
    load(project.declare(PIPELINE % ("layout: {partition_by: [day, id]}", by_id)), [1, 2])
    with pytest.raises(PipelineError, match="each partition of kept is computed from all days"):
        load(project, [9])
    assert ids(project, "events") == [1, 2, 9]
