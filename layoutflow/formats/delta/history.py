"""Works out a Delta table's state from our latest record and the commits that follow it, ours and others'."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.conversion_records import Conversion, Conversions
from layoutflow.formats.delta import version_1
from layoutflow.formats.delta.commits import Commit, commits_since, file_key, last_version_without, read_commit
from layoutflow.formats.delta.log import DeltaLog
from layoutflow.formats.delta.records import DeltaRecord, is_staged, read_records
from layoutflow.formats.records import Batch, Record
from layoutflow.formats.table_state import TableState
from layoutflow.model.table_ref import PathRef


class History(NamedTuple):
    state: TableState
    applied: tuple[Record, ...] = ()
    """Our commits since the record that the state was worked out from."""
    obsolete: tuple[str, ...] = ()
    """The records that have been committed, or never can be. The next commit makes them needless."""


def read_history(path: str, log: DeltaLog | None, may_write: bool) -> History:
    """Raises ConflictError if a commit came between the reading of the log and of the records."""
    found = read_records(path)
    records = {name: record for name, record in found.items() if record}
    fitting = [record for record in records.values() if log and _fits(record, log)]
    finished = [record for record in records.values() if record not in fitting and not is_staged(path, record.change)]
    # A record is deleted only after a later commit, so this is the one moment at which we can have missed one.
    is_odd = len(records) < len(found) or finished or not fitting
    if is_odd and found and read_commit(path, log.version + 1 if log else 0):
        raise ConflictError(f"{path} was written while it was being opened.", code="conflict")
    obsolete = tuple(
        name
        for name, record in records.items()
        if record in finished or (log and _transaction(record) <= (log.transaction(_writer(record)) or 0))
    )
    if log and fitting:
        newest = max(fitting, key=lambda record: (record.read_version, record.base.version))
        return _replay(newest.base, newest.read_version, log, records)._replace(obsolete=obsolete)
    conversion = Conversions.of(PathRef(path)).last
    if finished := [record for record in finished if not conversion or record.base.version >= conversion.version]:
        # The log that they belong to was removed or cut short.
        newest = max(finished, key=lambda record: record.base.version)
        state, version = newest.base.after(newest.change), None
        is_ours = log is None or log.id == newest.log_id
    elif conversion:
        state, version, is_ours = _converted_state(conversion, log)
    else:
        state, version, is_ours = version_1.stored_state(path, log, may_write)
    if not (state.description and is_ours):
        return History(TableState(), obsolete=obsolete)
    if log and version is not None:
        return _replay(state, version, log, records)
    lost = _with_batches(state, lambda batch: _lost(batch, 0), is_change=True)
    # Under a new id, since the tables downstream may have seen versions that we now know nothing of.
    table_id = hashlib.sha256(state.fingerprint.encode()).hexdigest()[:32]
    lost = lost.model_copy(update={"description": state.description.model_copy(update={"table_id": table_id})})
    return History(_after_change(lost, {""}, lost.version + 1), obsolete=obsolete)


def _converted_state(conversion: Conversion, log: DeltaLog | None) -> version_1.StoredState:
    """Until our next commit, the conversion's record serves as the table's."""
    record = conversion.record()
    log_id, _, version = record.first_commit.partition(":")
    is_its_log = log is not None and log.id == log_id
    state = record.state.model_copy(update={"files": ()})
    return version_1.StoredState(state, int(version) if is_its_log else None, is_its_log or log is None)


def _writer(record: DeltaRecord) -> str:
    return record.change.writer_name or ""


def _transaction(record: DeltaRecord) -> int:
    return record.change.writer.delta_transaction or 0


def _fits(record: DeltaRecord, log: DeltaLog) -> bool:
    """Whether the record was planned on this log. That of a first commit knows no id, so the log must name it."""
    if record.log_id is not None:
        return record.log_id == log.id and record.read_version <= log.version
    first = read_commit(log.path, 0)
    return first.tag == record.change.staging if first else log.transaction(_writer(record)) == _transaction(record)


def _replay(state: TableState, version: int, log: DeltaLog, records: Mapping[str, DeltaRecord]) -> History:
    """Each Delta commit adds one to the state's version."""
    commits, offset, applied = commits_since(log, version), state.version - version, []
    first = commits[0].version if commits else log.version + 1
    if first > version + 1:
        # Delta has cleaned commits away. Transaction numbers still tell which of ours were among them.
        tags = {commit.tag for commit in commits}
        for name, record in records.items():
            before = state.writers.get(_writer(record))
            is_new = (before.delta_transaction if before else None) != _transaction(record)
            if is_new and name not in tags and log.transaction(_writer(record)) == _transaction(record):
                state = state.after(record.change)
                applied.append(record.change)
        state = _after_change_of_all(state, first - 1 + offset)
    for commit in commits:
        own = records.get(commit.tag or "")
        if own and _writer(own) in commit.applications:
            state = _after_own(state, own, commit.changed_partitions(log))
            applied.append(own.change)
            continue
        next_version = state.version + 1
        state = _after_foreign(state, commit, log) if commit.data_changes else state
        if _remaps_columns(state, commit, log):
            state = _after_change_of_all(state, next_version)
        state = state.model_copy(update={"version": next_version})
    return History(state, tuple(applied))


def _after_own(state: TableState, record: DeltaRecord, partitions: Collection[str]) -> TableState:
    if record.change.forgets_batches:
        # A rebuild copies the other merges' rows as it found them, so it undoes what they committed meanwhile.
        state = _undone_since(state, record.base.version)
    return state.after(record.change.model_copy(update={"changed_folders": tuple(partitions)}))


def _after_foreign(state: TableState, commit: Commit, log: DeltaLog) -> TableState:
    version = state.version + 1
    if commit.is_restore:
        files = {file_key(action) for action in (*commit.added, *commit.removed)}
        # Found by its files, since a RESTORE to a timestamp does not state the version.
        restored = last_version_without(log.path, commit.version - 1, files)
        state = _undone_since(state, 0 if restored is None else restored + version - commit.version)
    if state.description and state.description.keeps_batches:
        state = _with_changed_batches(state, _batches_in(commit, log), version)
    return _after_change(state, commit.changed_partitions(log), version)


def _remaps_columns(state: TableState, commit: Commit, log: DeltaLog) -> bool:
    """Under column mapping, a drop or a rename changes what a column holds without touching any file."""
    # A RESTORE can undo either, back to before the mapping began.
    if not (commit.sets_mapped_schema or (commit.is_restore and commit.changes_definition)):
        return False
    names = state.description.columns if state.description and commit.version else {}
    try:
        return bool(names) and (
            DeltaLog(log.path, commit.version - 1).physical_names(names)
            != DeltaLog(log.path, commit.version).physical_names(names)
        )
    except TableError:
        return True  # Delta has cleaned the earlier version away.


def _batches_in(commit: Commit, log: DeltaLog) -> set[str] | None:
    """The batches in the files that a commit changes. None if one of the files has been vacuumed."""
    try:
        paths = {file_key(action).path for action in commit.data_changes}
        return {key for path in paths for key in log.rows_by_batch(path) if key}
    except FileNotFoundError:
        return None


def _with_changed_batches(state: TableState, keys: Collection[str] | None, version: int) -> TableState:
    """A key that we never loaded becomes a batch, so that the tables downstream take its rows in."""
    writers = {
        name: writer.model_copy(
            update={
                "batches": {
                    **writer.batches,
                    **{
                        key: _changed(writer.batches.get(key, Batch(fingerprint="")), version)
                        for key in (writer.batches if keys is None else keys)
                    },
                }
            }
        )
        for name, writer in state.writers.items()
    }
    return state.model_copy(update={"writers": writers})


def _undone_since(state: TableState, version: int) -> TableState:
    def undone(batch: Batch) -> Batch:
        is_later = batch.fingerprint and (batch.loaded_in or batch.version) > version
        return _lost(batch, state.version + 1) if is_later else batch

    return _with_batches(state, undone, is_change=True)


def _changed(batch: Batch, version: int) -> Batch:
    return batch.model_copy(update={"version": version, "loaded_in": batch.loaded_in or batch.version})


def _lost(batch: Batch, version: int) -> Batch:
    return batch.model_copy(update={"fingerprint": "", "is_lost": True, "version": version})


def _with_batches(state: TableState, revise: Callable[[Batch], Batch], is_change: bool = False) -> TableState:
    """With `is_change`, a writer whose batches are revised also forgets what it has consumed, and so runs again."""
    writers = {}
    for name, writer in state.writers.items():
        batches = {key: revise(batch) for key, batch in writer.batches.items()}
        consumed = {} if is_change and batches != writer.batches else writer.consumed
        writers[name] = writer.model_copy(update={"batches": batches, "consumed": consumed})
    return state.model_copy(update={"writers": writers})


def _after_change_of_all(state: TableState, version: int) -> TableState:
    return _after_change(_with_batches(state, lambda batch: _changed(batch, version)), {""}, version)


def _after_change(state: TableState, partitions: Collection[str], version: int) -> TableState:
    folder_versions = {**state.folder_versions, **dict.fromkeys(partitions, version)}
    return state.model_copy(update={"version": version, "data_version": version, "folder_versions": folder_versions})
