"""Opens Delta tables in stored format 1, which kept a journal beside the log. Their next commit removes it."""

from typing import NamedTuple

from layoutflow.formats.conversion_records import Conversions
from layoutflow.formats.delta.commits import FileKey, last_version_without
from layoutflow.formats.delta.log import DeltaLog
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.parquet.snapshot import ParquetSnapshot
from layoutflow.formats.parsing import parse_stored
from layoutflow.formats.records import Record, Writer
from layoutflow.formats.table_state import TableState
from layoutflow.model.table_ref import PathRef
from layoutflow.stores.registry import storage_for, table_storage_for

OWNER_PROPERTY = "layoutflow.table"


class StoredState(NamedTuple):
    state: TableState
    version: int | None
    """The Delta version that the state describes; None if the log is gone."""
    is_ours: bool


def stored_state(path: str, log: DeltaLog | None, may_write: bool) -> StoredState:
    if log and OWNER_PROPERTY not in log.properties:
        return StoredState(TableState(), None, False)
    state = ParquetSnapshot.open(PathRef(path), may_write).state
    for record in _pending_records(path) if log else ():
        name, number = record.writer_name or "", record.writer.delta_transaction
        if log and log.transaction(name) == number != state.writers.get(name, Writer()).delta_transaction:
            state = Journal(path).commit(state, record) if may_write else state.after(record)
    is_ours = state.description is not None and state.description.format == "delta"
    version = None
    if log and is_ours:
        live = {FileKey(file.path, file.deleted_rows) for file in log.files}
        version = last_version_without(path, log.version, live ^ {FileKey(file.path) for file in state.files})
        # Where no version has the journal's files, someone else has written too, and every commit is looked at.
        version = -1 if version is None else version
    return StoredState(state.model_copy(update={"files": ()}), version, is_ours)


def remove_journal(table_path: str) -> None:
    storage, folder = table_storage_for(table_path), PathRef(table_path).private_folder
    content = storage.read(path := f"{folder}/state.json")
    description = parse_stored(TableState, content, path).description if content else None
    # The journal of a table that is or was Parquet stays: slow writers must find its numbers taken.
    if description and description.format == "delta" and not Conversions.of(PathRef(table_path)).made:
        storage.delete_folder(f"{folder}/pending")
        storage.delete_folder(f"{folder}/records")
        storage.delete(path)


def _pending_records(path: str) -> list[Record]:
    """Records that were stored ahead of their Delta commit, and not yet added to the journal."""
    storage, folder = storage_for(path), f"{PathRef(path).private_folder}/pending"
    paths = [f"{folder}/{name}" for name in storage.children(folder) if name.endswith(".json")]
    return [parse_stored(Record, content, file) for file in paths if (content := storage.read(file))]
