"""The stored format: commit records, and the state that they add up to."""

import json
from collections.abc import Mapping
from typing import Self, TypeVar

from pydantic import ConfigDict, Field, ValidationError

from layoutflow.errors import TableError
from layoutflow.formats.fingerprints import Fingerprint
from layoutflow.layout.data_file import DataFile
from layoutflow.model.layout import Distribute, Layout
from layoutflow.results import Stored

WHOLE_INPUT = "all"
"""The key of the single batch of a table that does not take its input period by period."""


class StoredDistribute(Stored):
    method: str
    tasks: int
    columns: tuple[str, ...] = ()
    spread: str | None = None


class StoredLayout(Stored):
    """A layout as it was committed. It is apart from the pipeline's model, so that either can gain keys."""

    partition_by: tuple[str, ...] = ()
    bucket_by: tuple[str, ...] = ()
    buckets: int | None = None
    sort_by: tuple[str, ...] = ()
    cluster_by: tuple[str, ...] = ()
    zorder_by: tuple[str, ...] = ()
    target_file_size: int
    compression: str
    max_rows_per_file: int | None = None
    distribute: StoredDistribute | None = None
    partition_limit: int
    file_limit: int

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls.model_validate(layout.model_dump())


class StoredPeriod(Stored):
    name: str
    timezone: str
    fields: str = ""


class Description(Stored):
    """What a pipeline last declared the table to be."""

    model_config = ConfigDict(serialize_by_alias=True)

    table_id: str
    format: str
    mode: str
    stored_layout: StoredLayout = Field(alias="layout")
    columns: Mapping[str, str]
    """The columns that the pipeline wrote, with their Spark types. Others may have added more to a Delta table."""
    period: StoredPeriod | None = None
    """What one batch covers. None: a day, or the table has no batches."""

    @property
    def layout(self) -> Layout:
        """The stored layout in the pipeline's terms, without today's validation."""
        stored = self.stored_layout
        distribute = stored.distribute and Distribute.model_construct(**dict(stored.distribute))
        return Layout.model_construct(None, **(dict(stored) | {"distribute": distribute}))

    @property
    def keeps_batches(self) -> bool:
        """Whether each row stays with its batch, so that a batch can be read or replaced by itself."""
        return self.mode == "append"

    @property
    def takes_batches(self) -> bool:
        return self.mode in ("append", "merge")

    @property
    def is_replaced_whole(self) -> bool:
        return self.mode == "replace"

    @property
    def has_planned_sizes(self) -> bool:
        """Whether layoutflow chooses the size of every file, so that a wrong size fails the audit."""
        return self.layout.is_planned and self.mode != "merge"


class Batch(Stored):
    """One period's rows as the table holds them, or one date partition that is computed by itself."""

    fingerprint: str
    """Identifies the main input's slice that it was made from. Empty if it was lost, or someone else inserted it."""
    others: Mapping[str, str] = {}
    """The fingerprint of each other input's slice, by name."""
    deliveries: Mapping[str, tuple[str, ...]] = {}
    """Those that it was made from, of each source that has several in one batch."""
    rows: int = 0
    version: int = 0
    """The commit that last changed its rows; 0 if it was lost with the table's whole log."""
    loaded_in: int = 0
    """The commit that wrote it, if someone else has changed its rows since."""
    is_lost: bool = False
    """Whether someone undid its commit, so that it must be loaded again."""
    side_files: tuple[str, ...] = ()
    """The files beside the table that belong to it, relative to the warehouse: rejects and delete markers."""


class Writer(Stored):
    """What one step of one pipeline has put into the table."""

    definition: Mapping[str, str] = {}
    """The settings that its rows were made under. See `plan.definition`."""
    defined_in: int = 0
    """The commit that last changed the definition."""
    scope: Mapping[str, tuple[str, ...]] = {}
    """The partition values that it alone may write."""
    consumed: Mapping[str, str] = {}
    """The fingerprint of each input at the last run. For a table, that is its id and commit."""
    day: str = ""
    """The key of the newest period that it was run for."""
    batches: Mapping[str, Batch] = {}
    delta_transaction: int | None = None
    """In a Delta table, the transaction version of this writer's last commit."""

    @property
    def side_files(self) -> list[str]:
        return [path for batch in self.batches.values() for path in batch.side_files]

    def is_defined_as(self, definition: Mapping[str, str]) -> bool:
        """Whether `definition` equals the stored one. The keys' order counts, since it is the columns' order."""
        return list(self.definition.items()) == list(definition.items())


class Record(Stored):
    """One commit. Without a writer it is a compaction, which changes no data."""

    format_version: int = 1
    staging: str
    """The name of the staging folder that holds the new files."""
    add: tuple[DataFile, ...] = ()
    remove: tuple[str, ...] = ()
    originals: Mapping[str, Fingerprint] = {}
    """In a compaction of another job's Parquet table, what each file to remove held."""
    moves_files: bool = True
    """False in the journals that stored format 1 kept for Delta tables."""
    description: Description | None = None
    writer_name: str | None = None
    writer: Writer = Writer()
    """The writer after this commit, but with only the batches that the commit wrote."""
    forgets_batches: bool = False
    """Whether the writer's earlier batches are all replaced."""
    side_remove: tuple[str, ...] = ()
    """The rejects and delete markers that go, relative to the warehouse."""
    changed_folders: tuple[str, ...] = ()

    @property
    def side_add(self) -> list[str]:
        return self.writer.side_files


class TableState(Stored):
    """What a table holds after all its commits up to `version`."""

    format_version: int = 1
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

    @property
    def lost_batches(self) -> list[str]:
        return sorted(
            {key for writer in self.writers.values() for key, batch in writer.batches.items() if batch.is_lost}
        )

    def fingerprint_at(self, version: int) -> str:
        return f"{self.description.table_id if self.description else ''}:{version}"

    def after(self, record: Record) -> "TableState":
        """The state that follows when `record` is committed."""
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


StoredFile = TypeVar("StoredFile", bound=Stored)


def parse_stored(model: type[StoredFile], content: bytes, path: str) -> StoredFile:
    """Reads a file whose model has a `format_version`, and refuses one of any other version."""
    known = model.model_fields["format_version"].default
    try:
        parsed = model.model_validate_json(content)
        if (found := getattr(parsed, "format_version", known)) == known:
            return parsed
    except ValidationError:
        try:
            found = int(json.loads(content)["format_version"])
        except (ValueError, KeyError, TypeError):
            found = known
    if found == known:
        remedy = "Delete it: it is rebuilt from the records." if model is TableState else "Restore it from a backup."
        raise TableError(f"{path} is damaged. {remedy}", code="damaged_table")
    raise TableError(
        f"{path} has format version {found}, and this layoutflow reads {known}. Upgrade it.", code="newer_format"
    )
