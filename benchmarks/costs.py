"""Costs that must stay small as tables, histories and projects grow."""

import os
import pickle
import shutil
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data
from benchmarks.harness import LAYOUTFLOW, OURS, OUT, clear_output, pipeline_file, python, stock, timed, timing_row
from benchmarks.shapes import SHAPES
from benchmarks.writes import Rows, csv
from layoutflow import load_pipeline
from layoutflow.layout.planner import FileTarget
from layoutflow.sizes import MIB
from layoutflow.submit.job import Job
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.job_run import run_job
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.spec import WriteSpec


def reading(rounds: int) -> Rows:
    """Parsing 12 million clean CSV rows, in a running session"""
    source = csv(data.as_csv(data.logs(12), "csv"))
    seconds = {
        recipe: median(timed(stock(recipe, source)).answer for _ in range(rounds))
        for recipe in ("careful_read", "bare_read")
    }
    yield {
        "layoutflow, seconds": f"{seconds['careful_read']:.1f}",
        "Spark's bare reader, seconds": f"{seconds['bare_read']:.1f}",
    }


def _exchange_many_partitions() -> None:
    spec = WriteSpec(
        str(OUT), pa.schema({"k": pa.int64(), "v": pa.int64()}), FileTarget(16_384), 50_000, 1_000_000, ("k",)
    )
    keys = [*range(50_000), *(key for key in range(0, 50_000, 100) for _ in range(8_000))]
    exchange = exchange_for(Engine("local", print), spec)
    exchange.add_batches([pa.record_batch({"k": keys, "v": range(len(keys))})])
    (OUT / "exchange").write_bytes(pickle.dumps(exchange))


def planning(rounds: int) -> Rows:
    """Planning 50,000 partitions on the driver, 500 of them hot"""
    clear_output()
    _exchange_many_partitions()
    timing = timed(python(_PLAN.format(exchange=str(OUT / "exchange"))))
    yield {
        "seconds": f"{timing.answer[0]:.2f}",
        "planned files": f"{timing.answer[1]:,}",
        "peak MiB of the process": timing.answer[2],
    }


_PLAN = """
import json, pickle, time
from layoutflow_spark.engine import Engine
from layoutflow_spark.write.layout_write import LayoutWrite
started = time.perf_counter()
summary = LayoutWrite(Engine("local"), pickle.load(open({exchange!r}, "rb"))).summary()
peak_kib = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print("ANSWER", json.dumps([time.perf_counter() - started, summary.planned_files, peak_kib // 1024]))
"""


def history(rounds: int) -> Rows:
    """A day of 20,000 rows, 2% of them late, added to a short and to a long history"""
    first, timings, commands = date(2026, 1, 1), defaultdict(list), {}
    clear_output()
    for length in (10, 1_000):
        folder = OUT / f"landing{length}"
        folder.mkdir()
        days = [first + timedelta(days=offset) for offset in range(length + max(rounds, 5))]
        rows = SHAPES["zipf"](20_000, 0)
        for day in days:
            dates = [day - timedelta(days=1)] * 400 + [day] * 19_600
            pq.write_table(rows.drop_columns("date").append_column("date", [dates]), folder / f"{day}.parquet")
        table = {"input": "raw", "mode": "append", "layout": {"partition_by": "date"}}
        file = pipeline_file(
            {"raw": {"path": folder / "{date}.parquet", "format": "parquet"}}, {f"t{length}": table}, f"history{length}"
        )
        pipeline = load_pipeline(file)
        run_job(
            Engine("local"),
            Job(pipeline=pipeline, steps=tuple(pipeline.steps), periods=tuple(days[:length])),
            lambda event: None,
        )
        commands[length] = [[LAYOUTFLOW, "run", str(file), "--date", str(day)] for day in days[length:]]
    for pair in zip(*commands.values(), strict=True):
        for length, command in zip(commands, pair, strict=True):
            timings[length].append(timed(command).seconds)
    for length, seconds in timings.items():
        yield {
            "days of history": f"{length:,}",
            "seconds": f"{median(seconds):.2f}",
            "÷ the first": f"{median(seconds) / median(timings[10]):.2f}",
        }


def _linked_copies(source: Path, copies: int) -> Path:
    return data.generated(
        f"{source.name}-times-{copies}",
        lambda folder: [
            shutil.copytree(source, folder / f"copy={copy}", copy_function=os.link) for copy in range(copies)
        ],
    )


def audit(rounds: int) -> Rows:
    """Auditing 20,000 files in 400 partitions, with row counts; then 200,000"""
    files = data.small_files(5_000, 20, 100)
    table, timings = _linked_copies(files, 4), defaultdict(list)
    for _ in range(rounds):
        timings[OURS].append(timed([LAYOUTFLOW, "audit", str(table), "--json"]))
        timings["Spark's listing and count"].append(theirs := timed(stock("count", table)))
        assert f'"row_count":{theirs.answer},' in timings[OURS][-1].output
    yield from (timing_row(name, timings) for name in timings)
    timing = timed([LAYOUTFLOW, "audit", str(_linked_copies(files, 40))])
    yield {"files": "200,000", "seconds": f"{timing.seconds:.1f}", "peak MiB": timing.peak_bytes // MIB}
