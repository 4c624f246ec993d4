"""The interface that every exchange of rows offers to the steps and to the writer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from layoutflow.layout.planner import Profile
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import ReadCounts, Scan
from layoutflow_spark.tasks import Workers
from layoutflow_spark.write.planned_file import GroupKey, PlannedFile
from layoutflow_spark.write.spec import WriteSpec

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

RowsOf = Callable[[Sequence[PlannedFile]], Iterable[Iterable[pa.RecordBatch]]]
"""Gives the rows of each of these files in turn, in the spec's order. Several threads of a task may call it at once."""
type FileTask[Result] = Callable[[Sequence[PlannedFile], RowsOf], Result]


@dataclass
class Totals:
    """What was counted while rows entered an exchange."""

    folders: set[str] = field(default_factory=set)
    """Empty in a task's totals, since every task may have rows of every folder."""
    row_count: int = 0
    raw_bytes: int = 0
    """The rows' size in memory."""
    rows_by_batch: Counter[str] = field(default_factory=Counter)
    weights: Counter[str] = field(default_factory=Counter)
    """The sums of READ_WEIGHT and KEPT_WEIGHT."""
    checksums: Counter[str] = field(default_factory=Counter)
    """The checksum of each folder's rows, if the spec asks for them."""
    columns_with_nan: set[str] = field(default_factory=set)
    read_counts: ReadCounts = field(default_factory=ReadCounts)
    observed: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, parts: Iterable[Totals], groups: Iterable[GroupKey]) -> Totals:
        whole = cls({folder for folder, _ in groups})
        for part in parts:
            whole.row_count += part.row_count
            whole.raw_bytes += part.raw_bytes
            whole.rows_by_batch.update(part.rows_by_batch)
            whole.weights.update(part.weights)
            whole.checksums.update(part.checksums)
            whole.columns_with_nan |= part.columns_with_nan
            whole.read_counts.add(part.read_counts)
            whole.observed += part.observed
        return whole


class Exchange(ABC):
    """Holds the rows of one write between the tasks that read them and the tasks that encode them.

    A step adds rows, which are read at once. The writer then calls `arrange`, plans files, and has
    tasks run over them. A file must get the same rows however often it is asked for, since tasks are retried.
    """

    def __init__(self, engine: Engine, spec: WriteSpec) -> None:
        self._engine, self.spec = engine, spec
        self.totals = Totals()
        """The totals of all rows so far. Adding rows replaces this object, so one taken earlier stays as it was."""
        engine.held.callback(self.close)

    @property
    def workers(self) -> Workers:
        """Where the work on the rows that it holds runs."""
        return self._engine.workers(self.totals.raw_bytes // 4)

    @abstractmethod
    def add_scans(self, scans: Sequence[Scan], workers: Workers) -> None:
        """Takes the rows of each scan, in a task of its own."""

    @abstractmethod
    def add_frame(self, frame: DataFrame, is_small: bool = False) -> DataFrame:
        """Takes a query's rows. Returns the frame that ran, whose plan has the query's metrics.

        `is_small` says that the driver may collect them.
        """

    @abstractmethod
    def arrange(self) -> Mapping[GroupKey, Profile]:
        """Fixes the order of each group's rows, and returns how their size in memory grows along it."""

    @abstractmethod
    def few_rows(self, group: GroupKey) -> tuple[pa.RecordBatch, int]:
        """Brings some megabytes of a group to the driver. Returns them sorted, with their raw bytes."""

    @abstractmethod
    def map[Result](self, function: FileTask[Result], tasks: Sequence[Sequence[PlannedFile]]) -> list[Result]:
        """Calls `function` for each task's files, where it can get their rows. Returns the results in that order."""

    @abstractmethod
    def close(self) -> None:
        """Frees the room that the rows take. It may be called again."""
