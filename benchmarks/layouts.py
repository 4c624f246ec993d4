"""How well files land, and what a layout gains its readers."""

from functools import partial
from statistics import median

import pyarrow as pa
from deltalake import DeltaTable

from benchmarks import data
from benchmarks.harness import (
    LAYOUTFLOW,
    OURS,
    OUT,
    clear_output,
    content_of,
    layout_quality,
    pipeline_file,
    stock,
    timed,
)
from benchmarks.shapes import SHAPES
from benchmarks.writes import KEYS, Rows, csv, parquet
from layoutflow.sizes import MIB

RECIPES = {
    "by_range": "repartitionByRange",
    "rebalance": "REBALANCE",
    "tuned_rebalance": "REBALANCE, tuned",
}


def _run(sources: dict[str, object], tables: dict[str, object]) -> None:
    clear_output()
    timed([LAYOUTFLOW, "run", str(pipeline_file(sources, tables))])


def file_sizes(rounds: int) -> Rows:
    """File sizes on a first run: 2 million rows, 17 partitions, a 1 MiB target (128 KiB if compressible)"""
    # Many input files, each its own task: REBALANCE can split a partition only between its map tasks.
    inputs = {
        shape: data.parquet_parts(f"{shape}-in-40", 40, partial(make, 50_000, days=1)) for shape, make in SHAPES.items()
    }
    sources = {shape: parquet(path) for shape, path in inputs.items()} | {"gzip_text": csv(data.as_csv(inputs["zipf"]))}
    targets = {shape: MIB // 8 if shape == "compressible" else MIB for shape in sources}
    _run(
        sources,
        {
            f"{shape}_ours": {"input": shape, "layout": {"partition_by": KEYS, "target_file_size": targets[shape]}}
            for shape in sources
        },
    )
    timed(
        stock(
            "several",
            [
                [recipe, source, OUT / f"{shape}_{recipe}", KEYS, targets[shape]]
                for shape, source in sources.items()
                for recipe in RECIPES
            ],
        )
    )
    for shape in sources:
        tables = {label: OUT / f"{shape}_{recipe}" for recipe, label in ({"ours": OURS} | RECIPES).items()}
        assert len(set(map(content_of, tables.values()))) == 1
        cells = {label: layout_quality(table, targets[shape]) for label, table in tables.items()}
        yield {"shape: partitions off / within 20%": shape} | {
            label: f"{cell['partitions off']} / {cell['within 20%']}" for label, cell in cells.items()
        }


def bucketed_join(rounds: int) -> Rows:
    """Joining 12 million to 3 million rows through read_table, in a new process"""
    layouts = {"bucketed": {"bucket_by": "user_id", "buckets": 8}, "plain": {"target_file_size": "64MiB"}}
    sources = {"logs": parquet(data.logs(12)), "users": parquet(data.users())}
    _run(
        sources,
        {f"{kind}_{name}": {"input": name, "layout": layout} for kind, layout in layouts.items() for name in sources},
    )
    seconds = {kind: median(times) for kind, times in timed(stock("joins", OUT, max(rounds, 3))).answer.items()}
    yield {f"{kind}, seconds": f"{value:.2f}" for kind, value in seconds.items()} | {
        "ratio": f"{seconds['plain'] / seconds['bucketed']:.1f}"
    }


def delta_layouts(rounds: int) -> Rows:
    """Delta, 2 million rows, a 2 MiB target: files that a filter on user_id and bytes must read, and file sizes"""
    source, target = parquet(data.logs(2, days=1)), 2 * MIB
    layouts = {
        "unordered": {},
        "zorder_by": {"zorder_by": ["user_id", "bytes"]},
        "cluster_by": {"cluster_by": ["user_id", "bytes"]},
    }
    tables = {
        name: {"input": "raw", "format": "delta", "layout": layout | {"target_file_size": target}}
        for name, layout in (layouts | {"planned": {"partition_by": KEYS}}).items()
    }
    _run({"raw": source}, tables)
    timed(stock("optimized_write", source, OUT / "theirs", KEYS, target, delta=True))
    assert len({content_of(OUT / name) for name in (*tables, "theirs")}) == 1
    for name in layouts:
        files = pa.table(DeltaTable(OUT / name).get_add_actions(flatten=True)).to_pylist()
        read = [file for file in files if file["min.user_id"] < 300_000 and file["min.bytes"] < 9_000]
        yield {"layout": name, "files": len(files), "files read": len(read)}
    for label, name in ((OURS, "planned"), ("optimized write", "theirs")):
        yield {"writer": label} | layout_quality(OUT / name, target)
