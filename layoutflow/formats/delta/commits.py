"""Single commits of a Delta log. deltalake does not show their actions, so they are read as the protocol has them."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from layoutflow.formats.delta.fields import maps_columns
from layoutflow.formats.delta.log import DeltaLog, commit_path, file_path
from layoutflow.layout.hive_paths import value_text
from layoutflow.stores.registry import storage_for

TAG_PREFIX = "layoutflow:"


class FileKey(NamedTuple):
    """What makes a file the same file to Delta."""

    path: str
    deleted_rows: int = 0


@dataclass(frozen=True)
class Commit:
    version: int
    info: dict[str, Any]
    added: list[dict[str, Any]]
    removed: list[dict[str, Any]]
    applications: set[str]
    """Those whose transaction number it sets."""
    changes_definition: bool
    """Whether it sets the schema, the properties or the protocol."""
    sets_mapped_schema: bool
    """Whether it sets a schema under column mapping."""

    @property
    def tag(self) -> str | None:
        """The name of the staging folder from which we made it; None for another writer's commit."""
        text = self.info.get("userMetadata") or ""
        return text.removeprefix(TAG_PREFIX) if text.startswith(TAG_PREFIX) else None

    @property
    def is_restore(self) -> bool:
        return self.info.get("operation") == "RESTORE"

    @property
    def data_changes(self) -> list[dict[str, Any]]:
        """The file actions that change rows, as those of a compaction do not."""
        return [action for action in (*self.added, *self.removed) if action.get("dataChange", True)]

    def changed_partitions(self, log: DeltaLog) -> set[str]:
        """As Hive folder names. '' stands for the whole table."""
        found = {tuple((action.get("partitionValues") or {}).items()) for action in self.data_changes}
        return {_partition_name(log, dict(values)) for values in found}


def file_key(action: dict[str, Any]) -> FileKey:
    return FileKey(file_path(action["path"]), (action.get("deletionVector") or {}).get("cardinality", 0))


def read_commit(table_path: str, version: int) -> Commit | None:
    """None if there is none yet, or Delta has cleaned it away."""
    content = storage_for(table_path).read(commit_path(table_path, version)) if version >= 0 else None
    if content is None:
        return None
    actions = [json.loads(line) for line in content.splitlines() if line.strip()]

    def of_kind(kind: str) -> list[dict[str, Any]]:
        return [action[kind] for action in actions if action.get(kind)]

    return Commit(
        version,
        info=next(iter(of_kind("commitInfo")), {}),
        added=of_kind("add"),
        removed=of_kind("remove"),
        applications={transaction["appId"] for transaction in of_kind("txn")},
        changes_definition=bool(of_kind("metaData") or of_kind("protocol")),
        sets_mapped_schema=any(maps_columns(action.get("configuration") or {}) for action in of_kind("metaData")),
    )


def commits_since(log: DeltaLog, version: int) -> list[Commit]:
    """Those after `version`, oldest first, as far back as the log still has them."""
    commits = []
    for number in range(log.version, version, -1):
        if (commit := read_commit(log.path, number)) is None:
            break
        commits.append(commit)
    return commits[::-1]


def last_version_without(table_path: str, version: int, differing: Collection[FileKey]) -> int | None:
    """The latest version whose files differ from those of `version` by just these. None if the log no longer shows."""
    left = set(differing)
    while left:
        if (commit := read_commit(table_path, version)) is None:
            return None
        left ^= {file_key(action) for action in (*commit.added, *commit.removed)}
        version -= 1
    return version


def _partition_name(log: DeltaLog, stored: dict[str, str | None]) -> str:
    if stored.keys() != set(map(log.physical_name, log.partition_by)):
        return ""

    def text(name: str) -> str | None:
        """Goes through the column's type, since writers spell one value in several ways."""
        value, kind = stored[log.physical_name(name)], log.schema.field(name).type
        return value if kind == pa.string() else value_text(pa.scalar(value or None, pa.string()).cast(kind).as_py())

    try:
        return log.partition_name({name: text(name) for name in log.partition_by})
    except pa.ArrowException, OverflowError, ValueError:
        return ""
