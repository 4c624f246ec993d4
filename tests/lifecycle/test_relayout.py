"""Changes to a table whose landing files are gone: each stop names a way on, and that way works."""

import re
import shutil
from datetime import date

import pyarrow.parquet as pq
import pytest

from layoutflow.errors import PipelineError, TableError
from layoutflow.formats.registry import open_table
from layoutflow.model.column_types import is_widening
from layoutflow.model.expressions import renamed
from layoutflow.plan import relayout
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

ROWS = [(1, "a"), (2, "b"), (3, "a")]


def expired(project, **changes):
    declare_chain(project, **changes)
    take_in(project, MONDAY, ROWS[1:])
    take_in(project, TUESDAY, ROWS[:1])
    shutil.rmtree(project.folder / "in")
    return project


def follow_the_advice(project, day=WEDNESDAY):
    """Returns what the stop said."""
    with pytest.raises(TableError) as stop:
        project.run(TUESDAY)
    flags = re.search(r"Run once with ((?:--\w+ )+)", str(stop.value))[1].split()
    project.run(day, **{flag[2:]: True for flag in flags})
    return str(stop.value)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"layout": "partition_by: [part], target_file_size: 128MiB"}, "target_file_size was 256MiB, is 128MiB"),
        ({"layout": "partition_by: [part], sort_by: [id]"}, r"sort_by was unset, is \[id\]"),
        ({"layout": "partition_by: [part], compression: zstd"}, "compression was snappy, is zstd"),
        ({"columns": "id: bigint, part: string"}, "id was int, is bigint.* with --relayout to"),
        ({"source": "null_values: [NA]"}, "with --forward to"),
        ({"source": "null_values: [NA]", "columns": "id: double, part: string"}, "with --relayout --forward to"),
    ],
)
def test_the_way_that_a_stop_names_works_without_the_landing_files(project, change, said):
    assert re.search(said, follow_the_advice(declare_chain(expired(project), **change)))
    take_in(project, WEDNESDAY, [(4, "b")])
    take_in(project, MONDAY, [(5, "c")])
    assert rows_everywhere(project) == [(1, "a"), (4, "b"), (5, "c")]
    assert not project.warnings()


def test_a_relayout_keeps_the_batches_and_leaves_the_tables_downstream_alone(project):
    copy = expired(project).files("copy")
    declare_chain(project, layout="partition_by: [part], sort_by: [id], compression: zstd")
    before = contents(project.warehouse)
    assert project.run(WEDNESDAY, relayout=True, dry_run=True)["events"].outcome == "planned"
    assert contents(project.warehouse) == before
    reports = project.run(WEDNESDAY, relayout=True)
    assert [report.outcome for report in reports.values()] == ["unchanged", "committed", "unchanged"]
    first = pq.ParquetFile(project.files("events")[0])
    assert first.read()["id"].to_pylist() == [1, 3]
    assert first.metadata.row_group(0).column(0).compression == "ZSTD"
    assert project.rows("events", "id, _batch::text") == [(1, TUESDAY), (2, MONDAY), (3, MONDAY)]
    assert outcomes(project.run(WEDNESDAY, relayout=True)) == {"unchanged"}
    assert project.files("copy") == copy


def test_new_partitions_are_followed_by_the_next_change_alone(project):
    declare_chain(expired(project), layout="partition_by: [part, id]").run(WEDNESDAY, relayout=True)
    assert take_in(project, WEDNESDAY, [(4, "b")])["copy"].write.partitions == 1
    assert rows_everywhere(project) == [*ROWS, (4, "b")]


def test_a_relayout_that_was_cut_off_goes_on_with_the_parts_that_are_left(project, monkeypatch):
    monkeypatch.setattr(relayout, "PART_BYTES", 1)
    take_in(expired(project), WEDNESDAY, [(4, "c")])
    declare_chain(project, layout="partition_by: [part], sort_by: [id]")
    before, writes = project.files("events"), []

    def note(line):
        writes.extend([line] if line.startswith("writing") else [])
        if len(writes) == 3 and line.startswith("writing"):
            raise KeyboardInterrupt

    project.engine.progress = note
    with pytest.raises(KeyboardInterrupt):
        project.run(WEDNESDAY, relayout=True)
    assert project.files("events") == before
    project.run(WEDNESDAY, relayout=True)
    assert len(writes) == 4
    assert rows_everywhere(project) == [*ROWS, (4, "c")]
    assert not set(before) & set(project.files("events"))
    assert not (project.warehouse / "_layoutflow/events/relayout").exists()


def test_a_column_is_dropped_only_where_it_cannot_be_a_new_name(project):
    declare_chain(project, columns="id: int, part: string, old: string")
    take_in(project, MONDAY, [(1, "a", "x")], "id,part,old")
    with pytest.raises(TableError, match=r"drop the column 'old'.*now called 'new'"):
        declare_chain(project, columns="id: int, part: string, new: string").run(TUESDAY, relayout=True)
    declare_chain(project).run(TUESDAY, relayout=True)
    assert project.rows("copy") == [(1, "a")]


def test_a_narrower_type_needs_a_rebuild(project):
    declare_chain(expired(project), columns="id: smallint, part: string")
    for flags in ({"forward": True}, {"forward": True, "relayout": True}):
        with pytest.raises(TableError, match=r"'id' was int.*--rebuild"):
            project.run(WEDNESDAY, **flags)
    with pytest.raises(PipelineError, match="Choose one"):
        project.run(WEDNESDAY, rebuild=True, relayout=True)


def test_forward_leaves_earlier_days_as_they_are_also_when_they_are_run_again(project):
    declare_chain(project, source="lookback: 2")
    for number, day in enumerate((MONDAY, TUESDAY, WEDNESDAY)):
        take_in(project, day, [(number, "NA")])
    declare_chain(project, source="lookback: 2, null_values: [NA]").run(TUESDAY, forward=True)
    project.run(MONDAY, through=WEDNESDAY)
    assert rows_everywhere(project) == [(0, "NA"), (1, None), (2, None)]
    (forward,) = open_table(project.pipeline.table_ref("taken")).writer("test.taken").forwards
    assert (forward.start, forward.settings) == (TUESDAY, ("source.null_values",))


SALES = """
sources: {raw: {path: "in/{date}.csv", format: csv, columns: {usr: int, day: date, amount: int}}}
tables:
  sales: {input: raw, mode: append, %s}
  daily:
    input: sales
    mode: replace_partitions
    aggregate: {by: [day], values: {%s}}
    layout: {partition_by: [day]}
"""
BY_DAY = "layout: {partition_by: [day]}"


@pytest.fixture
def sales(project):
    project.declare(SALES % (BY_DAY, "total: sum(amount)"))
    for day in (MONDAY, TUESDAY):
        take_in(project, day, [(1, day, 5), (2, day, 7)], "usr,day,amount")
    shutil.rmtree(project.folder / "in")
    return project


@pytest.mark.jvm
def test_renamed_columns_keep_their_values_and_a_derived_partition_is_computed(sales):
    clean = "clean: {rename: {amount: cents}, derive: {month: \"trunc(day, 'MM')\"}}"
    sales.declare(SALES % (f"{clean}, layout: {{partition_by: [month, day]}}", "revenue: sum(cents)"))
    assert "only once sales" in sales.run(TUESDAY, relayout=True, dry_run=True)["daily"].message
    assert "with --relayout to" in follow_the_advice(sales)
    take_in(sales, WEDNESDAY, [(3, WEDNESDAY, 1)], "usr,day,amount")
    assert sales.rows("sales", "DISTINCT month, cents") == [(date(2026, 1, 1), cents) for cents in (1, 5, 7)]
    assert sales.rows("daily", "day::text, revenue") == [(MONDAY, 12), (TUESDAY, 12), (WEDNESDAY, 1)]


@pytest.mark.jvm
def test_two_names_are_not_swapped_at_once(sales):
    sales.declare(SALES % (f"clean: {{rename: {{amount: usr, usr: amount}}}}, {BY_DAY}", "total: sum(amount)"))
    with pytest.raises(TableError, match="a relayout of its own"):
        sales.run(TUESDAY, relayout=True)


@pytest.mark.jvm
def test_an_old_name_goes_to_a_new_column_in_two_steps_and_a_rerun_fills_it_in_downstream(sales):
    with_copy = SALES + "  copy: {input: sales, mode: append}"

    def declare(derive):
        clean = f"clean: {{rename: {{amount: cents}}, derive: {{{derive}}}}}"
        return sales.declare(with_copy % (f"{clean}, {BY_DAY}", "total: sum(cents)"))

    sales.declare(with_copy % (BY_DAY, "total: sum(amount)")).run(TUESDAY)
    with pytest.raises(TableError, match="a new column takes its name"):
        declare("amount: cents / 100").run(TUESDAY, relayout=True, forward=True)
    declare("").run(TUESDAY, relayout=True)
    declare("amount: cents / 100").run(TUESDAY, relayout=True)
    sales.run(MONDAY)
    assert sales.rows("copy", "cents, amount") == [(5, 0.05), (5, 0.05), (7, 0.07), (7, 0.07)]


@pytest.mark.jvm
def test_a_column_that_a_delete_went_by_is_dropped_only_by_force(sales):
    sales.act("delete", "sales", where="usr = 1")
    sales.declare(SALES.replace("usr: int, ", "") % (BY_DAY, "total: sum(amount)"))
    with pytest.raises(TableError, match=r"deleted where usr = 1.*--force"):
        sales.run(TUESDAY, relayout=True)
    sales.run(TUESDAY, relayout=True, force=True)
    assert sales.rows("sales", "* EXCLUDE (day, _batch)") == [(7,), (7,)]


@pytest.mark.jvm
@pytest.mark.platform
def test_a_clustered_table_goes_back_to_parquet(sales):
    for layout in ("format: delta, layout: {cluster_by: [usr]}", "layout: {sort_by: [usr]}"):
        sales.declare((SALES % (layout, "")).partition("  daily")[0]).run(TUESDAY, relayout=True)
        assert sales.rows("sales", "usr, amount") == [(1, 5), (1, 5), (2, 7), (2, 7)]
    assert not (sales.warehouse / "sales/_delta_log").exists()


@pytest.mark.jvm
def test_a_derive_that_overwrites_a_column_is_no_relayout(sales):
    sales.declare(SALES % (f"clean: {{derive: {{amount: amount * 100}}}}, {BY_DAY}", "total: sum(amount)"))
    with pytest.raises(TableError, match="with --forward to"):
        sales.run(TUESDAY)


@pytest.mark.jvm
def test_an_aggregate_changes_forward_from_a_date(sales):
    assert "with --forward to" in follow_the_advice(sales.declare(SALES % (BY_DAY, "total: max(amount) + 0L")), TUESDAY)
    assert sales.rows("daily", "day::text, total") == [(MONDAY, 12), (TUESDAY, 7)]
    assert outcomes(sales.run(TUESDAY)) == {"unchanged"}


@pytest.mark.jvm
def test_only_the_code_that_a_transform_uses_counts_as_its_definition(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    module, used = project.folder / "lifecycle_steps.py", "def same(raw):\n    return raw\n"
    module.write_text(used)
    expired(project, taken="python: 'lifecycle_steps:same', incremental: true")
    module.write_text(used + "def unrelated():\n    return 1\n")
    assert outcomes(project.run(TUESDAY)) == {"unchanged"}
    module.write_text(used.replace("return raw", "return raw.distinct()"))
    assert "the code of lifecycle_steps:same has changed" in follow_the_advice(project)
    assert rows_everywhere(project) == ROWS


def test_widening_keeps_every_value():
    wider = [("int", "bigint"), ("int", "double"), ("float", "double"), ("int", "decimal(10,0)")]
    wider += [("decimal(5,2)", "decimal(8,3)"), ("array<smallint>", "array<int>")]
    other = [("bigint", "double"), ("int", "float"), ("int", "decimal(10,1)"), ("decimal(5,2)", "decimal(5,3)")]
    other += [("int", "string"), ("date", "timestamp")]
    assert all(is_widening(*pair) and not is_widening(*pair[::-1]) for pair in wider)
    assert not any(is_widening(*pair) for pair in other)


def test_a_new_name_replaces_only_columns():
    text = "day(Day) = 'day' AND s.day > `day` -- day"
    assert renamed(text, {"day": "a b"}) == "day(`a b`) = 'day' AND s.day > `a b` -- day"
