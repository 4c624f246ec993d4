"""A stored table gets another order and file size."""

import os
from shutil import copytree

import duckdb

from benchmarks import data
from benchmarks.harness import OURS, Race, content_of, data_files, ours, stock, timed
from benchmarks.writes import TABLE, TARGET, Rows, parquet

DAY, ORDER = "2026-01-08", "user_id"


def relayout(rounds: int, millions: int = 12) -> Rows:
    """12 million rows in date partitions, from the order of time to that of users, and to files of half the size"""
    logs = data.logs(millions)
    landing = data.generated(f"{logs.name}-dated", lambda folder: copytree(logs, folder / DAY, copy_function=os.link))
    source = parquet(landing / "{date}")

    def run_with(order: str, target: int) -> list[str]:
        """Writes the pipeline file, and returns the command that runs it."""
        layout = {"partition_by": "date", "sort_by": order, "target_file_size": target}
        return [*ours(source, {"mode": "append", "layout": layout}), "--date", DAY]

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


def _rows_out_of_order() -> int:
    falls = f"{ORDER} < lag({ORDER}) OVER (PARTITION BY filename ORDER BY file_row_number)"
    rows = f"SELECT {falls} AS falls FROM read_parquet(?, filename = true, file_row_number = true)"
    query = duckdb.execute(f"SELECT count(*) FROM ({rows}) WHERE falls", [list(map(str, data_files(TABLE)))])
    return int(query.fetchall()[0][0])
