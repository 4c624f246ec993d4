"""Reads, merges into and maintains Delta tables."""

from collections.abc import Collection, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from layoutflow.errors import ConflictError
from layoutflow.formats.delta.schema_changes import schema_changes
from layoutflow.formats.delta.snapshot import DeltaSnapshot
from layoutflow.formats.delta.staging import DeltaStaging, Stamp
from layoutflow.formats.records import Record
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.staging import Staging
from layoutflow.formats.table_state import TableState
from layoutflow.layout.hive_paths import partition_values, value_text
from layoutflow.layout.parquet.survey import Encoding, read_kinds
from layoutflow.layout.planner import SMALL
from layoutflow.model import locations
from layoutflow.model.column_types import quote_name, to_ddl
from layoutflow.model.layout import Layout
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.replacement import Replacement
from layoutflow.stores.registry import storage_for
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.delta.statements import delta_errors, run_statement, set_clustering, table_name
from layoutflow_spark.formats.delta.writer import write_staged_rows
from layoutflow_spark.formats.interface import DELETED, OUTDATED, SparkFormat, Upsert
from layoutflow_spark.formats.metastore import Entry
from layoutflow_spark.sql_text import column, in_partitions, in_scope, is_one_of

_SPARKS_CODECS = {"none": "none", "snappy": "snappy", "gzip": "gzip", "zstd": "zstd", "lz4": "lz4_raw"}


class DeltaFormat(SparkFormat):
    def read(self, spark: SparkSession, table: TableInput) -> DataFrame:
        frame = self.read_snapshot(spark, table.snapshot)
        if table.folders is None:
            return frame
        return frame.where(in_partitions(list(map(partition_values, table.folders)), dict(frame.dtypes)))

    def read_snapshot(self, spark: SparkSession, snapshot: Snapshot) -> DataFrame:
        assert isinstance(snapshot, DeltaSnapshot)
        reader = spark.read.format("delta").option("versionAsOf", snapshot.version)
        return reader.load(storage_for(snapshot.path).for_spark(snapshot.path))

    def declare(self, entry: Entry, table: TableInput, since: int) -> None:
        entry.declare_by_log("delta")

    def write_rows(
        self, engine: Engine, change: Change, staging: Staging, record: Record, replacement: Replacement
    ) -> TableState:
        assert isinstance(staging, DeltaStaging)
        return write_staged_rows(engine, change, staging, record, replacement)

    def upsert(self, engine: Engine, change: Change, staging: Staging, record: Record, upsert: Upsert) -> TableState:
        target, name = change.target, table_name(change.target.path)
        assert isinstance(staging, DeltaStaging) and isinstance(target, DeltaSnapshot) and target.log
        stored_prefix = f"{name.partition('.')[2]}."

        def stored(column_name: str) -> Column:
            return F.expr(stored_prefix + quote_name(column_name))

        def arriving(column_name: str) -> Column:
            # As the stored type, which someone may have widened.
            return F.col(f"arriving.{quote_name(column_name)}").cast(kinds[column_name])

        # Only literal partition values tell Delta that two merges touch different files.
        kinds = {key: target.log.columns.get(key, kind) for key, kind in upsert.columns.items()}
        condition = F.expr(in_scope(change.table.scope, kinds, stored_prefix))
        for key in upsert.keys:
            condition &= stored(key) == arriving(key)
            if key in change.table.layout.partition_by and key not in change.table.scope:
                values = [value_text(row[0]) for row in upsert.rows.select(column(key)).distinct().collect()]
                condition &= F.expr(is_one_of(key, values, kinds[key], stored_prefix))
        is_newer = F.struct(*map(arriving, upsert.order)) >= F.struct(*map(stored, upsert.order))
        is_deleted = F.col(f"arriving.{DELETED}")
        values_of_row = {quote_name(key): arriving(key) for key in upsert.columns}

        def merge(stamp: Stamp) -> None:
            with engine.sql_settings(_stamped(stamp, change)), delta_errors(target.path):
                engine.spark  # noqa: B018  This puts the settings in force.
                writer = upsert.rows.alias("arriving").mergeInto(name, condition)
                writer = writer.whenMatched(is_newer & is_deleted).delete().whenMatched(is_newer).update(values_of_row)
                writer.whenNotMatched(~is_deleted & ~F.col(f"arriving.{OUTDATED}")).insert(values_of_row).merge()

        if added := schema_changes(target.log, target.written_columns, upsert.columns).added:
            new_columns = to_ddl({key: kinds[key] for key in added})
            run_statement(engine, target.path, f"ALTER TABLE {name} ADD COLUMNS ({new_columns})")
        return staging.commit_through(record, merge)

    def delete_rows(
        self, engine: Engine, change: Change, staging: Staging, record: Record, condition: str
    ) -> TableState:
        assert isinstance(staging, DeltaStaging)
        path = change.target.path

        def delete(stamp: Stamp) -> None:
            # The record has the counts of the version that was read.
            if change.target.has_later_commit():
                raise ConflictError(f"{path}: another writer committed first.", code="conflict")
            with engine.sql_settings(_stamped(stamp, change)):
                run_statement(engine, path, f"DELETE FROM {table_name(path)} WHERE {condition}")

        return staging.commit_through(record, delete)

    def optimize(self, engine: Engine, snapshot: Snapshot, layout: Layout, folders: Collection[str]) -> None:
        assert isinstance(snapshot, DeltaSnapshot) and snapshot.log
        statement, partitions = f"OPTIMIZE {table_name(snapshot.path)}", list(map(partition_values, folders))
        if snapshot.log.partition_by and all(tuple(values) == snapshot.log.partition_by for values in partitions):
            statement += f" WHERE {in_partitions(partitions, snapshot.log.columns)}"
        if layout.zorder_by:
            statement += f" ZORDER BY ({', '.join(map(quote_name, layout.zorder_by))})"
        settings = {
            "spark.databricks.delta.optimize.maxFileSize": str(layout.target_file_size),
            "spark.databricks.delta.optimize.minFileSize": str(int(SMALL * layout.target_file_size)),
            "spark.sql.parquet.compression.codec": layout.compression,
        }
        with engine.sql_settings(settings | _encoding_settings(snapshot, folders)):
            run_statement(engine, snapshot.path, statement)

    def cluster(self, engine: Engine, snapshot: Snapshot, columns: Sequence[str]) -> None:
        set_clustering(engine, snapshot.path, columns)

    def vacuum(self, engine: Engine, snapshot: Snapshot, hours: float) -> None:
        run_statement(engine, snapshot.path, f"VACUUM {table_name(snapshot.path)} RETAIN {hours} HOURS")


def _stamped(stamp: Stamp, change: Change) -> dict[str, str]:
    return {
        "spark.databricks.delta.commitInfo.userMetadata": stamp.tag,
        "spark.databricks.delta.write.txnAppId": stamp.application or "",
        "spark.databricks.delta.write.txnVersion": str(stamp.transaction),
        "spark.sql.parquet.compression.codec": change.table.layout.compression,
    }


def _encoding_settings(snapshot: DeltaSnapshot, folders: Collection[str]) -> dict[str, str]:
    """Has Spark's writer keep the files' bloom filters and, in another job's table, their codec."""
    files = [file for file in snapshot.files if file.folder in folders and not locations.scheme_of(file.path)]
    encoding = Encoding.of({kind: file.path for file, kind in read_kinds(snapshot.path, files)})
    settings = {f"parquet.bloom.filter.enabled#{'.'.join(path)}": "true" for path in encoding.bloom_filters}
    if snapshot.state.description is None and encoding.codec in _SPARKS_CODECS:
        settings["spark.sql.parquet.compression.codec"] = _SPARKS_CODECS[encoding.codec]
    return settings | {"parquet.bloom.filter.adaptive.enabled": "true"}
