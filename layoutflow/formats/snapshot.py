"""The interface that every table format offers to plans, audits and writers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.formats.listing import Listing, PartitionFilter
from layoutflow.formats.records import Writer
from layoutflow.formats.staging import Staging
from layoutflow.formats.table_state import TableState
from layoutflow.layout.data_file import DataFile
from layoutflow.model import locations
from layoutflow.model.table_ref import TableRef
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo

FileStatistics = Callable[[pq.FileMetaData, pa.Schema], str]


class BatchFiles(NamedTuple):
    """The files that hold rows of some batches."""

    whole: set[DataFile]
    """Those that hold nothing else."""
    shared: set[DataFile]
    """Those that also hold other rows."""


@dataclass(frozen=True)
class Snapshot(ABC):
    """A table as of one commit. It may not exist yet, and another job may have written it."""

    ref: TableRef
    state: TableState
    """What our own commits have put into it, brought up to date with what others did."""
    is_pending: bool
    """Whether a commit is recorded but not yet in place. Only a snapshot that was opened read-only can say so."""

    format_name: ClassVar[str]
    compacts_in_commit: ClassVar[bool]
    """Whether a write also rewrites its partitions' small files. If not, a compaction follows it."""
    is_read_by_file: ClassVar[bool]
    """Whether pyarrow can read a pipeline's table of this format file by file, without Spark."""
    file_statistics: ClassVar[FileStatistics | None] = None
    """Turns a new file's footer into what its commit says of it. It runs on executors."""
    least_partition_bytes: ClassVar[int | None] = None
    """The partition size that the format's makers advise."""

    @property
    @abstractmethod
    def exists(self) -> bool:
        """Whether any commit has made the table."""

    @property
    @abstractmethod
    def files(self) -> Sequence[DataFile]:
        """The committed files. A file's `folder` names its partition."""

    @property
    @abstractmethod
    def commit_id(self) -> str:
        """A text that identifies this table and this commit, whoever made it."""

    @property
    @abstractmethod
    def commit_file(self) -> str:
        """The path of the file whose creation made this commit."""

    @abstractmethod
    def listing(self, wanted: PartitionFilter, written_in: int | None = None) -> Listing:
        """Lists the files that are really in storage. With `written_in`, only that commit's footers need reading."""

    @abstractmethod
    def has_later_commit(self) -> bool:
        """Whether someone has committed since this snapshot was taken."""

    @abstractmethod
    def has_changed_under(self, files: Collection[DataFile]) -> bool:
        """Whether a later commit may have spoiled a read of these files."""

    @abstractmethod
    def files_of(self, batches: Collection[str]) -> BatchFiles:
        """The files that hold rows of these batches."""

    @abstractmethod
    def foreign_file(self, writer_name: str) -> str | None:
        """The name of a file in the folder that another job wrote, if there is one."""

    @abstractmethod
    def staging(self) -> Staging:
        """A private folder for the files of the next commit, and the way to make that commit."""

    def batches_in(self, file: DataFile) -> Collection[str]:
        return file.batches

    @property
    def schema(self) -> pa.Schema | None:
        """All columns, where the format has a schema of its own that its files need not match."""
        return None

    @property
    def has_plain_files(self) -> bool:
        """Whether our writer may rewrite the table's files. If not, the format's own compaction must."""
        return True

    def can_rewrite(self, files: Collection[DataFile]) -> bool:
        """Whether each of these files holds just its live rows, so that our writer can replace it."""
        return self.has_plain_files

    def files_to_compact(self) -> tuple[Sequence[DataFile], Mapping[str, FileInfo]]:
        """The files that a compaction may pick from. Where no log tracks them, also how storage listed each."""
        return self.files, {}

    def with_other_files(self) -> Self:
        """This table with the files that another job has put in its folder, so that a commit can remove them.

        Raises if they are not plainly files of this table.
        """
        return self

    def require_replaceable(self, files: Collection[DataFile], not_bucketed: bool) -> None:  # noqa: B027
        """Raises if replacing these files would change what readers see, as where they go by the names."""

    @property
    def is_clustered(self) -> bool:
        return False

    def takes_files(self, columns: Mapping[str, str], partition_by: Sequence[str]) -> bool:
        """Whether our staged files can be committed as they are. If not, the format's writer must copy their rows."""
        return True

    def can_copy_rows(self, files: Collection[DataFile], columns: Mapping[str, str]) -> bool:
        """Whether our writer can copy the other rows of these files into a write of `columns`."""
        return True

    def rows_outside(self, file: DataFile, batches: Collection[str]) -> int:
        """How many rows of other batches a file has. It is asked only where `can_copy_rows` says no."""
        raise NotImplementedError

    def require_writable(self, columns: Mapping[str, str], partition_by: Sequence[str], rebuild: bool) -> None:  # noqa: B027
        """Raises if a write of these columns would undo what someone else did to the table."""

    def require_batches(self) -> None:  # noqa: B027
        """Raises if the table has rows that belong to no batch."""

    @property
    def path(self) -> str:
        """The folder that the paths of its files start from."""
        return self.ref.location

    def writer(self, name: str) -> Writer:
        return self.state.writers.get(name, Writer())


class JavaClass(NamedTuple):
    """A class of ours that is compiled against a format's packages, and that a Spark setting names."""

    name: str
    source: Path
    jar_name: str
    setting: str
    """The Spark setting that names the class, with a {scheme} field for the store."""


@dataclass(frozen=True)
class TableFormat:
    """How to recognize and open the tables of one format, and what Spark needs for them."""

    name: str
    holds: Callable[[TableRef], bool]
    open: Callable[[TableRef, bool], Snapshot]
    """Takes the table, and whether it may finish a pending commit."""
    packages: Sequence[str] = ()
    """Maven coordinates."""
    spark_conf: Mapping[str, str] = field(default_factory=dict)
    conditional_put: JavaClass | None = None
    """Makes the commits of the format's own Spark writer safe on a store that needs a conditional PUT."""


def first_data_file(folder: str) -> str | None:
    """The name of some file in or below `folder` that readers would take for data."""
    names = (file.path[len(folder) + 1 :] for file in storage_for(folder).walk(folder))
    return next((name for name in names if not locations.is_hidden(name)), None)
