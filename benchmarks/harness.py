"""Times whole processes side by side, and checks with DuckDB that their outputs hold the same rows."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import duckdb
import psutil
import yaml

from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.formats.registry import FORMATS
from layoutflow.sizes import MIB
from layoutflow.submit import jars, spark_conf
from layoutflow.submit.spark_install import spark_home

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ.get("LAYOUTFLOW_BENCH_FOLDER") or ROOT / ".local" / "bench")
OUT = WORK / "out"
LAYOUTFLOW = str(Path(sys.executable).with_name("layoutflow"))
OURS = "layoutflow"
ENVIRONMENT = {
    "SPARK_HOME": str(spark_home()),
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "spark_jobs"))),
}


@dataclass
class Timing:
    seconds: float
    peak_bytes: int
    output: str

    @property
    def answer(self) -> Any:
        """What a recipe printed as its result."""
        return json.loads(self.output.rpartition("ANSWER ")[2].splitlines()[0])


def timed(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Timing:
    """Memory is the greatest sum, over the process tree, of resident pages that no file backs."""
    os.sync()
    log, peak = WORK / "last.log", 0
    with log.open("w") as sink:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            stdout=sink,
            stderr=subprocess.STDOUT,
            env=os.environ | ENVIRONMENT | dict(environment or {}),
            cwd=WORK,
        )
        root = psutil.Process(process.pid)
        while True:
            with suppress(psutil.Error):
                tree = [member.memory_info() for member in (root, *root.children(recursive=True))]
                peak = max(peak, sum(info.rss - getattr(info, "shared", 0) for info in tree))
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(0.25)
                break
        seconds = time.perf_counter() - started
    if status and not (command[1] == "audit" and status == 1):
        raise RuntimeError(f"{' '.join(command)} failed:\n{log.read_text()[-3000:]}")
    return Timing(seconds, peak, log.read_text())


def stock(recipe: str, *arguments: object, delta: bool = False, conf: Mapping[str, str] | None = None) -> list[str]:
    """A recipe of stock_jobs.py under spark-submit, with the cores and heap that layoutflow takes."""
    settings = {
        "spark.driver.memory": spark_conf.local_conf()["spark.driver.memory"],
        "spark.sql.session.timeZone": "UTC",
    }
    if delta:
        settings |= {
            **FORMATS["delta"].spark_conf,
            "spark.driver.extraClassPath": os.pathsep.join(map(str, jars.resolve_jars(DELTA.packages))),
        }
    options = [part for key, value in (settings | dict(conf or {})).items() for part in ("--conf", f"{key}={value}")]
    return [
        str(spark_home() / "bin" / "spark-submit"),
        *options,
        str(ROOT / "benchmarks" / "stock_jobs.py"),
        recipe,
        json.dumps(arguments, default=str),
    ]


def pipeline_file(sources: Mapping[str, Any], tables: Mapping[str, Any], name: str = "bench", **settings: Any) -> Path:
    path = WORK / f"{name}.yaml"
    content = {"name": name, "warehouse": OUT, "sources": sources, "tables": tables, **settings}
    path.write_text(yaml.safe_dump(json.loads(json.dumps(content, default=str)), sort_keys=False))
    return path


def ours(source: Mapping[str, Any], table: Mapping[str, Any], name: str = "bench", **settings: Any) -> list[str]:
    return [LAYOUTFLOW, "run", str(pipeline_file({"raw": source}, {"t": {"input": "raw", **table}}, name, **settings))]


def python(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def clear_output() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)


def data_files(table: Path) -> list[Path]:
    if (table / "_delta_log").exists():
        from deltalake import DeltaTable

        return [Path(uri) for uri in DeltaTable(table).file_uris()]
    return sorted(table.rglob("*.parquet"))


def content_of(table: Path) -> tuple[int, int]:
    """Row count and an order-free checksum over every column."""
    rows = duckdb.read_parquet([str(file) for file in data_files(table)], hive_partitioning=True)
    # Spark's INT96 comes back without a zone.
    columns = [
        f'epoch_us("{name}")' if "TIMESTAMP" in str(kind)[:9] else f'"{name}"'
        for name, kind in sorted(zip(rows.columns, rows.types, strict=True))
    ]
    return rows.aggregate(f"count(*), sum(hash({', '.join(columns)}))").fetchall()[0]


def layout_quality(table: Path, target: int) -> dict[str, str]:
    partitions = defaultdict(list)
    for file in data_files(table):
        partitions[file.parent].append(file.stat().st_size / target)
    sizes = [size for members in partitions.values() for size in members]
    in_large = [size for members in partitions.values() if sum(members) >= 4 for size in members]
    return {
        "files": f"{len(sizes):,}",
        "largest ÷ target": f"{max(sizes):.2f}",
        "partitions off": str(
            sum(max(members) > 2 or sum(size < 0.5 for size in members) > 1 for members in partitions.values())
        ),
        "within 20%": f"{sum(abs(size - 1) <= 0.2 for size in in_large) / len(in_large):.0%}" if in_large else "–",
    }


@dataclass
class Race:
    """Each contender writes the table OUT/t. They take turns, so that a slow minute hits all of them."""

    contenders: Mapping[str, Sequence[str]]
    target: int | None = None
    prepare: Callable[[str], None] = lambda name: None
    verify: Callable[[str], None] = lambda name: None
    """Called once for each contender, while its output is there."""
    timings: dict[str, list[Timing]] = field(default_factory=lambda: defaultdict(list))

    def run(self, rounds: int) -> list[dict[str, str]]:
        contents, quality = {}, {}
        for number in range(rounds):
            for name, command in self.contenders.items():
                clear_output()
                self.prepare(name)
                self.timings[name].append(timed(command))
                if number == 0:
                    self.verify(name)
                    contents[name] = content_of(OUT / "t")
                    quality[name] = layout_quality(OUT / "t", self.target) if self.target else {}
        if len(set(contents.values())) != 1:
            raise AssertionError(f"The outputs differ: {contents}")
        return [timing_row(name, self.timings) | quality[name] for name in self.contenders]


def timing_row(name: str, timings: Mapping[str, Sequence[Timing]]) -> dict[str, str]:
    ratios = [theirs.seconds / own.seconds for theirs, own in zip(timings[name], timings[OURS], strict=True)]
    return {
        "recipe": name,
        "seconds": f"{median(timing.seconds for timing in timings[name]):.1f}",
        "÷ ours": f"{median(ratios):.2f}",
        "peak MiB": f"{max(timing.peak_bytes for timing in timings[name]) // MIB:,}",
    }


def print_table(rows: Iterable[Mapping[str, object]]) -> None:
    titles: list[str] = []
    for row in rows:
        if list(row) != titles:
            titles = list(row)
            print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
