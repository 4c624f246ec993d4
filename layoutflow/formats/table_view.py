"""A table as a writer finds it, and how a Delta commit is paired with a record."""

from dataclasses import dataclass
from functools import cached_property

from layoutflow.errors import ConflictError
from layoutflow.formats.delta.log import DeltaSnapshot
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import Record, TableState, Writer, parse_stored
from layoutflow.layout.data_file import DataFile
from layoutflow.stores.registry import storage_for


@dataclass(frozen=True)
class TableView:
    journal: Journal
    state: TableState
    delta: DeltaSnapshot | None

    @property
    def path(self) -> str:
        return self.journal.table_path

    @cached_property
    def files(self) -> tuple[DataFile, ...]:
        """For Delta the log is the truth, since OPTIMIZE and MERGE write files of their own."""
        if self.delta is None:
            return self.state.files
        recorded = {file.path: file for file in self.state.files}
        batches = [key for writer in self.state.writers.values() for key in writer.batches]

        def within(first: str, last: str) -> tuple[str, ...]:
            is_append = self.state.description and self.state.description.mode == "append"
            return tuple(key for key in batches if first <= key <= last) if is_append else ()

        return tuple(
            recorded.get(file.path) or DataFile(file.path, file.bytes, file.rows or 0, within(*file.batch_range))
            for file in self.delta.files
        )

    def writer(self, name: str) -> Writer:
        return self.state.writers.get(name, Writer())


def open_table(path: str) -> TableView:
    """Also records each Delta commit whose record is still pending."""
    journal = Journal(path)
    while True:
        view = TableView(journal, journal.open(), DeltaSnapshot.at(path))
        if view.delta is None:
            return view
        for name in storage_for(path).children(f"{journal.folder}/pending"):
            pending = f"{journal.folder}/pending/{name}"
            if name.endswith(".json") and (content := journal.storage.read(pending)):
                record = parse_stored(Record, content, pending)
                writer, mark = record.writer_name or "", record.writer.delta_transaction
                if view.delta.transaction(writer) == mark != view.writer(writer).delta_transaction:
                    record_delta_commit(journal, record, view.writer(writer).delta_transaction)
        if not journal.has_moved(view.state):
            return view


def pending_path(journal: Journal, transaction: int | None) -> str:
    return f"{journal.folder}/pending/{transaction}.json"


def record_delta_commit(journal: Journal, record: Record, previous_transaction: int | None) -> TableState:
    """Delta has settled any race, so the record takes whichever number is next, and only once."""
    while True:
        state = journal.open()
        is_recorded = state.writers.get(record.writer_name or "", Writer()).delta_transaction != previous_transaction
        try:
            state = state if is_recorded else journal.commit(state, record)
        except ConflictError:
            continue
        journal.storage.delete(pending_path(journal, record.writer.delta_transaction))
        return state
