"""The releases of Spark that layoutflow runs on, and what goes with each."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple


class SparkRelease(NamedTuple):
    version: str
    java: tuple[int, ...]
    """The versions that it runs on, newest first."""
    delta: str
    comet: str | None = None


NEWEST = SparkRelease("4.3.0", (25, 21, 17), "io.delta:delta-spark_4.3_2.13:4.5.0")
# Comet has no build for a later Spark.
WITH_COMET = SparkRelease(
    "4.1.3", (21, 17), "io.delta:delta-spark_4.1_2.13:4.4.1", "org.apache.datafusion:comet-spark-spark4.1_2.13:1.3.0"
)


@cache
def installed_release() -> SparkRelease:
    try:
        return WITH_COMET if version("pyspark").startswith("4.1.") else NEWEST
    except PackageNotFoundError:
        return NEWEST
