"""The last pass: the rows of each planned file are encoded, and the file is checked."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import TableError, TransientError
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.model import locations
from layoutflow.model.periods import key_of
from layoutflow.stores.registry import table_storage_for
from layoutflow_spark.write.checksum import checksum
from layoutflow_spark.write.encoding import ROW_GROUP_BYTES, encode
from layoutflow_spark.write.exchange.interface import RowsOf
from layoutflow_spark.write.planned_file import PlannedFile
from layoutflow_spark.write.spec import WriteSpec

MAX_GROUPS_AT_ONCE = 16


class StagedFile(NamedTuple):
    file: DataFile
    checksum: int = 0
    statistics: str | None = None


def encoded_size(spec: WriteSpec, batches: Iterable[pa.RecordBatch]) -> int:
    """Returns the bytes that these rows would take on disk, with the real codec."""
    sink = pa.MockOutputStream()
    encode(sink, batches, spec)
    return int(sink.size())


def measure_samples(spec: WriteSpec, samples: Sequence[PlannedFile], rows_of: RowsOf) -> list[int]:
    return [encoded_size(spec, batches) for batches in rows_of(samples)]


def write_files(spec: WriteSpec, planned: Sequence[PlannedFile], rows_of: RowsOf) -> list[StagedFile]:
    def write_group(files: Sequence[PlannedFile]) -> list[StagedFile]:
        return [_write_file(file, batches, spec) for file, batches in zip(files, rows_of(files), strict=True)]

    storage = table_storage_for(spec.staging)
    groups = [list(files) for _, files in groupby(planned, key=lambda file: file.group)]
    # On an object store, small files take the time of their requests: as many are written at once as memory allows.
    largest = max((sum(file.raw_bytes for file in files) for files in groups), default=0)
    at_once = min(MAX_GROUPS_AT_ONCE, int(ROW_GROUP_BYTES / (largest + 1)))
    staged = [done for files in storage.prefetch(write_group, groups, at_once) for done in files]
    storage.sync(f"{spec.staging}/{locations.name(done.file.path)}" for done in staged)
    return staged


def write_empty_files(spec: WriteSpec, folders: Iterable[str]) -> list[StagedFile]:
    """One file without rows for each of these partitions."""
    planned = [PlannedFile(folder, None, 0, 0, 0, 0, 0) for folder in sorted(folders)]
    return write_files(spec, planned, lambda files: [()] * len(files))


def _write_file(planned: PlannedFile, batches: Iterable[pa.RecordBatch], spec: WriteSpec) -> StagedFile:
    # A name for each attempt, so that a lost task which lives on cannot touch its retry's file.
    target = planned.path(uuid.uuid4().hex, spec)
    path, storage = f"{spec.staging}/{locations.name(target)}", table_storage_for(spec.staging)
    starts: set[date] = set()

    def noting_batches() -> Iterator[pa.RecordBatch]:
        for rows in batches:
            starts.update(pc.unique(rows[BATCH_COLUMN]).to_pylist() if spec.tracks_batches else ())
            yield rows

    with storage.open_output(path) as sink:
        encode(sink, noting_batches(), spec)
    with storage.open(path) as source:
        written = spec.style.open(source)
        footer, row_count = written.metadata, planned.row_count
        if footer.num_rows != row_count:
            raise TransientError(
                f"{path} has {footer.num_rows:,} rows instead of {row_count:,}. Nothing was published.",
                code="incomplete_write",
            )
        if spec.style.template and not spec.style.template.is_followed_by(source):
            raise TableError(
                f"{path} does not have the originals' schema and footer keys. Nothing was changed.",
                code="verification_failed",
            )
        total = 0
        if spec.has_checksum and written.schema_arrow.equals(spec.file_schema):
            total = sum(map(checksum, written.iter_batches(16_384, use_threads=False)))
        file = DataFile(target, source.size(), row_count, tuple(sorted(map(key_of, starts))))
    return StagedFile(file, total, spec.file_statistics(footer, spec.file_schema) if spec.file_statistics else None)
