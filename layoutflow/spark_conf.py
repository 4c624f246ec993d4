"""The Spark settings of a job."""

from collections.abc import Mapping
from pathlib import Path

import psutil

from layoutflow import jars
from layoutflow.delta_log import is_delta
from layoutflow.job import Job
from layoutflow.sizes import MIB
from layoutflow.storage_paths import scheme_of

DEFAULTS = {
    "spark.log.level": "WARN",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.maxBytesPerBatch": "16m",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.variable.substitute": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.executorEnv.LC_ALL": "C.UTF-8",
}
DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "2",
}


def local_conf() -> dict[str, str]:
    return {
        # The rest is for the Python workers, which do the writing.
        "spark.driver.memory": f"{max(1024, _memory_bytes() * 2 // 5 // MIB)}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.python.daemon.module": "layoutflow_spark.worker_daemon",
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000000",
    }


def s3_conf() -> dict[str, str]:
    """Keys are not here: Spark takes them from the AWS_ variables."""
    from layoutflow.s3 import s3_endpoint, s3_region

    conf = {"spark.hadoop.fs.s3a.endpoint.region": s3_region()}
    if endpoint := s3_endpoint():
        conf |= {"spark.hadoop.fs.s3a.endpoint": endpoint, "spark.hadoop.fs.s3a.path.style.access": "true"}
    return conf


def connectors(job: Job) -> tuple[list[str], dict[str, str]]:
    """The packages that the job's formats and stores need, and their settings."""
    pipeline, packages, conf = job.pipeline, [], {}
    names = {
        name for step in job.steps for name in (step, *(pipeline.tables[step].reads if step in pipeline.tables else ()))
    }
    declared = {part.format for name, part in (*pipeline.sources.items(), *pipeline.tables.items()) if name in names}
    tables = [name for name in names if name not in pipeline.sources or pipeline.sources[name].format == "table"]
    if "delta" in declared or any(is_delta(pipeline.path_of(name)) for name in tables):
        packages.append(jars.DELTA)
        conf |= DELTA
    if any(scheme_of(pipeline.path_of(name)) == "s3" for name in names):
        packages.append(jars.hadoop_aws())
        conf |= s3_conf()
    return packages, conf


def property_lines(conf: Mapping[str, str]) -> list[str]:
    def escaped(text: str) -> str:
        return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")

    return [f"{escaped(key)}={escaped(value)}\n" for key, value in conf.items()]


def _memory_bytes() -> int:
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return min(int(psutil.virtual_memory().total), int(text) if text.isdigit() else 1 << 62)
