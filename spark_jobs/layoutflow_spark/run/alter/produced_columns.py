"""Finds the columns that a step writes, without reading a row."""

from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import Input, SnapshotInput
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.step_inputs import StepInputs


def produced_columns(engine: Engine, change: Change) -> dict[str, str] | None:
    """None if an input does not tell its columns."""
    inputs = StepInputs(engine, change, staging="")
    given = {name: _columns_of(inputs, read) for name, read in change.inputs.items()}
    if not (given and all(given.values())):
        return None
    if change.table.has_transform:
        from layoutflow_spark.read.parquet_frame import parquet_frame  # These import pyspark.
        from layoutflow_spark.transforms.chain import columns_of, transformed

        frames = {name: parquet_frame(engine.spark, [], columns) for name, columns in given.items()}
        columns = columns_of(next(transformed(engine.spark, change, lambda _: frames)))
    else:
        columns = {name: kind for name, kind in given[change.main.name].items() if name != BATCH_COLUMN}
    return columns | ({BATCH_COLUMN: change.period.column_type} if change.stamps_batches else {})


def _columns_of(inputs: StepInputs, read: Input) -> dict[str, str]:
    if not isinstance(read, SnapshotInput):
        return inputs.columns(read)
    from layoutflow_spark.formats.tables import snapshot_frame
    from layoutflow_spark.transforms.chain import columns_of

    return columns_of(snapshot_frame(inputs.engine.spark, read))
