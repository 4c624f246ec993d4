"""A writer's private folder, and the sweep of abandoned ones."""

import threading
import time
import uuid
from contextlib import suppress
from types import TracebackType
from typing import Self

from layoutflow.errors import ConflictError
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import Record, TableState

HEARTBEAT_SECONDS = 60
ABANDONED_AFTER_SECONDS = 15 * 60


class Staging:
    def __init__(self, journal: Journal, state: TableState) -> None:
        self.journal, self.state = journal, state
        self.name = f"{state.version + 1}-{uuid.uuid4().hex}"
        self.path = journal.staged_path(self.name)
        self._storage = journal.storage
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self.is_needed_by_record = False

    def __enter__(self) -> Self:
        # Before writing: what earlier tries left may be what fills the disk.
        self._sweep()
        self._beat()
        self._storage.require_exclusive_create(f"{self.path}/heartbeat")
        self._heart.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._closed.set()
        self._heart.join()
        if error is None or not self.is_needed_by_record:
            self._storage.delete_folder(self.path)

    def commit(self, record: Record) -> TableState:
        side_files = [self.journal.staged_path(self.name, path) for path in record.side_add]
        # A merge takes whichever number is next, so after a long sleep it can find its folder swept.
        if not all(self._storage.each(self._storage.info, side_files)):
            raise ConflictError(f"{self.journal.table_path}: this write was taken for abandoned.")
        self._storage.sync([*side_files, self.path])
        # From here a failure may leave a record behind, and whoever finishes it needs the staged files.
        self.is_needed_by_record = True
        try:
            return self.journal.commit(self.state, record)
        except ConflictError:
            # S3 also refuses a repeated request while the first is under way, and the first may yet win.
            winner = self.journal.record(self.state.version + 1)
            self.is_needed_by_record = winner is None or winner.staging == self.name
            raise

    @property
    def folds_case(self) -> bool:
        return self._storage.info(f"{self.path}/HEARTBEAT") is not None

    def _beat(self) -> None:
        self._storage.write(f"{self.path}/heartbeat", b"")

    def _keep_beating(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # A missed beat harms nothing; the write itself reports storage trouble.
                self._beat()

    def _sweep(self) -> None:
        """Removes silent folders, once their commit number is taken, so that no record can ever name them."""
        can_still_commit = False
        for name in self._storage.children(f"{self.journal.folder}/staging"):
            version, folder = name.partition("-")[0], self.journal.staged_path(name)
            if version.isdigit() and self._is_silent(folder):
                if int(version) <= self.state.version:
                    self._storage.delete_folder(folder)
                can_still_commit |= int(version) == self.state.version + 1
        if can_still_commit:
            # Its writer may only be asleep. An empty commit takes its number, and the next try sweeps it.
            self.journal.commit(self.state, Record(staging=self.name))
            raise ConflictError(f"{self.journal.table_path}: an abandoned write had to be closed first.")

    def _is_silent(self, folder: str) -> bool:
        last_sign = max((file.modified for file in self._storage.walk(folder)), default=None)
        return last_sign is not None and time.time() - last_sign > ABANDONED_AFTER_SECONDS
