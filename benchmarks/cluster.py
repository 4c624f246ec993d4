"""Writes on the standalone cluster, to S3. Two executors of one core each share the machine with the server."""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import boto3
import pyarrow as pa

from benchmarks import data
from benchmarks.harness import OURS, Timing, clear_output, content_of, layout_quality, ours, stock, timed, timing_row
from benchmarks.proxy import counting_proxy
from benchmarks.shapes import SHAPES
from benchmarks.writes import TABLE, Rows, parquet
from layoutflow.sizes import MIB
from layoutflow.spark_releases import installed_release
from layoutflow.stores.registry import for_spark, storage_for, store_of
from layoutflow.submit import jars
from tests.production.environment import temporary_environment
from tests.production.stack import Stack

BUCKET, TARGET = "benchmark", 64 * MIB
EXECUTORS = {"spark.cores.max": "2", "spark.executor.cores": "1", "spark.executor.memory": "2g"}
LAYOUTS = {"sorted": {"sort_by": ["user_id"]}, "5,000 partitions": {"partition_by": ["shard"]}}
# S3A's fastest way to commit: it completes uploads, and copies nothing.
MAGIC_COMMITTER = {
    "spark.hadoop.fs.s3a.committer.name": "magic",
    "spark.sql.sources.commitProtocolClass": "org.apache.spark.internal.io.cloud.PathOutputCommitProtocol",
    "spark.sql.parquet.output.committer.class": "org.apache.spark.internal.io.cloud.BindingParquetOutputCommitter",
}


def cluster(rounds: int) -> Rows:
    """12 million rows on a standalone cluster, written to S3"""
    source = _sharded_logs(12)
    expected = content_of(source)
    with _running_cluster() as stack:
        for name, layout in LAYOUTS.items():
            timings, quality = defaultdict(list), {}
            for number in range(rounds):
                for recipe, write in ((OURS, _ours), ("REBALANCE", _stock)):
                    with _warehouse() as warehouse:
                        timings[recipe].append(write(stack, source, layout, warehouse))
                        if number == 0:
                            _download(warehouse)
                            assert content_of(TABLE) == expected, f"{recipe} changed the rows."
                            quality[recipe] = layout_quality(TABLE, TARGET)
            yield from ({"write": name} | timing_row(recipe, timings) | quality[recipe] for recipe in timings)


def cluster_traffic(rounds: int) -> Rows:
    """What those writes send to S3"""
    source = _sharded_logs(12)
    with _running_cluster() as stack:
        for name, layout in LAYOUTS.items():
            with _warehouse() as warehouse:
                proxy = counting_proxy(stack.ports[8333])
                with proxy as (port, counts), temporary_environment(stack.s3_variables(port)):
                    _ours(stack, source, layout, warehouse)
                sizes = [file.size for file in storage_for(warehouse).walk(f"{warehouse}/t")]
            requests = counts["requests"] - counts["upload_parts"]
            yield {
                "write": name,
                "files": f"{len(sizes):,}",
                "sent ÷ table": f"{counts['bytes_sent'] / sum(sizes):.2f}",
                "requests, without upload parts": f"{requests:,}",
                "for each file": f"{requests / len(sizes):.1f}",
            }


def _sharded_logs(millions: int) -> Path:
    def part(number: int) -> pa.Table:
        rows = SHAPES["zipf"](data.PART_ROWS, number)
        return rows.append_column("shard", pa.array(rows["user_id"].to_numpy() % 5_000))

    return data.parquet_parts(f"sharded-{millions}m", millions, part)


@contextmanager
def _running_cluster() -> Iterator[Stack]:
    with closing(Stack()) as stack, temporary_environment(stack.s3_variables()):
        (stack.folder / "spark-conf" / "spark-defaults.conf").unlink()  # Those settings are for quick tests.
        stack.start("s3", "spark-worker")
        boto3.Session().client("s3").create_bucket(Bucket=BUCKET)
        yield stack


@contextmanager
def _warehouse() -> Iterator[str]:
    yield (uri := f"s3://{BUCKET}/{uuid.uuid4().hex}")
    storage_for(uri).delete_folder(uri)


def _ours(stack: Stack, source: Path, layout: dict[str, list[str]], warehouse: str) -> Timing:
    spark = {"master": stack.here("spark://spark-master:7077"), "conf": EXECUTORS}
    table = {"layout": layout | {"target_file_size": TARGET}}
    return timed(ours(parquet(source), table, warehouse=warehouse, spark=spark))


def _stock(stack: Stack, source: Path, layout: dict[str, list[str]], warehouse: str) -> Timing:
    store, committers = store_of(warehouse), f"org.apache.spark:spark-hadoop-cloud_2.13:{installed_release().version}"
    needed = jars.resolve_jars(store.spark_packages(jars.hadoop_version()))
    needed += [jar for jar in jars.resolve_jars([committers]) if "spark-hadoop-cloud" in jar.name]
    conf = {
        "spark.master": stack.here("spark://spark-master:7077"),
        "spark.driver.memory": "1g",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.jars": ",".join(map(str, needed)),
    }
    recipe = partial(stock, conf=conf | EXECUTORS | MAGIC_COMMITTER | store.spark_conf(warehouse))
    keys, order = (layout.get(key, []) for key in ("partition_by", "sort_by"))
    return timed(recipe("rebalance", parquet(source), for_spark(f"{warehouse}/t"), keys, TARGET, order))


def _download(warehouse: str) -> None:
    clear_output()
    storage = storage_for(warehouse)

    def copy(path: str) -> None:
        (local := TABLE / path.removeprefix(f"{warehouse}/t/")).parent.mkdir(parents=True, exist_ok=True)
        local.write_bytes(storage.read(path))

    storage.each(copy, [file.path for file in storage.walk(f"{warehouse}/t") if file.path.endswith(".parquet")])
