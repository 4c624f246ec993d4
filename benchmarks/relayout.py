"""A stored table gets another order and file size."""

import os
from functools import partial
from shutil import copytree

import duckdb

from benchmarks import data
from benchmarks.harness import OURS, Race, clear_output, content_of, data_files, ours, stock, timed
from benchmarks.writes import TABLE, TARGET, Rows, parquet
from layoutflow.sizes import MIB

DAY, ORDER = "2026-01-08", "user_id"


def _run_with(millions: int, order: str, target: int) -> list[str]:
    """Writes the pipeline file, and returns the command that runs it."""
    logs = data.logs(millions)
    landing = data.generated(f"{logs.name}-dated", lambda folder: copytree(logs, folder / DAY, copy_function=os.link))
    layout = {"partition_by": "date", "sort_by": order, "target_file_size": target}
    return [*ours(parquet(landing / "{date}"), {"mode": "append", "layout": layout}), "--date", DAY]


def relayout(rounds: int) -> Rows:
    """12 million rows in date partitions, from the order of time to that of users, and to files of half the size"""
    run_with = partial(_run_with, 12)
    loaded = []

    def load(name: str) -> None:
        timed(run_with("ts", 2 * TARGET))
        loaded[:] = [content_of(TABLE)]
        run_with(ORDER, TARGET)

    def verify(name: str) -> None:
        assert content_of(TABLE) == loaded[0], f"{name} changed the rows."
        assert not _rows_out_of_order(), f"{name} left files unsorted."

    contenders = {
        OURS: [*run_with(ORDER, TARGET), "--relayout"],
        "REBALANCE + sort": stock("relayout", TABLE, "date", ORDER, TARGET, False),
        "repartitionByRange + sort": stock("relayout", TABLE, "date", ORDER, TARGET, True),
    }
    yield from Race(contenders, TARGET, load, verify).run(rounds)


def relayout_scale(rounds: int) -> Rows:
    """The same relayout at ten times the rows"""
    for millions in (12, 120):
        clear_output()
        timed(_run_with(millions, "ts", 2 * TARGET))
        before = content_of(TABLE)
        timing = timed([*_run_with(millions, ORDER, TARGET), "--relayout"])
        assert content_of(TABLE) == before, "The relayout changed the rows."
        yield {"million rows": millions, "seconds": f"{timing.seconds:.1f}", "peak MiB": timing.peak_bytes // MIB}


def _rows_out_of_order() -> int:
    falls = f"{ORDER} < lag({ORDER}) OVER (PARTITION BY filename ORDER BY file_row_number)"
    rows = f"SELECT {falls} AS falls FROM read_parquet(?, filename = true, file_row_number = true)"
    query = duckdb.execute(f"SELECT count(*) FROM ({rows}) WHERE falls", [list(map(str, data_files(TABLE)))])
    return int(query.fetchall()[0][0])
