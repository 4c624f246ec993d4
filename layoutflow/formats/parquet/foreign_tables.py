"""Lists another job's Parquet table, and refuses a folder whose file names mean something to someone."""

import re
from collections.abc import Collection, Iterable

from layoutflow.errors import cannot_compact
from layoutflow.layout.hive_paths import bucket_of
from layoutflow.model import locations
from layoutflow.model.table_ref import REJECTS_SUFFIX, PathRef
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo

_LOGS = {"_spark_metadata": "a streaming sink's log", "_delta_log": "a Delta log", ".hoodie": "a Hudi table"}
_OTHER_OWNERS = _LOGS | {
    "_symlink_format_manifest": "a manifest",
    "_metadata": "a Parquet summary file",
    "_orc_acid_version": "a Hive transactional table",
    locations.PRIVATE_FOLDER: "a layoutflow warehouse",
}
_LEVELS_ABOVE = 4
# Hive and Trino start the name with the bucket's number, and Athena and Presto end it so.
_MAYBE_BUCKET = re.compile(r"^0\d{5}_\d|bucket[-_]\d{5}")


def list_foreign(path: str) -> dict[str, FileInfo]:
    """The data files, by their paths below the table. Raises if the folder is no table whose files may be replaced."""
    found = {file.path[len(path) + 1 :]: file for file in storage_for(path).walk(path)}
    if "=" in locations.name(path):
        reason = "it is a partition; give the table's folder, and only the partitions that need it are rewritten"
        raise cannot_compact(path, reason, code="not_a_table")
    if owner := other_owner(path, found):
        raise cannot_compact(path, owner, code="files_tracked_elsewhere")
    listed = {name: file for name, file in found.items() if not locations.is_hidden(name)}
    if not listed:
        raise cannot_compact(path, "it has no data files; check the path", code="not_a_table")
    if pair := storage_for(path).linked_pair(file.path for file in listed.values()):
        reason = f"a link makes {' and '.join(pair)} one file. Move the link out of the table"
        raise cannot_compact(path, reason, code="not_a_table")
    return listed


def require_unbucketed(path: str, names: Iterable[str], not_bucketed: bool) -> None:
    """Readers find a bucket by its file's name, and the buckets' definition is in a catalog that we do not see."""
    for name in names:
        if bucket_of(name) is not None:
            reason = f"{name} is a bucket's file, and the buckets' definition is not in the folder"
            raise cannot_compact(path, f"{reason}. Declare it as a layoutflow table instead", code="bucketed_table")
        if not not_bucketed and _MAYBE_BUCKET.search(locations.name(name)):
            reason = (
                f"{name} is named as Hive and Athena name the files of a bucketed table. If SHOW CREATE TABLE shows "
                "no buckets, set not_bucketed: true, or pass --not-bucketed"
            )
            raise cannot_compact(path, reason, code="bucketed_table")


def table_of_rejects(path: str) -> str | None:
    """The table whose rejected rows are at `path`, if that is what they are."""
    table = path.removesuffix(REJECTS_SUFFIX)
    return table if table != path and storage_for(path).is_folder(PathRef(table).private_folder) else None


def other_owner(path: str, names: Collection[str]) -> str | None:
    """Says what else knows this folder's files by name, if anything does. `names` has the hidden ones too."""
    return _owner_above(path) or _owner_within(path, names)


def _owner_above(path: str) -> str | None:
    storage, folder = storage_for(path), path
    for _ in range(_LEVELS_ABOVE):
        if table := table_of_rejects(folder):
            return f"it holds the rejected rows of {table}, whose reruns replace them file by file"
        folder = locations.parent(folder)
        if not folder.rpartition(":/")[2].strip("/"):  # Above the root, or the bucket.
            break
        for marker, owner in _LOGS.items():
            if storage.is_folder(f"{folder}/{marker}"):
                return f"it lies within {folder}, which has {owner}"
    return None


def _owner_within(path: str, names: Collection[str]) -> str | None:
    is_data_folder = locations.name(path) == "data"
    beside = storage_for(path).children(f"{locations.parent(path)}/metadata") if is_data_folder else []
    if any(name.endswith(".metadata.json") for name in (*names, *beside)):
        return "it is an Iceberg table; use Iceberg's rewrite_data_files"
    markers = (part for name in names for part in name.split("/") if part in _OTHER_OWNERS)
    return next((f"it has {_OTHER_OWNERS[part]} ({part}) that names its files" for part in markers), None)
