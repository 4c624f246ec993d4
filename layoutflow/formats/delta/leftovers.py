"""Removes what Delta has left in the folder of a table that is now in another format."""

import re
from collections.abc import Collection, Iterable

from layoutflow.errors import TableError
from layoutflow.formats.conversion_records import Conversion, Conversions
from layoutflow.formats.delta.commits import file_key, read_commit
from layoutflow.formats.delta.records import claim_path, records_folder
from layoutflow.formats.staging import HEARTBEAT, staged_path
from layoutflow.model import locations
from layoutflow.model.table_ref import TableRef
from layoutflow.stores.registry import table_storage_for

_LOG = "_delta_log/"
_WRITTEN_FOR_DELTA = re.compile(r"(_delta_log|_change_data)/.*|(.*/)?(part-[^/]*\.parquet|deletion_vector_[^/]*\.bin)")


def delta_files(table: TableRef, names: Iterable[str]) -> set[str]:
    """Those paths below the table that are named as Delta's writers name files, or that its log took over."""
    arrivals = [conversion for conversion in Conversions.of(table).made if conversion.target == "delta"]
    taken_over = {file.path for conversion in arrivals[-1:] for file in conversion.record().state.files}
    return {name for name in names if name in taken_over or _WRITTEN_FOR_DELTA.fullmatch(name)}


def clear(conversion: Conversion) -> None:
    table, path = conversion.table, conversion.table.location
    storage = table_storage_for(path)
    # A writer looks for a conversion after staging and before it moves files in, so none can arrive after this.
    for name in storage.children(staged_path(table, "")):
        if (version := name.partition("-")[0]).isdigit() and int(version) <= conversion.version:
            # The heartbeat stays, since a rename waits for it, and so does the hidden draft of its next beat.
            staged = [file.path for file in storage.walk(staged_path(table, name))]
            going = [file for file in staged if not locations.name(file).startswith((HEARTBEAT, "."))]
            storage.each(storage.delete, going)
    names = [file.path[len(path) + 1 :] for file in storage.walk(path)]
    records = [file.path for file in storage.walk(records_folder(path))]
    # Only while it is pending can the listings hold nothing that was written after the conversion.
    if not storage.info(conversion.draft_path):
        return
    live = {file.path for file in conversion.record().state.files}
    # Hadoop keeps a file's checksum beside it, in .<name>.crc.
    owners = {name: re.sub(r"(^|/)\.([^/]*)\.crc$", r"\1\2", name) for name in names}
    dead_owners = delta_files(table, owners.values()) - live
    dead = [name for name, owner in owners.items() if owner in dead_owners]
    _delete(path, [name for name in dead if not name.startswith(_LOG)])
    storage.each(storage.delete, [*records, claim_path(path)])
    storage.drop_empty_folders(records_folder(path), table.private_folder)
    _delete_log(path, [name for name in dead if name.startswith(_LOG)])


def clear_late_commits(conversion: Conversion) -> None:
    """A writer that was within its commit while the log went can begin the log again."""
    path = conversion.table.location
    storage = table_storage_for(path)
    if not storage.is_folder(f"{path}/_delta_log"):
        return
    names = [file.path[len(path) + 1 :] for file in storage.walk(f"{path}/_delta_log")]
    versions = [int(match[1]) for name in names if (match := re.fullmatch(rf"{_LOG}(\d+)\.json", name))]
    commits = [commit for version in versions if (commit := read_commit(path, version))]
    if (now := Conversions.of(conversion.table)).last != conversion or now.is_pending:
        return
    if foreign := next((commit for commit in commits if commit.tag is None), None):
        raise TableError(
            f"{path} was converted to {conversion.target}, and someone has made Delta commit {foreign.version} in it "
            "since. Stop that job, and move _delta_log and the files that the job added out of the folder.",
            code="foreign_files",
        )
    added = {file_key(action).path for commit in commits for action in commit.added}
    _delete(path, added - {file.path for file in conversion.record().state.files})
    _delete_log(path, names)


def _delete_log(path: str, names: Collection[str]) -> None:
    """Oldest first, so that a reader finds the last version or none, and the closing commit stays to the end."""
    storage = table_storage_for(path)
    numbered = sorted(name for name in names if name[len(_LOG)].isdigit())
    _delete(path, set(names) - set(numbered))
    for name in numbered:
        storage.delete(f"{path}/{name}")
    # Spark makes folders there that never get a file.
    for child in ("", *storage.children(f"{path}/_delta_log")):
        storage.drop_empty_folders(f"{path}/_delta_log/{child}".rstrip("/"), path)
    storage.sync([path])


def _delete(path: str, names: Collection[str]) -> None:
    storage, paths = table_storage_for(path), sorted(f"{path}/{name}" for name in names)
    storage.each(storage.delete, paths)
    folders = sorted(set(map(locations.parent, paths)))
    storage.sync(folders)
    for folder in folders:
        storage.drop_empty_folders(folder, path)
