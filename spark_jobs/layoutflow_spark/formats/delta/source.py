"""Another job's Delta table as a source."""

from pyspark.sql import DataFrame, SparkSession

from layoutflow.errors import DataError
from layoutflow.model.locations import for_spark
from layoutflow.plan.inputs import DeltaInput
from layoutflow_spark.sql_text import column, resolve_columns
from layoutflow_spark.transforms.chain import columns_of


def delta_frame(spark: SparkSession, read: DeltaInput) -> DataFrame:
    frame = spark.read.format("delta").option("versionAsOf", read.version).load(for_spark(read.path))
    if not read.columns:
        return frame
    stored = resolve_columns(frame, read.columns, f"sources.{read.name}.columns")
    frame = frame.select(*map(column, stored)).toDF(*read.columns)
    for name, kind in columns_of(frame).items():
        if kind != read.columns[name]:
            raise DataError(
                f"Source {read.name}: {name!r} is stored as {kind}, not {read.columns[name]}. Declare that, "
                "and cast it in clean.derive."
            )
    return frame
