import json
import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from layoutflow.errors import DataError, LayoutflowError, TableError
from layoutflow.formats.delta import staging
from layoutflow_spark.engine import Engine
from tests.project import Project

pytestmark = pytest.mark.jvm

HEADER = "id,region,at,state"
SOURCES = (
    'sources: {raw: {path: "{date}.csv", format: csv, columns: {id: int, region: string, at: int, state: string}}}\n'
)


def orders(partition_by="region"):
    return f"""{SOURCES}tables:
      orders:
        input: raw
        format: delta
        mode: merge
        merge: {{keys: id, latest_by: at, delete_when: state = 'gone'}}
        max_rejected: 1
        layout: {{partition_by: {partition_by}}}
    """


def test_the_latest_row_wins_in_any_order_of_arrival(project):
    downstream = """  counts:
        input: orders
        mode: replace_partitions
        aggregate: {by: region, values: {n: count(*)}}
        layout: {partition_by: region}
    """
    project.declare(orders() + downstream)
    project.deliver(
        "2026-01-01.csv", [(1, "NA", 1, "old"), (2, "NA", 1, "old"), (3, "NA", 5, "tie"), (4, "NA", 1, "only")], HEADER
    )
    project.deliver(
        "2026-01-02.csv",
        [
            (1, "AS", 2, "first"),
            (1, "AS", 3, "second"),
            (2, "NA", 2, "gone"),
            (3, "NA", 5, "tie, later day"),
            (None, "NA", 1, "no key"),
        ],
        HEADER,
    )
    project.deliver("2026-01-03.csv", [(1, "EU", 4, "moved")], HEADER)
    rows = project.run("2026-01-02")["orders"].rows
    assert (rows.read, rows.kept, rows.deduplicated, rows.rejected) == (5, 3, 1, 1)
    project.run("2026-01-03")
    project.run("2026-01-01")
    expected = [(1, "EU", "moved"), (3, "NA", "tie, later day"), (4, "NA", "only")]
    assert project.rows("orders", "id, region, state") == expected
    assert project.rows("counts", "region, n") == [("EU", 1), ("NA", 2)]
    assert project.rows("orders_rejects", "reason") == [("the key id is null",)]
    # The insert left a second small file, which the run compacted.
    assert len(DeltaTable(project.warehouse / "orders").file_uris()) == 2
    assert {report.outcome for report in project.run("2026-01-01").values()} == {"unchanged"}

    with pytest.raises(TableError, match="--relayout"):
        project.declare(orders("state")).run("2026-01-03")
    project.run("2026-01-03", rebuild=True)
    assert project.rows("orders", "id, region, state") == expected
    assert DeltaTable(project.warehouse / "orders").metadata().partition_columns == ["state"]


def regional(region, where=True):
    return f"""{SOURCES}tables:
      orders:
        input: raw
        clean: {{where: "{f"region = '{region}'" if where else "true"}"}}
        format: delta
        mode: merge
        merge: {{keys: id, latest_by: at, scope: {{region: {region}}}}}
        layout: {{partition_by: region}}
    """


@pytest.mark.platform
def test_merges_into_different_scopes_do_not_conflict(project, spark, monkeypatch):
    for day in (1, 2):
        project.deliver(f"2026-01-0{day}.csv", [(1, "NA", day, "a"), (2, "NO", day, "b")], HEADER)
    notes = []
    writers = [
        Project(project.folder, Engine("local[2]", notes.append)).declare(regional(region), name=region)
        for region in ("NA", "NO")
    ]

    for writer in writers:
        writer.engine._session = spark.newSession()  # As two processes would have.

    def run_both(day):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda writer: writer.run(day), writers))

    run_both("2026-01-01")
    notes.clear()
    run_both("2026-01-02")
    assert [note for note in notes if "conflict" in note] == []
    assert project.rows("orders", 'id, region, "at"') == [(1, "NA", 2), (2, "NO", 2)]

    with pytest.raises(TableError, match=r"belongs to NA\.orders"):
        project.declare(regional("NA"), name="intruder").run()
    with pytest.raises(DataError, match="outside the merge's scope"):
        project.declare(regional("EU", where=False), name="EU").run()
    writers[0].run("2026-01-02", rebuild=True)
    assert project.rows("orders", 'id, region, "at"') == [(1, "NA", 2), (2, "NO", 2)]


def test_a_merge_that_was_cut_off_after_its_commit_is_not_repeated(project, monkeypatch):
    project.deliver("in.parquet", {"my.id": [1, 2], "p": pa.array([7, None], pa.int32()), "v": [1, 2]})
    project.declare("""
        sources: {raw: {path: in.parquet, format: parquet}}
        tables:
          t: {input: raw, format: delta, mode: merge, merge: {keys: [my.id, p]},
              max_rejected: 50%, layout: {partition_by: p}}
    """)
    project.run()
    project.deliver("in.parquet", {"my.id": [1, 3], "p": pa.array([7, None], pa.int32()), "v": [5, 6]})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(staging, "finish", lambda *given: 1 / 0)
        project.run()
    assert project.run()["t"].outcome == "unchanged"
    assert project.rows("t", '"my.id", p, v') == [(1, 7, 5)]
    assert [json.loads(raw)["v"] for (raw,) in project.rows("t_rejects", "raw")] == [6]
    predicate = next(iter(DeltaTable(project.warehouse / "t").history()))["operationParameters"]["predicate"]
    assert re.search(r"p#\d+ (= |IN \()(cast\()?7", predicate), predicate


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("merge: {keys: id, scope: {p: 01}}, layout: {partition_by: p}", "Write it as 1"),
        ("merge: {keys: id}, layout: {partition_by: p, partition_limit: 1}", "at least 2 partitions"),
    ],
)
def test_a_merge_is_refused_before_it_writes(project, settings, words):
    project.deliver("in.parquet", {"id": [1, 2], "p": [1, 2]})
    project.declare(f"""
        sources: {{raw: {{path: in.parquet, format: parquet}}}}
        tables: {{t: {{input: raw, format: delta, mode: merge, {settings}}}}}
    """)
    with pytest.raises(LayoutflowError, match=words):
        project.run()
    assert not (project.warehouse / "t").exists()


def test_changes_of_one_moment_apply_in_file_order(project):
    project.declare(orders().replace("{date}.csv", "{date}/*.csv"))
    project.deliver(
        "2026-01-01/a.csv", [(key, "NA", 1, state) for state in ("new", "gone") for key in range(40)], HEADER
    )
    project.deliver(
        "2026-01-01/b.csv", [(key, "NA", 1, state) for state in ("paid", "sent") for key in range(20)], HEADER
    )
    project.deliver(
        "2026-01-02/a.csv",
        [(0, "NA", 2, "gone"), (0, "NA", 2, "again"), (1, "NA", 2, "x"), (1, "NA", 2, "gone")],
        HEADER,
    )
    project.run("2026-01-01")
    assert project.rows("orders", "id, state") == [(key, "sent") for key in range(20)]
    project.run("2026-01-02")
    assert project.rows("orders", "id, state") == [(0, "again"), *((key, "sent") for key in range(2, 20))]


def test_a_tie_that_no_order_decides_stops_the_merge_unless_the_rows_are_equal(project):
    project.declare(orders().replace("input: raw", "input: taken") + "  taken: {input: raw, mode: append}")
    project.deliver(
        "2026-01-01.csv", [(1, "NA", 2, "new"), (1, "NA", 2, "new"), (1, "NA", 1, "a"), (1, "NA", 1, "b")], HEADER
    )
    project.run()
    project.deliver("2026-01-02.csv", [(1, "NA", 3, "paid"), (1, "NA", 3, "sent")], HEADER)
    with pytest.raises(DataError, match=r'different rows for \{"id":1,"at":3\}.*sequence column'):
        project.run("2026-01-02")
    assert project.rows("orders", "id, state") == [(1, "new")]


@pytest.mark.platform
def test_a_null_latest_by_is_rejected_and_a_deleted_key_stays_deleted_within_a_day(project):
    project.declare(orders().replace("{date}.csv", "in.csv"))
    for rows in (
        [(1, "NA", 1, "new"), (2, "NA", 1, "new"), (3, "NA", 1, "new")],
        [(1, "NA", 5, "gone"), (3, "NA", 5, "gone")],
        [(3, "NA", 5, "back")],
        [(1, "NA", 3, "late"), (3, "NA", 3, "late"), (2, "NA", None, "paid")],
    ):
        project.deliver("in.csv", rows, HEADER)
        counts = project.run()["orders"].rows
    assert project.rows("orders", "id, state") == [(2, "new"), (3, "back")]
    assert (counts.rejected, counts.deduplicated) == (1, 0)
    assert project.rows("orders_rejects", "reason LIKE 'at is null%'") == [(True,)]
