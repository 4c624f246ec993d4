"""The rejects table, and rows read = kept + filtered + deduplicated + rejected."""

import pytest

from layoutflow.errors import DataError
from layoutflow.results import RowCounts
from tests.safety.interference import Interference, interfering
from tests.safety.pipelines import HEADER, MONDAY, TUESDAY, declare_chain, rows_everywhere, take_in


def delivery(good, bad):
    return [(key, "a") for key in range(good)] + [(f"bad{key}", "a") for key in range(bad)]


def test_by_default_one_bad_row_stops_the_step_and_is_shown(project):
    take_in(declare_chain(project), MONDAY, [(1, "a")])
    with pytest.raises(DataError, match=rf"(?s)1 of 3 rows.*max_rejected.*{MONDAY}\.csv.*bad0,a"):
        take_in(project, MONDAY, delivery(2, 1))
    assert rows_everywhere(project) == [(1, "a")]
    assert project.files("taken_rejects") == []


@pytest.mark.parametrize(("limit", "allowed"), [("1", 1), ("3", 3), ("29%", 29), ("0.07", 7), ("0.5%", 0)])
def test_max_rejected_is_a_count_or_a_share(project, limit, allowed):
    declare_chain(project, taken=f"max_rejected: {limit}")
    assert take_in(project, MONDAY, delivery(100 - allowed, allowed))["taken"].rows.rejected == allowed
    with pytest.raises(DataError, match=f"{allowed + 1} of 100 rows"):
        take_in(project, TUESDAY, delivery(99 - allowed, allowed + 1))


def test_a_share_of_100_percent_is_not_a_count_of_one(project):
    take_in(declare_chain(project, taken="max_rejected: 100%"), MONDAY, delivery(0, 3))
    assert len(project.rows("taken_rejects")) == 3


def test_the_limit_holds_for_each_batch_of_a_run(project):
    declare_chain(project, source="lookback: 1", taken="max_rejected: 10%")
    project.deliver(f"in/{MONDAY}.csv", delivery(1, 1), HEADER)
    with pytest.raises(DataError, match="1 of 2 rows"):
        take_in(project, TUESDAY, delivery(100, 0))


def test_rejected_rows_are_stored_and_replaced_with_their_batch(project):
    declare_chain(project, taken="max_rejected: 2")
    take_in(project, MONDAY, delivery(1, 2))
    take_in(project, TUESDAY, [("x", "b")])
    take_in(project, MONDAY, delivery(1, 1))
    project.run(TUESDAY, rebuild=True)
    assert project.rows("taken_rejects", "_batch::text, file, raw, reason LIKE '%id%'") == [
        (MONDAY, f"{project.folder}/in/{MONDAY}.csv", "bad0,a", True),
        (TUESDAY, f"{project.folder}/in/{TUESDAY}.csv", "x,b", True),
    ]
    take_in(project, MONDAY, delivery(1, 0))
    assert project.rows("taken_rejects", "raw") == [("x,b",)]


def test_a_replaced_table_has_only_its_last_runs_rejects(project):
    project.declare("""
        sources: {raw: {path: in.csv, format: csv, columns: {id: int, part: string}}}
        tables: {whole: {input: raw, max_rejected: 5}}
    """)
    for bad in (3, 1):
        project.deliver("in.csv", delivery(2, bad), HEADER)
        project.run()
    assert project.rows("whole_rejects", "raw") == [("bad0,a",)]


def test_the_audit_shows_the_account_and_warns(project):
    take_in(declare_chain(project, taken="max_rejected: 2"), MONDAY, delivery(5, 2))
    audit = next(event.audit for event in project.events if event.audit)
    assert audit.run.rows == RowCounts(read=7, kept=5, rejected=2, written=5)
    assert [(found.code, found.blocking) for found in audit.findings] == [("rejected_rows", False)]


@pytest.mark.jvm
def test_every_row_is_accounted_for_without_reading_the_source_again(project):
    def source_opens(day, taken):
        declare_chain(project, taken=f"max_rejected: 2, {taken}")
        project.deliver(f"in/{day}.csv", [*delivery(10, 2), (9, "a"), (9, "a"), (8, "a")], HEADER)
        with interfering(project.warehouse, Interference()) as seen:
            report = project.run(day, "taken", rebuild=True)["taken"]
        return report.rows, seen.operations.count(("open", f"{project.folder}/in/{day}.csv"))

    _, plain_opens = source_opens(MONDAY, "")
    rows, opens = source_opens(MONDAY, "clean: {where: id >= 4, dedupe: {within: batch}}")
    assert rows == RowCounts(read=15, kept=6, filtered=4, deduplicated=3, rejected=2, written=6)
    assert opens == plain_opens > 0
