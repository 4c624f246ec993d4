"""Takes whole batches or days out of a table."""

from collections.abc import Mapping, Sequence
from functools import partial

from layoutflow.plan.change import Change
from layoutflow.plan.removal import Removal
from layoutflow.plan.replacement import plan_replacement
from layoutflow.plan.retention import Expiry
from layoutflow.results import Outcome, WriteSummary
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.alter.relayout import forget_parts
from layoutflow_spark.run.publish import altering_record, commit_files, staging_for
from layoutflow_spark.run.table_write import add_rewritten_rows
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import change_spec
from layoutflow_spark.write.layout_write import LayoutWrite


def expire(engine: Engine, plan: Expiry) -> tuple[str, Outcome]:
    return remove(engine, plan.removal(partial(_reached, engine, plan)))


def _reached(engine: Engine, plan: Expiry, reader: Change, folders: Sequence[str]) -> Mapping[str, object]:
    if not reader.table.cleaned_partitions:
        return {folder: reader.partition_of(folder) for folder in folders}
    from layoutflow_spark.transforms.derived_partitions import derived_partitions  # It imports pyspark.

    return derived_partitions(engine.spark, reader, plan.own, folders)


def remove(engine: Engine, plan: Removal) -> tuple[str, Outcome]:
    change, stored = plan.change, plan.change.target.state.description
    assert stored
    replacement = plan_replacement(change, (), stored.columns)
    if change.request.dry_run:
        count = sum(change.previous.batches[key].rows for key in change.batches)
        return plan.summary + (f": {count:,} rows" if change.batches else ""), Outcome()
    with staging_for(change) as staging:
        exchange = exchange_for(engine, change_spec(change, stored.columns, staging.path))
        add_rewritten_rows(engine, change, replacement, exchange)
        staged = LayoutWrite(engine, exchange).write()
        record = altering_record(change, staging, plan.batches)
        record = record.model_copy(update={"keeps_batches": plan.is_expiry, "expires": plan.expires})
        state = commit_files(engine, change, staging, record, staged, replacement)
    forget_parts(change.target.ref)
    write = WriteSummary.between(replacement.removed, [done.file for done in staged])
    return plan.summary, Outcome(version=state.version, write=write)
