"""The aggregate step."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.model.transforms import Aggregate
from layoutflow_spark.sql_text import column, resolve_columns
from layoutflow_spark.write.spec import KEPT_WEIGHT, READ_WEIGHT


def aggregate(frame: DataFrame, settings: Aggregate) -> DataFrame:
    values = [F.expr(expression).alias(name) for name, expression in settings.values.items()]
    read = F.sum(READ_WEIGHT) if READ_WEIGHT in frame.columns else F.count("*")
    groups = frame.groupBy(*map(column, resolve_columns(frame, settings.by, "aggregate.by")))
    return groups.agg(*values, read.alias(READ_WEIGHT), F.count("*").alias(KEPT_WEIGHT))
