"""What we remember of a Delta table. Each commit of ours names a record, which counts only once the log has it."""

from layoutflow.formats.parsing import parse_stored
from layoutflow.formats.records import Record
from layoutflow.formats.staging import staged_path
from layoutflow.formats.table_state import TableState
from layoutflow.model import locations
from layoutflow.model.table_ref import PathRef
from layoutflow.results import Stored
from layoutflow.stores.registry import storage_for, table_storage_for


class DeltaRecord(Stored):
    """It lists neither the table's files nor its schema: those are the log's."""

    format_version: int = 2
    log_id: str | None
    """The Delta table's id; None before its first commit."""
    read_version: int
    """The Delta version that the commit was planned on."""
    base: TableState
    """The state at that version."""
    change: Record


def records_folder(table_path: str) -> str:
    return f"{PathRef(table_path).private_folder}/delta-records"


def record_path(table_path: str, name: str) -> str:
    """A record has the name of its staging folder."""
    return f"{records_folder(table_path)}/{name}.json"


def claim_path(table_path: str) -> str:
    """A file that says the folder is ours before the first commit, whose data files arrive ahead of the log."""
    return f"{PathRef(table_path).private_folder}/claim"


def read_records(table_path: str) -> dict[str, DeltaRecord | None]:
    """All records by name: usually one. None for one that was deleted between the listing and the read."""
    storage, records = storage_for(table_path), {}
    for file_name in storage.children(records_folder(table_path)):
        if file_name.endswith(".json"):
            path = record_path(table_path, name := file_name.removesuffix(".json"))
            content = storage.read(path)
            records[name] = None if content is None else parse_stored(DeltaRecord, content, path)
    return records


def is_staged(table_path: str, record: Record) -> bool:
    """Whether the record's staging folder is still there, as it is until the commit is finished or given up."""
    return storage_for(table_path).is_folder(staged_path(PathRef(table_path), record.staging))


def finish(table_path: str, record: Record) -> None:
    """Puts a commit's rejects and delete markers in place of those that they replace. Anyone can repeat this."""
    storage, warehouse = table_storage_for(table_path), PathRef(table_path).warehouse
    arriving = [f"{warehouse}/{path}" for path in record.side_add]
    storage.each(lambda path: storage.move(staged_path(PathRef(table_path), record.staging, path), path), arriving)
    storage.sync(set(map(locations.parent, arriving)))
    storage.each(storage.delete, [f"{warehouse}/{path}" for path in record.side_remove])
    storage.delete_folder(staged_path(PathRef(table_path), record.staging))
