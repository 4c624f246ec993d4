"""The stored format: what a commit records."""

from collections.abc import Mapping
from typing import Self

from pydantic import ConfigDict, Field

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
    late_columns: tuple[str, ...] = ()
    """Those that were added later, and that older files lack until a relayout."""
    former_names: Mapping[str, str] = {}
    """Today's name for each earlier name of a column."""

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
    rows: int = 0
    version: int = 0
    """The commit that last changed its rows; 0 if it was lost with the table's whole log."""
    loaded_in: int = 0
    """The commit that wrote it, if someone else has changed its rows since."""
    is_lost: bool = False
    """Whether someone undid its commit, so that it must be loaded again."""
    is_retracted: bool = False
    """Whether its rows were taken out, to stay out until its input changes."""
    side_files: tuple[str, ...] = ()
    """The files beside the table that belong to it, relative to the warehouse: rejects and delete markers."""


class Forward(Stored):
    """A change of definition that left the earlier rows as they were."""

    start: str
    """The key of the first period that it holds for."""
    settings: tuple[str, ...]
    version: int = 0


class Deletion(Stored):
    """Rows that were deleted by a condition."""

    id: str
    """The same in the tables downstream that have followed it."""
    where: str
    """In the table's own column names. Empty if its rows cannot be told by them."""
    through: str
    """The key of the newest period that the table held. Later batches may bring such rows again."""
    is_followed: bool = False
    """Whether it was made upstream, so that this table's input lacks the rows too."""
    is_exact: bool = True
    """False where the table must also compute again the batches that its input has lost rows of."""
    batches: Mapping[str, int] = {}
    """Those that lost rows, each with the version that it had before."""
    version: int = 0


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
    forwards: tuple[Forward, ...] = ()
    adopted_through: str = ""
    """The key of the last period that another job wrote. Its rows are all in the batch of that key."""
    born_after: tuple[str, ...] = ()
    """The ids of the deletions that its input had made before all of its rows were computed."""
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
    keeps_batches: bool = False
    """Whether the batches count as unchanged, so that no table takes them in again."""
    keeps_definition: bool = False
    """Whether the writer's definition counts as unchanged, as it does where only its inputs' names differ."""
    adds_empty_columns: bool = False
    """Whether it adds columns that are null, so that a rerun of a period has them to fill in."""
    deletion: Deletion | None = None
    expires: Mapping[str, tuple[str, ...]] = {}
    """What this commit adds to the state's `expired`."""
    renamed_columns: Mapping[str, str] = {}
    changes_rows: bool = True
    """False where the same rows only move to other files."""

    @property
    def changes_data(self) -> bool:
        """Whether the tables downstream must follow it."""
        return self.writer_name is not None and not self.keeps_batches

    @property
    def side_add(self) -> list[str]:
        return self.writer.side_files
