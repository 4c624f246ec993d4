"""Publishes staged files to a Delta table, and pairs that commit with a record."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from layoutflow.errors import ConflictError, TransientError
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import Record, TableState
from layoutflow.formats.staging import Staging
from layoutflow.formats.table_view import TableView, pending_path, record_delta_commit
from layoutflow.layout.data_file import DataFile
from layoutflow.model.locations import parent
from layoutflow.plan.change import Change
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.delta.transaction import Transaction
from layoutflow_spark.write.parquet_files import StagedFile


def publish_change(
    engine: Engine,
    change: Change,
    staging: Staging,
    record: Record,
    staged: Sequence[StagedFile],
    removed: Sequence[DataFile],
) -> TableState:
    """The record is stored first, under a mark that the Delta commit carries, so the next run can finish it."""
    target, journal, mark = change.target, change.target.journal, secrets.randbits(62)
    record = record.model_copy(update={"writer": record.writer.model_copy(update={"delta_transaction": mark})})
    planned_mark = target.delta.transaction(change.writer_name) if target.delta else None
    if target.delta is None:
        journal.claim()
    assert record.description
    transaction = Transaction(engine.spark, target.path)
    if change.replaces_all:
        transaction.own_everything(target.delta.version if target.delta else -1)
    transaction.mark(change.writer_name, planned_mark, mark)
    transaction.remove([file.path for file in removed], changes_data=True)
    transaction.describe(record.description.columns, change.table.layout.partition_by)
    transaction.add(staged, changes_data=True)
    journal.storage.write(pending_path(journal, mark), record.model_dump_json().encode())
    staging.is_needed_by_record = True
    try:
        with _moved_in(target, staging, staged):
            transaction.commit(changes_data=True)
    except ConflictError:
        staging.is_needed_by_record = False
        journal.storage.delete(pending_path(journal, mark))
        raise
    return record_delta_commit(journal, record, change.previous.delta_transaction)


def publish_compaction(
    engine: Engine, table: TableView, staging: Staging, record: Record, staged: Sequence[StagedFile]
) -> TableState:
    transaction = Transaction(engine.spark, table.path)
    transaction.remove(record.remove, changes_data=False)
    transaction.add(staged, changes_data=False)
    with _moved_in(table, staging, staged):
        transaction.commit(changes_data=False)
    return record_rewrite(table.journal, record)


def record_rewrite(journal: Journal, record: Record) -> TableState:
    """Notes that files were exchanged without a change of data, so that nothing downstream is recomputed."""
    while True:
        state = journal.open()
        with suppress(ConflictError):
            return (
                journal.commit(state, record.model_copy(update={"moves_files": False})) if state.description else state
            )


@contextmanager
def _moved_in(table: TableView, staging: Staging, staged: Sequence[StagedFile]) -> Iterator[None]:
    """Delta's readers do not see files that its log does not name."""
    storage, paths = table.journal.storage, [f"{table.path}/{done.file.path}" for done in staged]
    if not all(storage.each(lambda path: storage.move(table.journal.staged_path(staging.name, path), path), paths)):
        raise TransientError(f"A staged file of {table.path} was deleted. Nothing was published.")
    storage.sync({parent(path) for path in paths})
    try:
        yield
    except ConflictError:
        storage.each(storage.delete, paths)
        raise
