"""Whole writes, beside the stock recipes."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import (
    LAYOUTFLOW,
    OURS,
    OUT,
    Race,
    clear_output,
    content_of,
    layout_quality,
    ours,
    pipeline_file,
    python,
    stock,
    timed,
)
from benchmarks.shapes import SHAPES
from layoutflow.sizes import MIB
from layoutflow.spark_releases import installed_release
from layoutflow.warm_up import warm_up

Rows = Iterator[dict[str, Any]]
TARGET = 16 * MIB
KEYS = ["date", "dept"]
TABLE = OUT / "t"


def parquet(path: Path) -> dict[str, Any]:
    return {"path": path, "format": "parquet"}


def csv(path: Path) -> dict[str, Any]:
    return {"path": path, "format": "csv", "columns": data.LOG_COLUMNS}


def _partitioned(source: dict[str, Any], keys: list[str], target: int = TARGET) -> dict[str, list[str]]:
    return {
        OURS: ours(source, {"layout": {"partition_by": keys, "target_file_size": target}}),
        "REBALANCE": stock("rebalance", source, TABLE, keys, target),
        "repartitionByRange": stock("by_range", source, TABLE, keys, target),
    }


def _with_duckdb(source: dict[str, Any], rounds: int) -> Rows:
    rows = f"read_{source['format']}('{source['path']}/*')"
    query = f"COPY (FROM {rows}) TO '{TABLE}' (FORMAT parquet, PARTITION_BY (date, dept))"
    yield from Race(
        _partitioned(source, KEYS) | {"DuckDB": python(f"import duckdb; duckdb.sql({query!r})")}, TARGET
    ).run(rounds)


def partitioned(rounds: int) -> Rows:
    """Partitioned write of 12 million skewed rows from Parquet"""
    return _with_duckdb(parquet(data.logs(12)), rounds)


def gzip_csv(rounds: int) -> Rows:
    """The same from gzip CSV"""
    return _with_duckdb(csv(data.as_csv(data.logs(12))), rounds)


def other_shapes(rounds: int) -> Rows:
    """Partitioned writes of other shapes"""
    shapes = {
        "TPC-H lineitem": (data.lineitem(), ["l_shipmode", "l_returnflag"]),
        "200 columns": (data.wide(), ["key"]),
        "nested": (data.nested(), ["key"]),
        "long strings": (data.strings(), ["key"]),
    }
    for name, (path, keys) in shapes.items():
        yield from ({"shape": name} | row for row in Race(_partitioned(parquet(path), keys), TARGET).run(rounds))


CLEAN = {"clean": {"normalize": {"dept": ["trim", "lower"]}, "derive": {"day": "to_date(ts)"}, "where": "bytes >= 0"}}


def small_csv() -> Path:
    return data.as_csv(data.parquet_parts("small", 1, lambda part: SHAPES["zipf"](20_000, part)), "csv")


def small_step(rounds: int) -> Rows:
    """One small step: 20,000 CSV rows, cleaned"""
    source = csv(small_csv())
    in_python = f"import layoutflow; layoutflow.run_pipeline(layoutflow.load_pipeline({ours(source, CLEAN)[-1]!r}))"
    yield from Race(
        {
            OURS: ours(source, CLEAN),
            "layoutflow from Python": python(in_python),
            "spark-submit": stock("clean", source, TABLE),
        }
    ).run(rounds)


def transforms(rounds: int) -> Rows:
    """Transforms of 12 million Parquet rows, which run in Spark SQL"""
    variants = [(OURS, "bench", {})]
    if comet := installed_release().comet:
        warm_up([comet])
        variants.append(("layoutflow with Comet", "comet", {"comet": True}))
    sources = {"raw": parquet(data.logs(12)), "users": parquet(data.users())}
    steps = {
        "clean": (CLEAN, stock("clean", sources["raw"], TABLE, False)),
        "aggregate": (
            {"aggregate": {"by": ["user_id"], "values": {"hits": "count(*)", "bytes": "sum(bytes)"}}},
            stock("user_totals", sources["raw"], TABLE),
        ),
        "join": ({"join": {"table": "users", "keys": "user_id"}}, stock("with_users", *sources.values(), TABLE)),
    }
    for step, (table, by_hand) in steps.items():
        contenders = {
            name: [LAYOUTFLOW, "run", str(pipeline_file(sources, {"t": {"input": "raw", **table}}, file, spark=spark))]
            for name, file, spark in variants
        }
        yield from ({"step": step} | row for row in Race(contenders | {"spark-submit": by_hand}).run(rounds))


def bucketed(rounds: int) -> Rows:
    """Bucketed, sorted write of 12 million rows"""
    source = parquet(data.logs(12))
    layout = {"bucket_by": "user_id", "buckets": 16, "sort_by": "user_id"}
    yield from Race(
        {
            OURS: ours(source, {"layout": layout}),
            "repartition + bucketBy + sortBy": stock("bucketed", source, TABLE, "user_id", 16),
        }
    ).run(rounds)


def compaction(rounds: int) -> Rows:
    """Compacting 5,000 files of 500 rows in 10 partitions"""
    import pyarrow as pa
    from deltalake import convert_to_deltalake
    from deltalake.schema import Schema

    def prepare(name: str) -> None:
        shutil.copytree(data.small_files(5_000, 500, 10), TABLE)
        if "elta" in name:
            convert_to_deltalake(
                TABLE, partition_by=Schema.from_arrow(pa.schema({"part": pa.int32()})), partition_strategy="hive"
            )

    contenders = {
        OURS: [LAYOUTFLOW, "compact", str(TABLE)],
        "Spark rewrite": stock("rewrite", TABLE, ["part"], 256 * MIB),
        "Delta OPTIMIZE": stock("optimize", TABLE, delta=True),
        "deltalake": python(f"import deltalake; deltalake.DeltaTable({str(TABLE)!r}).optimize.compact()"),
    }
    yield from Race(contenders, 256 * MIB, prepare).run(rounds)


def scale(rounds: int) -> Rows:
    """Ten times the rows, with a 2 GiB heap and the default 256 MiB target"""
    seconds = {}
    for millions in (12, 120):
        clear_output()
        source = data.logs(millions)
        timing = timed(
            ours(parquet(source), {"layout": {"partition_by": ["dept"]}}, spark={"conf": {"spark.driver.memory": "2g"}})
        )
        assert content_of(TABLE) == content_of(source)
        seconds[millions] = timing.seconds
        row = {
            "million rows": millions,
            "seconds": f"{timing.seconds:.1f}",
            "÷ the first": f"{timing.seconds / seconds[12]:.1f}",
        }
        yield row | {"peak MiB": f"{timing.peak_bytes // MIB:,}"} | layout_quality(TABLE, 256 * MIB)
