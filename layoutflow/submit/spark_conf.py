"""The Spark settings of a job."""

from pathlib import Path
from typing import NamedTuple

import psutil

from layoutflow.formats.registry import FORMATS, format_of
from layoutflow.formats.snapshot import TableFormat
from layoutflow.sizes import MIB
from layoutflow.stores.registry import default_credentials, store_of
from layoutflow.submit import jars
from layoutflow.submit.job import Job

DEFAULTS = {
    "spark.log.level": "WARN",
    "spark.ui.showConsoleProgress": "false",
    # ICU has no fast path for ASCII, and makes lower and upper several times slower.
    "spark.sql.icu.caseMappings.enabled": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.variable.substitute": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.executorEnv.LC_ALL": "C.UTF-8",
}
COMET = {
    "spark.plugins": "org.apache.spark.CometPlugin",
    "spark.shuffle.manager": "org.apache.spark.sql.comet.execution.shuffle.CometShuffleManager",
    "spark.memory.offHeap.enabled": "true",
    "spark.memory.offHeap.size": "4g",
}


def local_conf() -> dict[str, str]:
    return {
        # The rest is for the Python workers, which do the writing.
        "spark.driver.memory": f"{max(1024, _memory_bytes() * 2 // 5 // MIB)}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.python.daemon.module": "layoutflow_spark.run.worker_daemon",
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000000",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "8",
    }


def remote_driver_conf() -> dict[str, str]:
    """Returns the environment of a driver in the cluster. It gets no keys, since settings show in the cluster's UI."""
    variables = {"LC_ALL": "C.UTF-8", "TZ": "UTC"}
    for credentials in default_credentials():
        variables |= {name: value for name, value in credentials.public_variables().items() if value}
    managers = ("yarn.appMasterEnv", "kubernetes.driverEnv")
    return {f"spark.{manager}.{name}": value for manager in managers for name, value in variables.items()}


class Connectors(NamedTuple):
    """What Spark needs for a job's formats and stores."""

    packages: list[str]
    conf: dict[str, str]
    conditional_puts: list[TableFormat]
    """The formats whose class for conditional PUTs the settings name."""


def connectors(job: Job) -> Connectors:
    pipeline = job.pipeline
    packages: list[str] = []
    conf: dict[str, str] = {}
    names = {
        name for step in job.steps for name in (step, *(pipeline.tables[step].reads if step in pipeline.tables else ()))
    }
    declared: set[str] = {part.format for name, part in pipeline.sources.items() if name in names}
    declared |= {part.format for name, part in pipeline.tables.items() if name in names}
    tables = [name for name in names if name not in pipeline.sources or pipeline.sources[name].format == "table"]
    declared |= {format_of(pipeline.table_ref(name)).name for name in tables}
    formats = [table_format for name, table_format in FORMATS.items() if name in declared]
    for table_format in formats:
        packages += table_format.packages
        conf |= table_format.spark_conf
    if job.spark.comet:
        packages.append(jars.comet_package())
        conf |= COMET
    schemes = set()
    for path in sorted(map(pipeline.path_of, names)):
        store = store_of(path)
        packages += [name for name in store.spark_packages(jars.hadoop_version()) if name not in packages]
        conf |= store.spark_conf(path)
        schemes |= {store.conditional_put_scheme} - {None}
    conditional_puts = []
    for table_format in formats:
        if schemes and (java_class := table_format.conditional_put):
            conf |= {java_class.setting.format(scheme=scheme): java_class.name for scheme in schemes}
            conditional_puts.append(table_format)
    return Connectors(packages, conf, conditional_puts)


def _memory_bytes() -> int:
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return min(int(psutil.virtual_memory().total), int(text) if text.isdigit() else 1 << 62)
