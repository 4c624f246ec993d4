"""The sql and python steps."""

from collections.abc import Mapping
from datetime import date
from importlib import import_module

from pyspark.sql import DataFrame, SparkSession

from layoutflow.errors import PipelineError
from layoutflow.plan.change import Change
from layoutflow_spark.private_pyspark import union_aliases

_NAMED = "layoutflow_"


def run_sql(spark: SparkSession, query: str, frames: Mapping[str, DataFrame]) -> DataFrame:
    """Runs a query in which each input is a view under its own name."""
    for name, frame in frames.items():
        frame.createOrReplaceTempView(name)
    try:
        return spark.sql(query)
    finally:
        for name in frames:
            spark.catalog.dropTempView(name)


def run_python(
    change: Change, frames: Mapping[str, DataFrame], parameters: Mapping[str, str | date | None]
) -> DataFrame:
    """Calls the user's `module:function` with the inputs in their declared order."""
    reference = change.table.python or ""
    module, _, name = reference.partition(":")
    try:
        function = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise PipelineError(
            f"python: {reference} cannot be loaded: {error}. Put its module beside the pipeline file.",
            code="bad_python_reference",
        ) from None
    # Named, so that the result's plan shows which input each side of a union reads.
    result = function(*(frame.alias(_NAMED + name) for name, frame in frames.items()), **parameters)
    if not isinstance(result, DataFrame):
        raise PipelineError(
            f"python: {reference} returned {type(result).__name__}. It must return a DataFrame.",
            code="invalid_transform",
        )
    if change.table.write_mode != "replace" and set(frames).difference(change.slicing.spread):
        unions = (
            [{alias.removeprefix(_NAMED).lower() for alias in side} for side in sides]
            for sides in union_aliases(result, _NAMED)
        )
        if problem := change.slicing.union_problem(unions):
            raise PipelineError(f"python: {problem}", code="invalid_transform")
    return result
