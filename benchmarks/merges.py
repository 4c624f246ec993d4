"""Four processes merge into four regions of one Delta table."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

from benchmarks.harness import ENVIRONMENT, LAYOUTFLOW, OURS, OUT, WORK, clear_output, data_files, pipeline_file, stock
from benchmarks.writes import Rows

REGIONS = ("NA", "EU", "AS", "SA")
ROUNDS = 10
SMALL_HEAP = {"spark.driver.memory": "2g"}


def _at_once(commands: list[list[str]]) -> list[str]:
    def run(command: list[str]) -> str:
        return subprocess.run(
            command,
            env=os.environ | ENVIRONMENT,
            cwd=WORK,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            check=True,
        ).stdout

    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(run, commands))


def parallel_merges(rounds: int) -> Rows:
    """Four processes, each merging ten days into its own region"""
    clear_output()
    random, files = np.random.default_rng(0), []
    for position, region in enumerate(REGIONS):
        for day in range(1, ROUNDS + 2):
            rows = {
                "id": random.integers(0, 300, 100) * 4 + position,
                "region": [region] * 100,
                "at": random.integers(0, 1 << 60, 100),
            }
            pq.write_table(pa.table(rows), OUT / f"{region}-2026-01-{day:02d}.parquet")
        merge = {"keys": "id", "latest_by": "at", "scope": {"region": region}}
        table = {
            "input": "raw",
            "format": "delta",
            "mode": "merge",
            "merge": merge,
            "layout": {"partition_by": "region"},
        }
        source = {"path": OUT / f"{region}-{{date}}.parquet", "format": "parquet"}
        files.append(str(pipeline_file({"raw": source}, {"t": table}, region, spark={"conf": SMALL_HEAP})))
    outputs = _at_once(
        [[LAYOUTFLOW, "run", file, "--start", "2026-01-01", "--end", f"2026-01-{ROUNDS + 1}"] for file in files]
    )
    merged = (
        duckdb.read_parquet([str(file) for file in data_files(OUT / "t")])
        .select('id, region, "at"')
        .order("id")
        .fetchall()
    )
    assert (
        merged
        == duckdb.sql(f"SELECT id, region, max(\"at\") FROM '{OUT}/*.parquet' GROUP BY ALL ORDER BY id").fetchall()
    )
    # On the first day all four race to create the table.
    creating, _, merging = zip(*(output.partition("t 2026-01-01:") for output in outputs), strict=True)
    yield {
        "merge": OURS,
        "merges": 4 * ROUNDS,
        "conflicts": "".join(merging).count("conflict:"),
        "retries while creating": "".join(creating).count("conflict:"),
    }

    write_deltalake(
        OUT / "control",
        pa.table({"id": [0] * 4, "region": REGIONS, "at": pa.array([0] * 4, pa.int32())}),
        partition_by=["region"],
    )
    outputs = _at_once(
        [stock("merge_without_literals", OUT / "control", region, 3, delta=True, conf=SMALL_HEAP) for region in REGIONS]
    )
    conflicts = sum(int(output.rpartition("ANSWER ")[2].split()[0]) for output in outputs)
    yield {"merge": "by hand, t.region = s.region", "merges": 12, "conflicts": conflicts, "retries while creating": "–"}
