"""Commits to a Delta table, each together with the record of what it took in."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from layoutflow.errors import ConflictError, LayoutflowError, TransientError
from layoutflow.formats.conversion_records import conversion_since, require_unconverted
from layoutflow.formats.delta import leftovers, version_1
from layoutflow.formats.delta.commits import TAG_PREFIX, Commit, commits_since, file_key
from layoutflow.formats.delta.history import History, read_history
from layoutflow.formats.delta.log import DeltaLog
from layoutflow.formats.delta.records import DeltaRecord, claim_path, finish, is_staged, record_path
from layoutflow.formats.records import Record
from layoutflow.formats.retry import retry_on_conflict
from layoutflow.formats.staging import Staging, staged_path
from layoutflow.formats.table_state import TableState
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model import locations
from layoutflow.model.column_types import to_schema
from layoutflow.model.table_ref import TableRef
from layoutflow.stores.registry import storage_for


class Stamp(NamedTuple):
    """What a commit of ours carries."""

    tag: str
    """Its `userMetadata`, which names its record."""
    application: str | None = None
    transaction: int = 0
    """One more than the application's last. So of two runs that were planned on one state, only one commits."""


class _VersionTakenError(Exception):
    """Another commit has the version that ours was meant for."""


def open_history(path: str, may_write: bool) -> tuple[DeltaLog | None, History]:
    """The latest log and state. With `may_write`, this finishes our commits that were cut off after the log's."""

    def attempt() -> tuple[DeltaLog | None, History]:
        log = DeltaLog.at(path)
        return log, read_history(path, log, may_write)

    log, history = retry_on_conflict(attempt)
    for record in history.applied if may_write else ():
        if is_staged(path, record):
            finish(path, record)
    return log, history


class DeltaStaging(Staging):
    def __init__(self, table: TableRef, log: DeltaLog | None, history: History) -> None:
        super().__init__(table, history.state)
        self.table_path = table.location
        self._log, self._obsolete = log, history.obsolete

    def commit(self, record: Record, statistics: Mapping[str, str | None] = {}) -> TableState:
        if record.writer_name:
            return self.commit_through(record, lambda stamp: self._commit_files(record, statistics, stamp))
        with self._unless_converted():
            self._commit_files(record, statistics, Stamp(TAG_PREFIX + self.name))
            return open_history(self.table_path, may_write=True)[1].state

    def commit_through(self, record: Record, make_commit: Callable[[Stamp], None]) -> TableState:
        """Stores the record, then has `make_commit` make one Delta commit that carries the stamp.

        `make_commit` raises a LayoutflowError that is not retryable, or a ConflictError, only if it committed nothing.
        """
        with self._unless_converted():
            return self._commit_with_record(record, make_commit)

    @contextmanager
    def _unless_converted(self) -> Iterator[None]:
        """The log cannot tell of a conversion, which removes it. The next plan sees whether our commit counts."""
        require_unconverted(self.table, self.state)
        try:
            yield
        except Exception:
            self._withdraw_if_converted()
            raise
        self._withdraw_if_converted()

    def _withdraw_if_converted(self) -> None:
        if conversion := conversion_since(self.table, self.state):
            self._give_up()
            if conversion.source == "delta":
                leftovers.clear_late_commits(conversion)
            require_unconverted(self.table, self.state)

    def _commit_with_record(self, record: Record, make_commit: Callable[[Stamp], None]) -> TableState:
        log, path, name = self._log, record_path(self.table_path, self.name), record.writer_name or ""
        stamp = Stamp(TAG_PREFIX + self.name, name, ((log and log.transaction(name)) or 0) + 1)
        writer = record.writer.model_copy(update={"delta_transaction": stamp.transaction})
        stored = DeltaRecord(
            log_id=log.id if log else None,
            read_version=log.version if log else -1,
            base=self.state,
            change=record.model_copy(update={"writer": writer, "add": (), "remove": (), "changed_folders": ()}),
        )
        self._secure_side_files(record)
        if log is None:
            self.storage.write(claim_path(self.table_path), b"")
        self.is_needed_by_record = True
        self.storage.write(path, stored.model_dump_json().encode())
        self.storage.sync([locations.parent(path)])
        try:
            make_commit(stamp)
        except LayoutflowError as error:
            if isinstance(error, ConflictError) or not error.retryable:
                self._give_up()
            raise
        after, history = open_history(self.table_path, may_write=True)
        since = commits_since(after, stored.read_version) if after else []
        if not any(commit.tag == self.name for commit in since):
            # Delta skips a commit whose transaction number another run has used.
            self._give_up()
            raise ConflictError(f"{self.table_path}: another run of this step committed first.", code="conflict")
        self.storage.each(self.storage.delete, [record_path(self.table_path, name) for name in self._obsolete])
        version_1.remove_journal(self.table_path)
        return history.state

    def _give_up(self) -> None:
        self.storage.delete(record_path(self.table_path, self.name))
        self.is_needed_by_record = False

    def _sweep(self) -> None:
        """The record goes too, since one without a staging folder counts as committed."""
        for name in list(self._abandoned_folders()):
            require_unconverted(self.table, self.state)
            # Its commit may have come after our snapshot.
            _, history = open_history(self.table_path, may_write=True)
            if all(record.staging != name for record in history.applied):
                self.storage.delete(record_path(self.table_path, name))
            self.storage.delete_folder(staged_path(self.table, name))

    def _commit_files(self, record: Record, statistics: Mapping[str, str | None], stamp: Stamp) -> None:
        """Moves the files in first, which is safe because readers see only the files that the log names."""
        storage, paths = self.storage, [f"{self.table_path}/{file.path}" for file in record.add]
        log = self._log

        def attempt() -> None:
            nonlocal log
            try:
                write_commit(self.table_path, log, record, statistics, stamp)
            except _VersionTakenError:
                planned, log = log, DeltaLog.at(self.table_path)
                later = commits_since(log, planned.version if planned else -1) if log else []
                # A request whose answer was lost is repeated, and then loses against its own first try.
                if any(commit.tag == self.name for commit in later):
                    return
                if later and not (planned and log and log.id == planned.id and _can_follow(later, record, stamp)):
                    raise ConflictError(
                        f"{self.table_path}: another writer committed first.", code="conflict"
                    ) from None
                raise

        try:
            storage.make_folder(self.table_path)
            if not all(storage.each(lambda path: storage.move(staged_path(self.table, self.name, path), path), paths)):
                raise ConflictError(f"{self.table_path}: this write was taken for abandoned.", code="conflict")
            storage.sync(set(map(locations.parent, paths)))
            retry_on_conflict(attempt, _VersionTakenError)
        except ConflictError:
            # Only a conversion knows whether these files were in the log that it removed. It deletes the others.
            require_unconverted(self.table, self.state)
            storage.each(storage.delete, paths)
            raise


def _can_follow(commits: list[Commit], record: Record, stamp: Stamp) -> bool:
    """Whether our commit still means the same after these."""
    removed = set(record.remove)
    return not any(
        commit.changes_definition
        or commit.is_restore
        or stamp.application in commit.applications
        or any(file_key(action).path in removed for action in (*commit.removed, *commit.added))
        for commit in commits
    )


def write_commit(
    path: str, log: DeltaLog | None, record: Record, statistics: Mapping[str, str | None], stamp: Stamp
) -> None:
    """Commits as the very next version, or raises _VersionTakenError."""
    from deltalake import CommitProperties, PostCommitHookProperties, Schema, Transaction
    from deltalake.exceptions import CommitFailedError, DeltaError
    from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

    now, changes_data = int(time.time() * 1000), stamp.application is not None and record.changes_rows
    added = [
        AddAction(file.path, file.bytes, partition_values(file.folder), now, changes_data, statistics[file.path] or "")
        for file in record.add
    ]
    live = {file.path: file for file in log.files} if log else {}
    removed = [
        RemoveAction(name, changes_data, now, live[name].bytes, partition_values(live[name].folder))
        for name in record.remove
    ]
    transactions = [Transaction(stamp.application, stamp.transaction, now)] if stamp.application else None
    properties = CommitProperties({"userMetadata": stamp.tag}, max_commit_retries=0, app_transactions=transactions)
    # Checkpoints and the cleaning of the log are left to the job that writes the table's rows.
    hooks = PostCommitHookProperties(create_checkpoint=stamp.application is not None, cleanup_expired_logs=False)
    try:
        if log:
            # On a table of its own, since a commit moves a DeltaTable on.
            table = DeltaLog(path, log.version).table
            table.create_write_transaction(
                [*added, *removed],
                "append",
                table.schema(),
                list(log.partition_by),
                commit_properties=properties,
                post_commithook_properties=hooks,
            )
        else:
            assert record.description
            create_table_with_add_actions(
                path,
                Schema.from_arrow(to_schema(record.description.columns)),
                added,
                partition_by=list(record.description.layout.partition_by),
                storage_options=storage_for(path).object_store_options(),
                commit_properties=properties,
            )
    except DeltaError as error:
        if isinstance(error, CommitFailedError) or (log is None and DeltaLog.at(path)):
            raise _VersionTakenError(f"{path}: the Delta commit was refused ({error}).") from error
        raise TransientError(f"{path}: the Delta commit failed: {error}", code="store_unavailable") from error
