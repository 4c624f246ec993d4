"""Stops a run that would publish nothing in place of something, where that is usually an accident."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from layoutflow.errors import DataError
from layoutflow.model.transforms import Join
from layoutflow.plan.change import Change, Unit
from layoutflow.plan.inputs import FileInput
from layoutflow.plan.slices import NO_DATE
from layoutflow_spark.run.step_inputs import StepInputs

_ADVICE = "If that is right, say allow_empty: true on the table."


def require_rows(inputs: StepInputs, filled: Collection[str | None]) -> None:
    """`filled` has the batches or date partitions that get rows. In other tables it is empty if the run brings none."""
    change = inputs.change
    if change.table.allow_empty or change.request.action:
        return
    if change.table.write_mode == "replace" and not filled and any(file.rows for file in change.stored.files):
        for name in _empty_sources(inputs):
            raise DataError(
                f"Source {name} has no rows, which would empty the table. Nothing was published. "
                f"Have it delivered again. {_ADVICE}",
                code="empty_input",
            )
    if not any(map(_drops_unmatched, change.table.join)) or change.reads_forecast:
        return
    for unit in _empty_units(change, filled):
        if join := _emptying_join(inputs, unit):
            rows = f"No row of {change.label(unit.key)}" if unit else "No row"
            raise DataError(
                f"join: {rows} has a match in {join.table} on {', '.join(join.keys)}, so none would be left. "
                f"Nothing was published. Check the keys and {join.table}, or use how: left. {_ADVICE}",
                code="empty_join",
            )


def _empty_sources(inputs: StepInputs) -> Iterator[str]:
    """An input table is not among them: its own step has allowed it to be empty."""
    for name, read in inputs.change.inputs.items():
        if isinstance(read, FileInput) and inputs.rows_by_input.get(name) == inputs.rejected_by_input.get(name):
            yield name


def _empty_units(change: Change, filled: Collection[str | None]) -> list[Unit | None]:
    """None stands for the whole table. One of its other partitions may well have no match."""
    if change.units:
        return [unit for unit in change.units if (None if unit.key == NO_DATE else unit.key) not in filled]
    partitions = change.partitions
    keeps_rows = partitions is not None and any(
        change.partition_of(file.folder) not in partitions for file in change.stored.files
    )
    return [] if filled or keeps_rows else [None]


def _drops_unmatched(join: Join) -> bool:
    return join.how in ("inner", "semi", "right")


def _emptying_join(inputs: StepInputs, unit: Unit | None) -> Join | None:
    """Computes the unit again, one join more each time, to tell such a join from `where` or an anti join."""
    from layoutflow_spark.transforms.chain import transformed  # It imports pyspark.

    change, joins = inputs.change, inputs.change.table.join

    def is_empty_after(count: int) -> bool:
        table = change.table.model_copy(update={"join": joins[:count], "aggregate": None})
        partial = replace(change, table=table, units=[unit] if unit else [])
        return next(transformed(inputs.engine.spark, partial, lambda _: inputs.frames(unit))).isEmpty()

    count = next((count for count in range(len(joins) + 1) if is_empty_after(count)), 0)
    return joins[count - 1] if count and _drops_unmatched(joins[count - 1]) else None
