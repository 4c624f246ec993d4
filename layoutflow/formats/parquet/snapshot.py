"""A plain Parquet table as of one commit of its journal."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from layoutflow.errors import ConflictError
from layoutflow.formats.conversion_records import conversion_since
from layoutflow.formats.listing import Listing, PartitionFilter, is_selected
from layoutflow.formats.parquet.compacted_names import returned_files
from layoutflow.formats.parquet.foreign_tables import list_foreign, require_unbucketed, table_of_rejects
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.parquet.listing import list_parquet
from layoutflow.formats.parquet.staging import JournalStaging
from layoutflow.formats.parquet.takeover import files_to_take_over
from layoutflow.formats.snapshot import BatchFiles, Snapshot, TableFormat, first_data_file
from layoutflow.formats.staging import staged_path
from layoutflow.layout.data_file import DataFile
from layoutflow.model.table_ref import TableRef
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo


@dataclass(frozen=True)
class ParquetSnapshot(Snapshot):
    """For a table that no pipeline writes, `files` is empty: only a listing tells what it holds."""

    format_name, compacts_in_commit, is_read_by_file = "parquet", True, True

    @classmethod
    def open(cls, table: TableRef, may_write: bool) -> ParquetSnapshot:
        journal = Journal(table.location)
        if may_write:
            return cls(table, journal.open(), is_pending=False)
        state, is_pending = journal.last_finished(), False
        while record := journal.record(state.version + 1):
            staged = staged_path(table, record.staging)
            # A finished commit has no staging folder, even if state.json was deleted since.
            state, is_pending = (
                state.after(record),
                storage_for(table.location).is_folder(staged),
            )
        return cls(table, state, is_pending)

    @property
    def journal(self) -> Journal:
        return Journal(self.path)

    @property
    def exists(self) -> bool:
        return self.state.description is not None

    @property
    def files(self) -> Sequence[DataFile]:
        return self.state.files

    @property
    def commit_id(self) -> str:
        return self.state.fingerprint_at(self.state.version)

    @property
    def commit_file(self) -> str:
        return self.journal.record_path(self.state.version)

    def listing(self, wanted: PartitionFilter, written_in: int | None = None) -> Listing:
        trusted = {}
        if written_in is not None:
            # Earlier audits have read the older files' footers.
            record = self.journal.record(written_in) if written_in else None
            fresh = {file.path for file in record.add} if record else set()
            trusted = {file.path: file for file in self.files if file.path not in fresh}
        listing = list_parquet(self.path, wanted, trusted, 0 if self.exists else self.state.version)
        if self.has_later_commit():
            raise ConflictError(f"{self.path} was written while it was being listed.", code="conflict")
        recorded = [file for file in self.files if is_selected(file.folder, wanted)] if self.exists else None
        return replace(listing, recorded=recorded, is_rejects=not self.exists and bool(table_of_rejects(self.path)))

    def has_later_commit(self) -> bool:
        return self.journal.has_later_commit(self.state)

    def has_changed_under(self, files: Collection[DataFile]) -> bool:
        if not self.has_later_commit():
            return False
        if conversion_since(self.ref, self.state):
            return True
        # Files never change, so only a removal matters. But Spark reads a bucketed table by its folder.
        is_bucketed = self.state.description is not None and bool(self.state.description.layout.buckets)
        return is_bucketed or not set(files) <= set(self.journal.open().files)

    def files_of(self, batches: Collection[str]) -> BatchFiles:
        holding = {file for file in self.files if any(batch in batches for batch in file.batches)}
        whole = {file for file in holding if all(batch in batches for batch in file.batches)}
        return BatchFiles(whole, holding - whole)

    def foreign_file(self, writer_name: str) -> str | None:
        return None if self.exists else first_data_file(self.path)

    def files_to_compact(self) -> tuple[Sequence[DataFile], Mapping[str, FileInfo]]:
        if self.exists:
            return self.files, {}
        listed = list_foreign(self.path)
        returned = returned_files(self.path, listed.values(), self.state.version).names
        return [DataFile(name, file.size, 0) for name, file in listed.items() if name not in returned], listed

    def with_other_files(self) -> Self:
        others = files_to_take_over(self.path, {file.path for file in self.files})
        return replace(self, state=self.state.model_copy(update={"files": (*self.files, *others)}))

    def require_replaceable(self, files: Collection[DataFile], not_bucketed: bool) -> None:
        if not self.exists:
            require_unbucketed(self.path, (file.path for file in files), not_bucketed)

    def staging(self) -> JournalStaging:
        return JournalStaging(self.journal, self.state)


PARQUET = TableFormat(ParquetSnapshot.format_name, holds=lambda table: True, open=ParquetSnapshot.open)
