"""The sql and python steps."""

from collections.abc import Mapping
from datetime import date
from importlib import import_module

from pyspark.sql import DataFrame, SparkSession

from layoutflow.errors import PipelineError


def run_sql(spark: SparkSession, query: str, frames: Mapping[str, DataFrame], day: date) -> DataFrame:
    """Runs a query in which each input is a view under its own name, and :date is the run's day."""
    for name, frame in frames.items():
        frame.createOrReplaceTempView(name)
    try:
        return spark.sql(query, args={"date": day})
    finally:
        for name in frames:
            spark.catalog.dropTempView(name)


def run_python(reference: str, frames: Mapping[str, DataFrame]) -> DataFrame:
    """Calls the user's `module:function` with the inputs in their declared order."""
    module, _, name = reference.partition(":")
    try:
        function = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise PipelineError(
            f"python: {reference} cannot be loaded: {error}. Put its module beside the pipeline file.",
            code="bad_python_reference",
        ) from None
    result = function(*frames.values())
    if not isinstance(result, DataFrame):
        raise PipelineError(
            f"python: {reference} returned {type(result).__name__}. It must return a DataFrame.",
            code="invalid_transform",
        )
    return result
