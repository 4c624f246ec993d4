"""What the write tasks need to know, in plain types that executors can load."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.layout.planner import FileTarget
from layoutflow_spark.read.scans import POSITION

SLOT_COLUMN = "_layoutflow_slot"
"""Set by Spark where it has placed the rows already: the bucket, or the task under `distribute`."""
READ_WEIGHT, KEPT_WEIGHT = "_layoutflow_read", "_layoutflow_kept"
"""How many input rows an output row stands for, with and without duplicates."""
HIDDEN_COLUMNS = (SLOT_COLUMN, POSITION, READ_WEIGHT, KEPT_WEIGHT)


@dataclass(frozen=True)
class FileStyle:
    """How values are stored. The defaults are Spark's, with TIMESTAMP_MICROS."""

    compression: str = "snappy"
    int96_unit: Literal["us", "ns"] | None = None
    """Set where timestamps are INT96: the unit in which they are held in memory."""
    small_decimals_as_integers: bool = True
    keeps_arrow_schema: bool = False
    metadata: Mapping[bytes, bytes] = field(default_factory=dict)
    descending: frozenset[str] = frozenset()
    nulls_last: frozenset[str] = frozenset()


@dataclass(frozen=True)
class WriteSpec:
    staging: str
    schema: pa.Schema
    """With the partition columns."""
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
    has_checksum: bool = False
    columns_with_nan: frozenset[str] = frozenset()

    @cached_property
    def file_schema(self) -> pa.Schema:
        return pa.schema([column for column in self.schema if column.name not in self.partition_by])
