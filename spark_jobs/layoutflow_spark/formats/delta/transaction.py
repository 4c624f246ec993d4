"""One Delta transaction that adds and removes files which are written already.

The connector's DataFrame writer sizes files by shuffle bytes, so planned files go in through its transaction API.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast
from urllib.parse import quote, unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from layoutflow.errors import ConflictError
from layoutflow.formats.delta.log import OWNER_PROPERTY
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.column_types import quote_name, to_ddl
from layoutflow.model.locations import for_spark
from layoutflow_spark.write.parquet_files import StagedFile

_CONFLICTS = ("DELTA_CONCURRENT_", "DELTA_METADATA_CHANGED", "DELTA_PROTOCOL_CHANGED")


@contextmanager
def delta_conflicts(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if any(name in str(error) for name in _CONFLICTS):
            raise ConflictError(f"{path}: Delta found a conflicting commit.") from error
        raise


def table_name(path: str) -> str:
    return f"delta.{quote_name(for_spark(path))}"


class Transaction:
    def __init__(self, spark: SparkSession, path: str) -> None:
        self._spark, self._path = spark, path
        self._jvm = cast(Any, spark._jvm)
        self._delta = self._jvm.org.apache.spark.sql.delta
        self._transaction = self._delta.DeltaLog.forTable(spark._jsparkSession, for_spark(path)).startTransaction()
        self._actions: list[dict[str, Any]] = []
        self._folder_values: dict[str, Mapping[str, str | None]] = {}
        self.version: int = self._transaction.readVersion()

    def require(self, is_as_planned: bool) -> None:
        if not is_as_planned:
            raise ConflictError(f"{self._path}: another writer committed first.")

    def own_everything(self, planned_version: int) -> None:
        self.require(self.version == planned_version)
        self._transaction.readWholeTable()

    def mark(self, application: str, previous: int | None, mark: int) -> None:
        """Delta lets only one of two concurrent transactions set an application's mark."""
        self.require(self._transaction.txnVersion(application) == (-1 if previous is None else previous))
        self._actions.append({"txn": {"appId": application, "version": mark}})

    def describe(self, columns: Mapping[str, str], partition_by: Sequence[str]) -> None:
        metadata = json.loads(self._transaction.metadata().json())["metaData"]
        wanted = StructType.fromDDL(to_ddl(columns))
        is_new = self.version < 0
        if is_new or (StructType.fromJson(json.loads(metadata["schemaString"])), metadata["partitionColumns"]) != (
            wanted,
            list(partition_by),
        ):
            properties = metadata.get("configuration", {}) | {OWNER_PROPERTY: "true"}
            metadata |= {
                "schemaString": wanted.json(),
                "partitionColumns": list(partition_by),
                "configuration": properties,
            }
            self._transaction.updateMetadata(self._action({"metaData": metadata}), False)

    def remove(self, paths: Sequence[str], changes_data: bool) -> None:
        if not paths:
            return
        everything = DataFrame(self._transaction.snapshot().allFiles().toDF(), self._spark)
        live = {
            unquote(row.path): row
            for row in everything.select("path", "partitionValues", "size", "deletionVector").collect()
        }
        for path in paths:
            self.require(path in live and live[path].deletionVector is None)
            row = live[path]
            self._folder_values[path.rpartition("/")[0]] = row.partitionValues
            details = {"partitionValues": row.partitionValues, "size": row.size, "extendedFileMetadata": True}
            self._actions.append(
                {"remove": {"path": row.path, "deletionTimestamp": _now(), "dataChange": changes_data, **details}}
            )

    def add(self, staged: Sequence[StagedFile], changes_data: bool) -> None:
        for done in staged:
            file = done.file
            values = partition_values(file.folder) if changes_data else self._folder_values[file.folder]
            details = {
                "size": file.bytes,
                "modificationTime": _now(),
                "dataChange": changes_data,
                "stats": done.delta_statistics,
            }
            self._actions.append({"add": {"path": quote(file.path, safe="/="), "partitionValues": values, **details}})

    def commit(self, changes_data: bool) -> None:
        sequence, nothing = self._jvm.PythonUtils.toSeq, self._jvm.scala.Option.empty()
        if changes_data:
            operation = getattr(self._delta, "DeltaOperations$Write")(
                self._jvm.org.apache.spark.sql.SaveMode.Overwrite, *[nothing] * 8
            )
        else:
            operation = getattr(self._delta, "DeltaOperations$Optimize")(
                sequence([]), sequence([]), False, nothing, False
            )
        with delta_conflicts(self._path):
            self._transaction.commit(sequence([self._action(action) for action in self._actions]), operation)

    def _action(self, action: Mapping[str, Any]) -> Any:
        return self._delta.actions.Action.fromJson(json.dumps(action))


def _now() -> int:
    return int(time.time() * 1000)
