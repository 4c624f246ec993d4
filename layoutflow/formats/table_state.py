"""The state that a table's commit records add up to."""

from collections.abc import Collection, Mapping

from layoutflow.formats.records import Deletion, Description, Record, Writer
from layoutflow.layout.data_file import DataFile
from layoutflow.model.expressions import renamed
from layoutflow.results import Stored


class TableState(Stored):
    """What a table holds after all its commits up to `version`."""

    format_version: int = 1
    version: int = 0
    data_version: int = 0
    """The last commit that the tables downstream must follow: no compaction, relayout or expiry."""
    arranged_in: int = 0
    """The last commit that they need not follow, but a catalog must: a relayout or an expiry."""
    description: Description | None = None
    """None until a pipeline has written the table."""
    writers: Mapping[str, Writer] = {}
    files: tuple[DataFile, ...] = ()
    folder_versions: Mapping[str, int] = {}
    """The commit that last changed, or emptied, each partition."""
    deletions: tuple[Deletion, ...] = ()
    expired: Mapping[str, tuple[str, ...]] = {}
    """The partitions from which `retain` has dropped rows: by batch, or where there are none by partition."""

    @property
    def fingerprint(self) -> str:
        return self.fingerprint_at(self.data_version)

    @property
    def lost_batches(self) -> list[str]:
        return sorted(
            {key for writer in self.writers.values() for key, batch in writer.batches.items() if batch.is_lost}
        )

    @property
    def expired_folders(self) -> set[str]:
        return {folder for folders in self.expired.values() for folder in folders}

    def fingerprint_at(self, version: int) -> str:
        return f"{self.description.table_id if self.description else ''}:{version}"

    def after(self, record: Record) -> TableState:
        """The state that follows when `record` is committed."""
        version = self.version + 1
        description = record.description or self.description
        gone = {*record.remove, *(file.path for file in record.add)}
        files = (*(file for file in self.files if file.path not in gone), *record.add)
        # Another job's table changes behind our back, so its files are not tracked.
        update: dict[str, object] = {"version": version, "files": files if description else ()}
        if record.writer_name:
            expired = self._expired_after(record)
            update |= {
                "data_version" if record.changes_data else "arranged_in": version,
                "description": description,
                "writers": {**self.writers, record.writer_name: self._writer_after(record, expired)},
                "expired": expired,
            }
        if record.changes_data:
            renewed = [folder for key in self.expired.keys() - expired.keys() for folder in self.expired[key]]
            changed = dict.fromkeys((*record.changed_folders, *renewed), version)
            update["folder_versions"] = {**self.folder_versions, **changed}
        if names := record.renamed_columns:
            update["deletions"] = tuple(
                deletion.model_copy(update={"where": renamed(deletion.where, names)}) for deletion in self.deletions
            )
        if record.deletion:
            update["deletions"] = (*self.deletions, record.deletion.model_copy(update={"version": version}))
        return self.model_copy(update=update)

    def _writer_after(self, record: Record, expired: Collection[str]) -> Writer:
        before, version = self.writers.get(record.writer_name or "", Writer()), self.version + 1
        earlier, written = before.batches, record.writer.batches
        if record.forgets_batches:
            # These have no rows that a rebuild could make again, and the tables downstream still ask for them.
            earlier = {
                key: batch.model_copy(update={"rows": 0, "side_files": ()})
                for key, batch in earlier.items()
                if batch.is_retracted or key in expired
            }
        if not record.keeps_batches:
            written = {key: batch.model_copy(update={"version": version}) for key, batch in written.items()}
        forwards = tuple(
            each.model_copy(update={"version": each.version or version}) for each in record.writer.forwards
        )
        is_same = record.keeps_definition or before.is_defined_as(record.writer.definition)
        defined_in = before.defined_in if is_same and not record.adds_empty_columns else version
        return record.writer.model_copy(
            update={"batches": {**earlier, **written}, "defined_in": defined_in, "forwards": forwards}
        )

    def _expired_after(self, record: Record) -> dict[str, tuple[str, ...]]:
        """A batch or partition that is written again is whole again."""
        renewed = set() if record.keeps_batches or record.deletion else set(record.writer.batches)
        if renewed and record.description and not record.description.takes_batches:
            renewed |= set(record.changed_folders)
        expired = {key: folders for key, folders in self.expired.items() if key not in renewed}
        return expired | {key: tuple(sorted({*expired.get(key, ()), *new})) for key, new in record.expires.items()}
