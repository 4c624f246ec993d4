"""Delta tables, through the public SQL and DataFrame interface of Delta Lake's Spark connector."""

from layoutflow_spark.formats.delta.format import DeltaFormat

FORMAT = DeltaFormat()
