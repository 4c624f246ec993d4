"""Finds the Spark half of a table's format. It is loaded on first use, since most small steps need no pyspark."""

from importlib import import_module
from typing import TYPE_CHECKING

from layoutflow.formats.snapshot import Snapshot

if TYPE_CHECKING:
    from layoutflow_spark.formats.interface import SparkFormat


def spark_format(snapshot: Snapshot) -> SparkFormat:
    found: SparkFormat = import_module(f"{__package__}.{snapshot.format_name}").FORMAT
    return found
