"""Staging for a commit through the journal."""

from collections.abc import Mapping

from layoutflow.errors import ConflictError
from layoutflow.formats.parquet.file_swap import accepted_partitions
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import Record
from layoutflow.formats.staging import Staging, staged_path
from layoutflow.formats.table_state import TableState
from layoutflow.model import locations


class JournalStaging(Staging):
    def __init__(self, journal: Journal, state: TableState) -> None:
        super().__init__(journal.table, state)
        self.journal = journal

    def commit(self, record: Record, statistics: Mapping[str, str | None] = {}) -> TableState:
        self._secure_side_files(record)
        # From here a failure may leave a record behind, and whoever finishes it needs the staged files.
        self.is_needed_by_record = True
        try:
            state = self.journal.commit(self.state, record)
        except ConflictError:
            # S3 also refuses a repeated request while the first is under way, and the first may yet win.
            winner = self.journal.record(self.state.version + 1)
            self.is_needed_by_record = winner is None or winner.staging == self.name
            raise
        self.is_needed_by_record = False
        partitions = {locations.parent(name) for name in record.originals}
        if partitions and accepted_partitions(self.table.location, state.version) != partitions:
            raise ConflictError(f"Another job changed a partition of {self.table}.", code="conflict")
        return state

    def _sweep(self) -> None:
        """Deletes abandoned staging folders, once their commit number is taken and no record can name them."""
        can_still_commit = False
        for name in self._abandoned_folders():
            if (version := name.partition("-")[0]).isdigit():
                if int(version) <= self.state.version:
                    self.storage.delete_folder(staged_path(self.table, name))
                can_still_commit |= int(version) == self.state.version + 1
        if can_still_commit:
            # Its writer may only be asleep. An empty commit takes its number, and the next try sweeps it.
            self.journal.commit(self.state, Record(staging=self.name))
            raise ConflictError(f"{self.table}: an abandoned write had to be closed first.", code="conflict")
