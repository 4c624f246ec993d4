"""What the write tasks need to know, in plain types that executors can load."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.layout.parquet.footer import FooterTemplate
from layoutflow.layout.parquet.row_groups import open_in_microseconds
from layoutflow.layout.planner import FileTarget
from layoutflow_spark.read.scans import POSITION, Rows

SLOT_COLUMN = "_layoutflow_slot"
"""Set by Spark where it has placed the rows already: the bucket, or the task under `distribute`."""
READ_WEIGHT, KEPT_WEIGHT = "_layoutflow_read", "_layoutflow_kept"
"""How many input rows an output row stands for, with and without duplicates."""
HIDDEN_COLUMNS = (SLOT_COLUMN, POSITION, READ_WEIGHT, KEPT_WEIGHT)


@dataclass(frozen=True)
class FileStyle:
    """How values are stored. The defaults are Spark's, with TIMESTAMP_MICROS."""

    compression: str = "snappy"
    template: FooterTemplate | None = None
    """The footer of the files that these replace. Rows are then held in its `plain_schema`."""
    footer_keys: tuple[tuple[bytes, bytes], ...] = ()
    bloom_filters: frozenset[tuple[str, ...]] = frozenset()
    """The paths of the columns that get a Bloom filter."""
    packings: frozenset[tuple[tuple[str, ...], str]] = frozenset()
    """The path and encoding of the columns that get one in place of a dictionary."""
    name_prefix: str = ""
    descending: frozenset[str] = frozenset()
    nulls_last: frozenset[str] = frozenset()

    def open(self, source: pa.NativeFile) -> pq.ParquetFile:
        """Opens a file so that it yields the types that the writer takes."""
        return self.template.open(source) if self.template else open_in_microseconds(source)

    @cached_property
    def int96_columns(self) -> frozenset[str]:
        columns = self.template.head.schema.children if self.template else ()
        return frozenset(column.name for column in columns if column.physical_type == "INT96")


@dataclass(frozen=True)
class WriteSpec:
    staging: str
    schema: pa.Schema
    """All of the table's columns, including those of the partitions."""
    target: FileTarget
    partition_limit: int
    file_limit: int
    partition_by: tuple[str, ...] = ()
    bucket_by: tuple[str, ...] = ()
    buckets: int | None = None
    row_order: tuple[str, ...] = ()
    style: FileStyle = field(default_factory=FileStyle)
    tracks_batches: bool = False
    file_statistics: Callable[[pq.FileMetaData, pa.Schema], str] | None = None
    """Turns a new file's footer into what the table's format records of it."""
    observer: Callable[[Iterable[Rows], list[Any]], Iterable[Rows]] | None = None
    """Each task's rows pass through it, and it adds what it has seen to the list, which is `Totals.observed`."""
    has_checksum: bool = False
    columns_with_nan: frozenset[str] = frozenset()

    @cached_property
    def file_schema(self) -> pa.Schema:
        return pa.schema([column for column in self.schema if column.name not in self.partition_by])
