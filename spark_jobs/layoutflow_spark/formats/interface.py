"""What a table format does through Spark. The JVM-free half of a format is `layoutflow.formats.snapshot`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession

from layoutflow.formats.records import Record
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.staging import Staging
from layoutflow.formats.table_state import TableState
from layoutflow.model.layout import Layout
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.replacement import Replacement
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.metastore import Entry

DELETED, OUTDATED = "_layoutflow_deleted", "_layoutflow_outdated"


class Upsert(NamedTuple):
    """The rows of a merge, one for each key."""

    rows: DataFrame
    """With `columns`, DELETED where the key is to go, and OUTDATED where a key that is gone must stay gone."""
    columns: Mapping[str, str]
    keys: Sequence[str]
    order: Sequence[str]
    """The columns that say which row is newer. A stored row that is greater in them stays."""


class SparkFormat(ABC):
    """Each format has a module of its name in this package, whose FORMAT is one of these.

    The methods that are not abstract serve features that validation allows only to formats which have them.
    """

    @abstractmethod
    def read(self, spark: SparkSession, table: TableInput) -> DataFrame:
        """The partitions of a table that a step reads, at the commit that its plan saw."""

    @abstractmethod
    def declare(self, entry: Entry, table: TableInput, since: int) -> None:
        """Brings a metastore's entry up to date. It knew the table as of commit `since`."""

    def read_snapshot(self, spark: SparkSession, snapshot: Snapshot) -> DataFrame:
        """Reads all of a table, whoever wrote it."""
        raise NotImplementedError

    def write_rows(
        self, engine: Engine, change: Change, staging: Staging, record: Record, replacement: Replacement
    ) -> TableState:
        """Commits the rows of the staged files through the format's own writer, where the files cannot go in."""
        raise NotImplementedError

    def upsert(self, engine: Engine, change: Change, staging: Staging, record: Record, upsert: Upsert) -> TableState:
        """Merges the rows into the table by key, in one commit."""
        raise NotImplementedError

    def delete_rows(
        self, engine: Engine, change: Change, staging: Staging, record: Record, condition: str
    ) -> TableState:
        """Deletes the rows that meet a SQL condition, in one commit."""
        raise NotImplementedError

    def optimize(self, engine: Engine, snapshot: Snapshot, layout: Layout, folders: Collection[str]) -> None:
        """Has the format compact these partitions itself, in the layout's Z-order or clustering."""
        raise NotImplementedError

    def cluster(self, engine: Engine, snapshot: Snapshot, columns: Sequence[str]) -> None:
        """Declares the columns that `optimize` clusters by."""
        raise NotImplementedError

    def vacuum(self, engine: Engine, snapshot: Snapshot, hours: float) -> None:
        """Deletes the files that no version of the last `hours` needs."""
        raise NotImplementedError
