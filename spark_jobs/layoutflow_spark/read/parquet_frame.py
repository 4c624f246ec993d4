"""Gives Spark SQL a list of Parquet files as a DataFrame."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from layoutflow.errors import SetupError
from layoutflow.model.column_types import to_ddl
from layoutflow.stores.registry import for_spark, storage_for
from layoutflow_spark.private_pyspark import GLOB_OPTION, file_name_encoding


def parquet_frame(
    spark: SparkSession, paths: Sequence[str], columns: Mapping[str, str], base: str | None = None
) -> DataFrame:
    """Reads exactly these files. The folders below `base` become partition columns."""
    if not paths:
        return spark.range(0).select(*(F.lit(None).cast(kind).alias(name) for name, kind in columns.items()))
    require_readable_names(spark, paths)
    reader = spark.read.schema(to_ddl(columns)).option(GLOB_OPTION, "false")
    reader = reader.option("basePath", for_spark(base)) if base else reader.option("recursiveFileLookup", "true")
    return reader.parquet(*map(for_spark, paths))


def require_readable_names(spark: SparkSession, paths: Sequence[str]) -> None:
    if all(path.isascii() for path in paths) or not storage_for(paths[0]).names_follow_locale:
        return
    encoding = file_name_encoding(spark)
    if encoding.upper() != "UTF-8":
        raise SetupError(
            f"This JVM reads file names as {encoding}, and would skip the table's non-ASCII partitions. "
            "Start it with LC_ALL=C.UTF-8.",
            code="bad_locale",
        )
