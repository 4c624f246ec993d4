"""The inputs, generated once into the benchmark's folder."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import WORK
from benchmarks.shapes import SHAPES, random_text

PART_ROWS = 1_000_000
LOG_COLUMNS = {
    "event_id": "bigint",
    "ts": "timestamp",
    "user_id": "bigint",
    "url": "string",
    "status": "int",
    "bytes": "int",
    "date": "date",
    "dept": "string",
}


def generated(name: str, write: Callable[[Path], object]) -> Path:
    folder = WORK / "data" / name
    if not folder.exists():
        draft = folder.with_name(f"{name}.draft")
        draft.mkdir(parents=True, exist_ok=True)
        write(draft)
        draft.rename(folder)
    return folder


def parquet_parts(name: str, part_count: int, make: Callable[[int], pa.Table]) -> Path:
    return generated(
        name, lambda folder: [pq.write_table(make(part), folder / f"{part:05d}.parquet") for part in range(part_count)]
    )


def logs(millions: int, shape: str = "zipf", days: int = 8) -> Path:
    return parquet_parts(f"{shape}-{millions}m-{days}d", millions, lambda part: SHAPES[shape](PART_ROWS, part, days))


def users() -> Path:
    rows = {"user_id": np.random.default_rng(0).permutation(3_000_000), "age": np.arange(3_000_000) % 90}
    return parquet_parts("users", 1, lambda part: pa.table(rows))


def as_csv(source: Path, suffix: str = "csv.gz") -> Path:
    def write(folder: Path) -> None:
        connection = duckdb.connect()
        for file in source.iterdir():
            rows = connection.sql(
                "SELECT * REPLACE (make_timestamp(epoch_us(ts)) AS ts) FROM read_parquet(?)", params=[str(file)]
            )
            rows.write_csv(str(folder / f"{file.stem}.{suffix}"))

    return generated(f"{source.name}-{suffix}", write)


def small_files(file_count: int, rows_each: int, partition_count: int) -> Path:
    def write(folder: Path) -> None:
        for partition in range(partition_count):
            count = file_count // partition_count
            rows = SHAPES["zipf"](count * rows_each, partition).drop_columns("date")
            (folder / f"part={partition}").mkdir(exist_ok=True)
            for number in range(count):
                pq.write_table(
                    rows.slice(number * rows_each, rows_each),
                    folder / f"part={partition}/{number}.parquet",
                    store_schema=False,
                )

    return generated(f"small-{file_count}x{rows_each}", write)


def lineitem() -> Path:
    command = [
        str(Path(sys.executable).with_name("tpchgen-cli")),
        "parquet",
        "--scale-factor=1",
        "--tables=lineitem",
        "--parts=6",
    ]
    return (
        generated(
            "tpch", lambda folder: subprocess.run([*command, f"--output-dir={folder}"], check=True, capture_output=True)
        )
        / "lineitem"
    )


def _keyed(part: int, row_count: int, columns: Callable[[np.random.Generator, int], dict[str, object]]) -> pa.Table:
    random = np.random.default_rng(part)
    return pa.table({"key": np.minimum(random.zipf(1.5, row_count), 20)} | columns(random, row_count))


def wide() -> Path:
    def columns(random: np.random.Generator, count: int) -> dict[str, object]:
        return {
            f"c{n}": random.random(count) if n % 4 == 0 else random.integers(0, 10 ** (1 + n % 6), count)
            for n in range(200)
        }

    return parquet_parts("wide", 6, lambda part: _keyed(part, 100_000, columns))


def nested() -> Path:
    def columns(random: np.random.Generator, count: int) -> dict[str, object]:
        offsets = np.concatenate([[0], np.cumsum(random.integers(0, 8, count))]).astype(np.int32)
        names, amounts = random_text(random, np.full(offsets[-1], 6)), pa.array(random.integers(0, 1_000, offsets[-1]))
        items = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays([names, amounts], ["sku", "amount"]))
        return {
            "items": items,
            "place": pa.StructArray.from_arrays([random.random(count), random.random(count)], ["x", "y"]),
        }

    return parquet_parts("nested", 6, lambda part: _keyed(part, PART_ROWS, columns))


def strings() -> Path:
    def columns(random: np.random.Generator, count: int) -> dict[str, object]:
        return {f"text{n}": random_text(random, random.integers(0, 60 * n, count)) for n in range(1, 5)}

    return parquet_parts("strings", 6, lambda part: _keyed(part, 300_000, columns))
