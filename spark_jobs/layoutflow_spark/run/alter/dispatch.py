"""Carries out each kind of alteration. Those that need Spark SQL are imported only when they are due."""

from layoutflow.plan.adoption import Adoption
from layoutflow.plan.relayout import Conversion, Relayout
from layoutflow.plan.removal import Removal
from layoutflow.plan.retention import Expiry
from layoutflow.plan.step import Alteration
from layoutflow.results import Outcome
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.alter.relayout import change_format, relayout
from layoutflow_spark.run.alter.removal import expire, remove


def alter(engine: Engine, plan: Alteration) -> tuple[str, Outcome] | None:
    """Says what was done; None if there turned out to be nothing to do."""
    if isinstance(plan, Conversion):
        return change_format(engine, plan.change)
    if isinstance(plan, Relayout):
        return relayout(engine, plan)
    if isinstance(plan, Removal):
        return remove(engine, plan)
    if isinstance(plan, Expiry):
        return expire(engine, plan)
    if isinstance(plan, Adoption):
        from layoutflow_spark.run.alter.adoption import adopt

        return adopt(engine, plan)
    from layoutflow_spark.run.alter.delete import delete

    return delete(engine, plan)
