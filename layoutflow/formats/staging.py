"""A writer's private folder, where its files wait for their commit."""

import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Self

from layoutflow.errors import ConflictError
from layoutflow.formats.conversion_records import require_unconverted
from layoutflow.formats.names import move_of, require_in_place
from layoutflow.formats.records import Record
from layoutflow.formats.table_state import TableState
from layoutflow.model import locations
from layoutflow.model.table_ref import TableRef
from layoutflow.stores.registry import table_storage_for

HEARTBEAT = "heartbeat"
HEARTBEAT_SECONDS = 60
ABANDONED_AFTER_SECONDS = 15 * 60


def staged_path(table: TableRef, staging: str, path: str = "") -> str:
    """Where the file meant for `path` waits. A staging folder is flat, since file names are unique."""
    return f"{table.private_folder}/staging/{staging}/{locations.name(path)}".rstrip("/")


def staging_folders(table: TableRef, abandoned: bool) -> Iterator[str]:
    """The names of those in use, or of the abandoned ones, in which no file is recent, not even the heartbeat."""
    storage = table_storage_for(table.location)
    for name in storage.children(staged_path(table, "")):
        last_sign = max((file.modified for file in storage.walk(staged_path(table, name))), default=None)
        if last_sign is not None and abandoned == (time.time() - last_sign > ABANDONED_AFTER_SECONDS):
            yield name


class Staging(ABC):
    """A context in which one commit is prepared. The folder goes on leaving it, unless a commit may still need it."""

    def __init__(self, table: TableRef, state: TableState) -> None:
        self.table, self.state = table, state
        self.name = f"{state.version + 1}-{uuid.uuid4().hex}"
        self.path = staged_path(table, self.name)
        self.storage = table_storage_for(table.location)
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self.is_needed_by_record = False

    def __enter__(self) -> Self:
        # Before writing: what earlier tries left may be what fills the disk.
        self._sweep()
        self._beat()
        # After the first beat, so that a move which this misses sees the staging folder.
        if move_of(self.table):
            self.storage.delete_folder(self.path)
            raise ConflictError(f"{self.table} is being renamed.", code="conflict")
        self.storage.require_exclusive_create(f"{self.path}/{HEARTBEAT}")
        self._heart.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._closed.set()
        self._heart.join()
        if error is None or not self.is_needed_by_record:
            self.storage.delete_folder(self.path)
        if isinstance(error, Exception) and not isinstance(error, ConflictError):
            # A conversion takes away staged files, dead files and logs, so this write may fail in any way.
            require_unconverted(self.table, self.state)

    @abstractmethod
    def commit(self, record: Record, statistics: Mapping[str, str | None] = {}) -> TableState:
        """Publishes the staged files that `record` adds, and removes those that it removes, or raises ConflictError.

        `statistics` has the result of the format's `file_statistics` for each added path.
        """

    @abstractmethod
    def _sweep(self) -> None:
        """Removes what abandoned writers have left."""

    @property
    def folds_case(self) -> bool:
        """Whether this store takes names that differ only in case for one name."""
        return self.storage.info(f"{self.path}/{HEARTBEAT.upper()}") is not None

    def _secure_side_files(self, record: Record) -> None:
        """Checks that the new rejects and delete markers are still staged, and makes them survive a power cut."""
        require_in_place(self.table)
        stored = {path for writer in self.state.writers.values() for path in writer.side_files}
        staged = [staged_path(self.table, self.name, path) for path in record.side_add if path not in stored]
        if not all(self.storage.each(self.storage.info, staged)):
            raise ConflictError(f"{self.table}: this write was taken for abandoned.", code="conflict")
        self.storage.sync([*staged, self.path])

    def _abandoned_folders(self) -> Iterator[str]:
        return staging_folders(self.table, abandoned=True)

    def _beat(self) -> None:
        self.storage.write(f"{self.path}/{HEARTBEAT}", b"")

    def _keep_beating(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # A missed beat harms nothing; the write itself reports storage trouble.
                self._beat()
