"""Commits to a plain Parquet table, through numbered records in a folder beside it.

A commit creates record N+1 exclusively, moves its files in steps that can be repeated, and then updates state.json.
"""

from functools import partial

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.conversion_records import conversion_since
from layoutflow.formats.parquet.file_swap import FileSwap
from layoutflow.formats.parsing import parse_stored
from layoutflow.formats.records import Record
from layoutflow.formats.staging import staged_path
from layoutflow.formats.table_state import TableState
from layoutflow.model import locations
from layoutflow.model.table_ref import PathRef
from layoutflow.stores.registry import storage_for, table_storage_for
from layoutflow.stores.storage import TableStorage


class Journal:
    def __init__(self, table_path: str) -> None:
        self.table_path, self.table = table_path, PathRef(table_path)
        self.folder = self.table.private_folder

    @property
    def storage(self) -> TableStorage:
        return table_storage_for(self.table_path)

    def open(self) -> TableState:
        """Finishes any pending commit, and returns the table's state. With none pending, that takes three requests."""
        return self._caught_up(self.last_finished())

    def last_finished(self) -> TableState:
        """The state that was last marked done. It writes nothing, so a later commit may be pending."""
        path = f"{self.folder}/state.json"
        content = self._read(path)
        state = TableState() if content is None else parse_stored(TableState, content, path)
        # The commits of another format have no records here, so the journal goes on from the conversion.
        conversion = conversion_since(self.table, state)
        return conversion.record().state if conversion else state

    def _read(self, path: str) -> bytes | None:
        return storage_for(path).read(path)

    def _caught_up(self, state: TableState) -> TableState:
        # state.json is the done mark. A slow writer may set it back, so records after it can be old ones.
        while record := self.record(state.version + 1):
            state = self._finish(state, record)
        return state

    def record(self, version: int) -> Record | None:
        path = self.record_path(version)
        content = self._read(path)
        return None if content is None else parse_stored(Record, content, path)

    def has_later_commit(self, state: TableState) -> bool:
        """Whether a commit after `state` is recorded, finished or not."""
        return self._exists(self.record_path(state.version + 1))

    def commit(self, state: TableState, record: Record) -> TableState:
        """Records and applies the commit that follows `state`. Raises ConflictError if another writer came first."""
        if not self.storage.create(self.record_path(state.version + 1), record.model_dump_json().encode()):
            raise ConflictError(f"{self.table_path}: another writer committed first.", code="conflict")
        committed = self._finish(state, record)
        # If this writer was slow, it has just set state.json back, and its copies may have outlived their removal.
        self._caught_up(committed)
        return committed

    def record_path(self, version: int) -> str:
        return f"{self.folder}/records/{version:010d}.json"

    def _exists(self, path: str) -> bool:
        return storage_for(path).info(path) is not None

    def _finish(self, state: TableState, record: Record) -> TableState:
        after = state.after(record)
        if after.description:
            self._apply(after, record)
        elif record.moves_files and record.remove:
            FileSwap(self.table_path, after.version, record, partial(staged_path, self.table, record.staging)).apply()
        self.storage.write(f"{self.folder}/state.json", after.model_dump_json().encode())
        self.storage.delete_folder(staged_path(self.table, record.staging))
        return after

    def _apply(self, after: TableState, record: Record) -> None:
        storage, warehouse = self.storage, self.table.warehouse
        arriving = [f"{warehouse}/{path}" for path in record.side_add]
        leaving = [f"{warehouse}/{path}" for path in record.side_remove]
        if record.moves_files:
            arriving += [f"{self.table_path}/{file.path}" for file in record.add]
            leaving += [f"{self.table_path}/{path}" for path in record.remove]

        def publish(path: str) -> bool:
            return storage.move(staged_path(self.table, record.staging, path), path) or self._exists(path)

        storage.make_folder(self.table_path)
        lost = [path for path, there in zip(arriving, storage.each(publish, arriving), strict=True) if not there]
        # A later record proves that this one was applied in full, and may have removed its files since.
        if lost and not self.has_later_commit(after):
            raise TableError(
                f"Commit {after.version} of {self.table_path} cannot finish: its staged file {lost[0]} was deleted. "
                f"No old file has been removed. Restore {staged_path(self.table, record.staging)}, or delete "
                f"{self.record_path(after.version)} and the files that it adds.",
                code="damaged_table",
            )
        storage.sync({self.table_path, *map(locations.parent, arriving)})
        storage.each(storage.delete, leaving)
        left = set(map(locations.parent, leaving))
        storage.sync(left)
        for folder in left:
            storage.drop_empty_folders(folder, self.table_path)
