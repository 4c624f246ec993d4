"""Commits staged rows through Delta's own writer, which keeps and enforces whatever others have set on the table."""

from functools import reduce
from operator import or_

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.delta.schema_changes import SchemaChanges, schema_changes
from layoutflow.formats.delta.snapshot import DeltaSnapshot
from layoutflow.formats.delta.staging import DeltaStaging, Stamp
from layoutflow.formats.records import Record
from layoutflow.formats.staging import staged_path
from layoutflow.formats.table_state import TableState
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.column_types import quote_name
from layoutflow.plan.change import Change
from layoutflow.plan.replacement import Replacement
from layoutflow.stores.registry import storage_for
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.delta.statements import clustering_of, delta_errors, set_clustering, table_name
from layoutflow_spark.read.parquet_frame import parquet_frame
from layoutflow_spark.sql_text import column, in_partitions, is_one_of

# Each staged file becomes one task and so one file, which keeps the planned sizes.
_ONE_TASK_FOR_EACH_FILE = dict.fromkeys(
    ("spark.sql.files.maxPartitionBytes", "spark.sql.files.openCostInBytes"), str(1 << 36)
)


def write_staged_rows(
    engine: Engine, change: Change, staging: DeltaStaging, record: Record, replacement: Replacement
) -> TableState:
    target, layout = change.target, change.table.layout
    assert isinstance(target, DeltaSnapshot) and target.log and record.description
    columns = record.description.columns
    changes = schema_changes(target.log, target.written_columns, columns)
    stored = engine.spark.table(table_name(target.path))
    replaced = _replaced_rows(change, replacement, dict(stored.dtypes))
    is_removal = change.request.action is not None and change.request.action.kind in ("expire", "retract")
    if replaced and not (change.rebuild or (is_removal and not change.inputs)):
        _require_no_foreign_values(target, stored.where(replaced), changes.foreign)
    is_reshaped = change.replaces_all and _is_reshaped(target, changes, list(columns), layout.partition_by)

    def write(stamp: Stamp) -> None:
        settings = _ONE_TASK_FOR_EACH_FILE | {"spark.sql.parquet.compression.codec": layout.compression}
        with engine.sql_settings(settings), delta_errors(target.path):
            rows = _in_stored_types(_staged_rows(engine, staging, record), stored, changes, is_reshaped)
            if order := [*layout.partition_by, *layout.row_order]:
                rows = rows.sortWithinPartitions(*map(column, order))
            writer = rows.write.format("delta").mode("overwrite" if replaced else "append")
            writer = writer.options(userMetadata=stamp.tag, txnAppId=stamp.application, txnVersion=stamp.transaction)
            # A session's dynamic mode would keep the partitions that no longer have rows.
            writer = writer.option("partitionOverwriteMode", "static")
            if is_reshaped:
                writer = writer.option("overwriteSchema", True).partitionBy(*layout.partition_by)
            elif replaced:
                # Also for all rows, since a plain overwrite would clear the table's clustering columns.
                writer = writer.option("replaceWhere", replaced)
            writer = writer.option("mergeSchema", bool(changes.added))
            # What we found of the table's schema and rows must still hold. From here on, Delta sees to that.
            if target.has_later_commit() and (replaced or target.was_redefined_since()):
                raise ConflictError(f"{target.path}: another writer committed first.", code="conflict")
            writer.save(storage_for(target.path).for_spark(target.path))

    clustering = clustering_of(engine, target.path) if is_reshaped and target.is_clustered else []
    state = staging.commit_through(record, write)
    if (kept := [name for name in clustering if name in columns]) and not layout.partition_by:
        set_clustering(engine, target.path, kept)
    return state


def _replaced_rows(change: Change, replacement: Replacement, kinds: dict[str, str]) -> str | None:
    """The condition that the rows to be replaced meet. None if there are none, so that the commit is a pure append."""
    if change.replaces_all:
        return "true"
    if not (replacement.dropped or replacement.trimmed):
        return None
    if change.partitions is None:
        return is_one_of(BATCH_COLUMN, change.batches, kinds[BATCH_COLUMN])
    return in_partitions([dict(zip(change.replaced_by, values, strict=True)) for values in change.partitions], kinds)


def _require_no_foreign_values(target: DeltaSnapshot, replaced: DataFrame, foreign: list[str]) -> None:
    """The new rows would have null where someone has filled in a column of their own."""
    assert target.log
    filled = [name for name in foreign if not target.log.is_computed(name)]
    if not filled:
        return
    present = [column(name).isNotNull() for name in filled]
    for row in replaced.where(reduce(or_, present)).select(*present).take(1):
        name = filled[list(row).index(True)]
        raise TableError(
            f"Someone has added the column {name!r} to {target.path}, and filled it in rows that this run replaces. "
            "Nothing was written. Keep those values in another table and set them to null here, drop the column, "
            "or give them up with --rebuild.",
            code="table_altered",
        )


def _is_reshaped(
    target: DeltaSnapshot, changes: SchemaChanges, names: list[str], partition_by: tuple[str, ...]
) -> bool:
    """Whether a write that replaces every row must also replace the schema."""
    assert target.log
    must = bool(changes.retyped or changes.dropped) or partition_by != target.log.partition_by
    if must and target.log.has_rules:
        raise TableError(
            f"This run changes the columns or partitions of {target.path}, which would drop the constraints, "
            "NOT NULL marks or generated columns that someone has set on it. Nothing was written. "
            "Drop them, run again, and set them anew.",
            code="table_altered",
        )
    before = list(target.written_columns or target.log.columns)
    return must or (names[: len(before)] != before and not target.log.has_rules)


def _staged_rows(engine: Engine, staging: DeltaStaging, record: Record) -> DataFrame:
    """The staged files, in Hive folders so that Spark finds their partition values."""
    assert record.description
    root, columns = f"{staging.path}/rows", record.description.columns
    paths = [f"{root}/{file.path}" for file in record.add]
    moved = staging.storage.each(
        lambda path: staging.storage.move(staged_path(staging.table, staging.name, path), path), paths
    )
    if not all(moved):
        raise ConflictError(f"{staging.table_path}: this write was taken for abandoned.", code="conflict")
    return parquet_frame(engine.spark, paths, columns, root).select(*map(column, columns))


def _in_stored_types(rows: DataFrame, stored: DataFrame, changes: SchemaChanges, is_reshaped: bool) -> DataFrame:
    """With the table's own types and comments. A new schema is made from these, so it also gets others' columns."""
    fields = {field.name.lower(): field for field in stored.schema}
    selected = []
    for name in [*rows.columns, *(changes.foreign if is_reshaped else ())]:
        value = F.lit(None) if name in changes.foreign else F.col(quote_name(name))
        if field := fields.get(name.lower()):
            value = value if name in changes.retyped else value.cast(field.dataType)
            value = value.alias(name, metadata=field.metadata if is_reshaped else {})
        selected.append(value)
    return rows.select(*selected)
