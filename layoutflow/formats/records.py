"""The stored format: commit records, and the state that they add up to."""

import json
from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError

from layoutflow.errors import TableError
from layoutflow.layout.data_file import DataFile
from layoutflow.model.layout import Layout
from layoutflow.model.table import Format, Mode, Scope
from layoutflow.results import Stored

FORMAT_VERSION = 1
WHOLE_INPUT = "all"
"""The batch of tables that do not take their input day by day."""


class Description(Stored):
    table_id: str
    format: Format
    mode: Mode
    layout: Layout
    columns: Mapping[str, str]


class Batch(Stored):
    fingerprint: str
    """Of the input that it was made from."""
    rows: int = 0
    version: int = 0
    side_files: tuple[str, ...] = ()
    """Its rejected rows and a merge's delete markers, relative to the warehouse."""


class Writer(Stored):
    """What one step of one pipeline has put into the table."""

    definition: Mapping[str, str] = {}
    defined_in: int = 0
    """The commit that last changed the definition."""
    scope: Scope = {}
    consumed: Mapping[str, str] = {}
    """Each input's fingerprint; for a table, its id and commit."""
    day: str = ""
    """The newest day that it was run for."""
    batches: Mapping[str, Batch] = {}
    delta_transaction: int | None = None

    def is_defined_as(self, definition: Mapping[str, str]) -> bool:
        """Order counts, since it is the columns' order."""
        return list(self.definition.items()) == list(definition.items())


class Record(Stored):
    """One commit. Without a writer it is a compaction, which changes no data."""

    format_version: int = FORMAT_VERSION
    staging: str
    add: tuple[DataFile, ...] = ()
    remove: tuple[str, ...] = ()
    moves_files: bool = True
    """False for Delta, whose own log has published the files."""
    description: Description | None = None
    writer_name: str | None = None
    writer: Writer = Writer()
    """With only the batches that this commit wrote."""
    forgets_batches: bool = False
    side_remove: tuple[str, ...] = ()
    changed_folders: tuple[str, ...] = ()

    @property
    def side_add(self) -> list[str]:
        return [path for batch in self.writer.batches.values() for path in batch.side_files]


class TableState(Stored):
    format_version: int = FORMAT_VERSION
    version: int = 0
    data_version: int = 0
    """The last commit that was not a compaction."""
    description: Description | None = None
    """None until a pipeline has written the table."""
    writers: Mapping[str, Writer] = {}
    files: tuple[DataFile, ...] = ()
    folder_versions: Mapping[str, int] = {}
    """The commit that last changed, or emptied, each partition."""

    @property
    def fingerprint(self) -> str:
        return self.fingerprint_at(self.data_version)

    def fingerprint_at(self, version: int) -> str:
        return f"{self.description.table_id if self.description else ''}:{version}"

    def after(self, record: Record) -> "TableState":
        version = self.version + 1
        description = record.description or self.description
        gone = {*record.remove, *(file.path for file in record.add)}
        files = (*(file for file in self.files if file.path not in gone), *record.add)
        # Another job's table changes behind our back, so its files are not tracked.
        update: dict[str, object] = {"version": version, "files": files if description else ()}
        if record.writer_name:
            before = self.writers.get(record.writer_name, Writer())
            earlier = {} if record.forgets_batches else before.batches
            written = {
                key: batch.model_copy(update={"version": version}) for key, batch in record.writer.batches.items()
            }
            defined_in = before.defined_in if before.is_defined_as(record.writer.definition) else version
            writer = record.writer.model_copy(update={"batches": {**earlier, **written}, "defined_in": defined_in})
            update |= {
                "data_version": version,
                "description": description,
                "writers": {**self.writers, record.writer_name: writer},
                "folder_versions": {**self.folder_versions, **dict.fromkeys(record.changed_folders, version)},
            }
        return self.model_copy(update=update)


StoredFile = TypeVar("StoredFile", Record, TableState)


def parse_stored(model: type[StoredFile], content: bytes, path: str) -> StoredFile:
    try:
        parsed = model.model_validate_json(content)
        found = parsed.format_version
        if found == FORMAT_VERSION:
            return parsed
    except ValidationError:
        try:
            found = int(json.loads(content)["format_version"])
        except (ValueError, KeyError, TypeError):
            found = FORMAT_VERSION
    if found == FORMAT_VERSION:
        remedy = "Delete it: it is rebuilt from the records." if model is TableState else "Restore it from a backup."
        raise TableError(f"{path} is damaged. {remedy}")
    raise TableError(f"{path} has format version {found}, and this layoutflow reads {FORMAT_VERSION}. Upgrade it.")
