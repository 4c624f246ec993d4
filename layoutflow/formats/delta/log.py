"""Reads a Delta table's log without a JVM."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from layoutflow.errors import TableError
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.layout.hive_paths import NULL_VALUE, value_text
from layoutflow.model.locations import scheme_of
from layoutflow.stores.registry import storage_for

OWNER_PROPERTY = "layoutflow.table"
# Features under which a file's rows and columns are not simply what its Parquet holds.
_REWRITE_NEEDS_DELTA = ("delta.enableRowTracking", "delta.enableIcebergCompat", "delta.enableTypeWidening")


@dataclass(frozen=True, slots=True)
class DeltaFile:
    path: str
    bytes: int
    rows: int | None
    deleted_rows: int
    partition: Mapping[str, str | None]
    batch_range: tuple[str, str]

    @property
    def partition_name(self) -> str:
        """From the log, since folder names are random under column mapping."""
        return "/".join(f"{key}={NULL_VALUE if value is None else value}" for key, value in self.partition.items())


def is_delta(path: str) -> bool:
    return storage_for(path).is_folder(f"{path}/_delta_log")


class DeltaSnapshot:
    def __init__(self, path: str) -> None:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        self.path = path
        try:
            self._table = DeltaTable(path, storage_options=_storage_options(path))
        except DeltaError as error:
            raise TableError(f"{path}: the Delta log cannot be read: {error}") from None
        self.version = self._table.version()
        metadata = self._table.metadata()
        self.fingerprint = f"{metadata.id}:{self.version}"
        self.partition_by = tuple(metadata.partition_columns)
        self.properties: Mapping[str, str] = metadata.configuration
        self.files = [
            _delta_file(action) for action in pa.table(self._table.get_add_actions(flatten=False)).to_pylist()
        ]

    @classmethod
    def at(cls, path: str) -> "DeltaSnapshot | None":
        from deltalake import DeltaTable

        # A first commit that is under way, or was killed, leaves a log folder without a commit.
        return cls(path) if is_delta(path) and DeltaTable.is_deltatable(path, _storage_options(path)) else None

    def transaction(self, application: str) -> int | None:
        return self._table.transaction_version(application)

    @property
    def column_names(self) -> list[str]:
        return [field["name"] for field in json.loads(self._table.schema().to_json())["fields"]]

    @property
    def is_clustered(self) -> bool:
        return "clustering" in (self._table.protocol().writer_features or ())

    @property
    def has_plain_files(self) -> bool:
        """Whether a file can be rewritten from its Parquet content alone."""
        return not (
            self.properties.get("delta.columnMapping.mode", "none") != "none"
            or any(file.deleted_rows or scheme_of(file.path) for file in self.files)
            or any(key.startswith(_REWRITE_NEEDS_DELTA) and value == "true" for key, value in self.properties.items())
        )


def _delta_file(action: Mapping[str, Any]) -> DeltaFile:
    first, last = ((action.get(bound) or {}).get(BATCH_COLUMN) for bound in ("min", "max"))
    return DeltaFile(
        path=unquote(action["path"]),
        bytes=action["size_bytes"],
        rows=action["num_records"],
        deleted_rows=(action.get("deletion_vector") or {}).get("cardinality") or 0,
        partition={column: value_text(value) for column, value in (action.get("partition") or {}).items()},
        batch_range=(str(first or "0"), str(last or "z")),
    )


def _storage_options(path: str) -> dict[str, str]:
    if scheme_of(path) != "s3":
        return {}
    from layoutflow.stores.s3_settings import s3_endpoint, s3_region

    endpoint = s3_endpoint()
    options = (
        {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": str(endpoint.startswith("http:")).lower()} if endpoint else {}
    )
    return options | {"AWS_REGION": s3_region()}
