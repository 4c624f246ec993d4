"""Reads source files with pyarrow, in tasks that need no JVM, and accounts for every row."""

from layoutflow_spark.read.sources.plan import ReadPlan, plan_read
from layoutflow_spark.read.sources.tally import Tally
from layoutflow_spark.read.sources.tasks import REJECT_SCHEMA, ReadTask

__all__ = ["REJECT_SCHEMA", "ReadPlan", "ReadTask", "Tally", "plan_read"]
