"""Works out which of a table's partitions each of its input's becomes, where `clean` makes them."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from layoutflow.errors import PipelineError
from layoutflow.layout.hive_paths import partition_values, value_text
from layoutflow.model.expressions import bound
from layoutflow.model.transforms import Clean
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.partitions import Partition, with_partitions
from layoutflow_spark.sql_text import column
from layoutflow_spark.transforms.clean import clean

_FOLDER = "_layoutflow_folder"


def with_derived_partitions(spark: SparkSession, change: Change) -> Change:
    main = change.main
    assert isinstance(main, TableInput) and change.changed_folders
    folders = {*change.changed_folders[main.name], *(file.folder for file in main.snapshot.files)}
    reached = derived_partitions(spark, change, main, sorted(folders | main.state.expired_folders))
    return with_partitions(change, reached.__getitem__)


def derived_partitions(
    spark: SparkSession, change: Change, main: TableInput, folders: Sequence[str]
) -> dict[str, Partition]:
    """Puts the input's partition values, one row for each partition, through the table's own expressions."""
    settings, wanted = change.table.clean, change.table.layout.partition_by
    assert settings
    names, kinds = main.description.layout.partition_by, main.description.columns
    texts = [folders, *([partition_values(folder).get(name) for folder in folders] for name in names)]
    frame = spark.createDataFrame(pa.table([pa.array(values, pa.string()) for values in texts], [_FOLDER, *names]))
    frame = frame.select(_FOLDER, *(column(name).cast(kinds[name]).alias(name) for name in names))
    known = {name.lower() for name in names}
    rename = {old: new for old, new in settings.rename.items() if old.lower() in known}
    known |= {name.lower() for name in rename.values()}
    normalize = {name: steps for name, steps in settings.normalize.items() if name.lower() in known}
    frame = clean(frame, Clean(rename=rename, normalize=normalize))
    for name, expression in settings.derive.items():
        try:
            frame = frame.withColumn(name, F.expr(bound(expression, change.bindings(None))))
        except AnalysisException:
            frame = frame.drop(name)  # It needs more than the partition's values.
    if lacking := [name for name in wanted if name not in frame.columns]:
        raise PipelineError(
            f"clean: {lacking[0]!r} must follow from the partition columns of {main.name} alone. Or use mode: replace.",
            code="invalid_transform",
        )
    rows = frame.select(_FOLDER, *map(column, wanted)).collect()
    return {folder: tuple(map(value_text, values)) for folder, *values in rows}
