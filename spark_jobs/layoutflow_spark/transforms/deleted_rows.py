"""Keeps the rows that `layoutflow delete` has taken out from coming back with a rerun or a rebuild."""

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import TableError
from layoutflow.plan.change import Change
from layoutflow.plan.deletions import condition_of


def was_deleted(change: Change, frame: DataFrame) -> Column:
    """Whether a row of the transform's result is one of them."""
    conditions = []
    for deletion in change.deletions:
        try:
            frame.where(condition := F.expr(condition_of(change, deletion)))
        except AnalysisException:
            if change.request.forces_input:
                continue
            raise TableError(
                f"Rows were deleted from {change.target.path} where {deletion.where:.200}, and the step's columns no "
                "longer tell which they are. Keep those columns, or let the rows back in with --force.",
                code="definition_changed",
            ) from None
        conditions.append(condition)
    # An array, since a chain of thousands of ORs is too deep for Spark.
    return F.array_contains(F.array(*conditions), True) if conditions else F.lit(False)
