"""Input that would leave nothing."""

import pytest

from layoutflow.errors import DataError


@pytest.mark.parametrize("columns", ["", ", columns: {id: int}"])
@pytest.mark.parametrize("content", [b"", b"id\n"])
def test_an_empty_delivery_empties_a_replace_table_only_if_allowed(project, columns, content):
    def declare(setting=""):
        project.declare(f"""
            sources: {{raw: {{path: in.csv, format: csv{columns}}}}}
            tables: {{t: {{input: raw{setting}}}, copy: {{input: t}}}}
        """)

    declare()
    path = project.deliver("in.csv", [(1,)], "id")
    project.run()
    path.write_bytes(content)
    for options in ({}, {"dry_run": True}, {"rebuild": True}):
        with pytest.raises(DataError, match=r"raw has no rows.*allow_empty") as raised:
            project.run(**options)
        assert raised.value.code == "empty_input"
    assert len(project.rows("t")) == 1
    declare(", allow_empty: true")
    project.run()
    assert project.rows("t") == project.rows("copy") == []


def test_an_empty_delivery_starts_a_replace_table_and_clears_an_append_batch(project):
    project.declare("""
        sources: {raw: {path: "{date}.csv", format: csv, columns: {id: int}}}
        tables: {all: {input: raw, mode: append}, copy: {input: all}, new: {input: raw, mode: replace}}
    """)
    path = project.deliver("2026-01-01.csv", [(1,)], "id")
    project.run("2026-01-01", "all", "copy")
    path.write_bytes(b"")
    assert {report.outcome for report in project.run().values()} == {"committed"}
    assert project.rows("all") == project.rows("copy") == []


def joined(project, table):
    project.deliver("known.csv", [(1,)], "id")
    project.deliver("2026-01-01.csv", [(1,), (2,)], "id")
    project.deliver("2026-01-02.csv", [(2,)], "id")
    return project.declare(f"""
        sources:
          raw: {{path: "{{date}}.csv", format: csv, columns: {{id: int}}}}
          known: {{path: known.csv, format: csv, columns: {{id: int}}}}
        tables: {{t: {{input: raw, {table}}}}}
    """)


JOIN = "{table: known, keys: id}"


@pytest.mark.jvm
def test_a_join_that_filters_out_one_of_several_batches_stops_unless_allowed(project):
    with pytest.raises(DataError, match="No row of 2026-01-02 has a match in known on id") as raised:
        joined(project, f"mode: append, join: {JOIN}").run(through="2026-01-02")
    assert raised.value.code == "empty_join" and project.rows("t", "id") == [(1,)]
    assert joined(project, f"mode: append, join: {JOIN}, allow_empty: true").run("2026-01-02")["t"].rows.filtered == 1


@pytest.mark.jvm
@pytest.mark.parametrize(
    "table", ["mode: replace, aggregate: {values: {n: count(*)}}", "mode: merge, format: delta, merge: {keys: id}"]
)
def test_a_join_that_leaves_nothing_stops_in_other_modes_too(project, table):
    with pytest.raises(DataError, match="has a match in known"):
        joined(project, f"{table}, join: {JOIN}").run("2026-01-02")


@pytest.mark.jvm
@pytest.mark.parametrize(
    "transform", [f"clean: {{where: id > 5}}, join: {JOIN}", f"join: [{JOIN}, {{table: known, keys: id, how: anti}}]"]
)
def test_a_filter_or_an_anti_join_may_leave_nothing(project, transform):
    assert joined(project, f"mode: append, {transform}").run()["t"].rows.filtered == 2
