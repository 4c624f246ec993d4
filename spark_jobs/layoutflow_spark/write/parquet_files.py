"""The last pass: each planned file is read from the spill, sorted and encoded."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import TableError, TransientError
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.hive_paths import file_name
from layoutflow.model import locations
from layoutflow.model.periods import key_of
from layoutflow.stores.registry import table_storage_for
from layoutflow_spark.write.blocks import Block, read_blocks
from layoutflow_spark.write.checksum import checksum
from layoutflow_spark.write.encoding import ROW_GROUP_BYTES, encode
from layoutflow_spark.write.ordering import sort_order
from layoutflow_spark.write.spec import WriteSpec

MAX_GROUPS_AT_ONCE = 16


class SegmentSlice(NamedTuple):
    """Some rows of a segment. A segment is blocks that are sorted together, or one block where there is no order."""

    segment: tuple[Block, ...]
    start: int
    stop: int


class PlannedFile(NamedTuple):
    folder: str
    slot: int | None
    """Its bucket, or its task under `distribute`."""
    number: int
    slices: Sequence[SegmentSlice]
    raw_bytes: float
    estimated_bytes: float

    @property
    def row_count(self) -> int:
        return sum(part.stop - part.start for part in self.slices)

    def path(self, unique: str, spec: WriteSpec) -> str:
        name = file_name(self.number, unique, self.slot if spec.buckets else None, spec.style.compression)
        return f"{self.folder}/{spec.style.name_prefix}{name}".lstrip("/")


class StagedFile(NamedTuple):
    file: DataFile
    checksum: int = 0
    statistics: str | None = None


class _Segments:
    """Reads and sorts segments, and caches the last one, since the next file usually starts in it."""

    def __init__(self, spec: WriteSpec) -> None:
        self._spec = spec
        self._load = lru_cache(maxsize=1)(self._read)

    def _read(self, segment: tuple[Block, ...]) -> tuple[pa.RecordBatch, "pa.Array | None"]:
        batches = list(read_blocks(self._spec.staging, segment))
        rows = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        return rows, pa.array(sort_order(rows, self._spec)) if self._spec.row_order else None

    def rows(self, slices: Sequence[SegmentSlice]) -> Iterator[pa.RecordBatch]:
        if not self._spec.row_order and len(slices) > 1:
            # Without an order each segment is one block, and blocks that are asked for together are read ahead.
            blocks = read_blocks(self._spec.staging, [block for part in slices for block in part.segment])
            yield from (rows.slice(start, stop - start) for rows, (_, start, stop) in zip(blocks, slices, strict=True))
            return
        for segment, start, stop in slices:
            rows, order = self._load(segment)
            yield rows.slice(start, stop - start) if order is None else rows.take(order[start:stop])


def measure_samples(spec: WriteSpec, samples: Sequence[PlannedFile]) -> list[int]:
    """Returns the bytes that each sample would take on disk, with the real codec and order."""
    segments, sizes = _Segments(spec), []
    for sample in samples:
        sink = pa.MockOutputStream()
        encode(sink, segments.rows(sample.slices), spec)
        sizes.append(sink.size())
    return sizes


def write_files(spec: WriteSpec, planned: Sequence[PlannedFile]) -> list[StagedFile]:
    def write_group(files: Sequence[PlannedFile]) -> list[StagedFile]:
        segments = _Segments(spec)
        return [_write_file(file, segments, spec) for file in files]

    storage = table_storage_for(spec.staging)
    groups = [list(files) for _, files in groupby(planned, key=lambda file: (file.folder, file.slot))]
    # On an object store, small files take the time of their requests: as many are written at once as memory allows.
    largest = max((sum(file.raw_bytes for file in files) for files in groups), default=0)
    at_once = min(MAX_GROUPS_AT_ONCE, int(ROW_GROUP_BYTES / (largest + 1)))
    staged = [done for files in storage.prefetch(write_group, groups, at_once) for done in files]
    storage.sync(f"{spec.staging}/{locations.name(done.file.path)}" for done in staged)
    return staged


def write_empty_files(spec: WriteSpec, folders: Iterable[str]) -> list[StagedFile]:
    """One file without rows for each of these partitions."""
    return write_files(spec, [PlannedFile(folder, None, 0, (), 0, 0) for folder in sorted(folders)])


def _write_file(planned: PlannedFile, segments: _Segments, spec: WriteSpec) -> StagedFile:
    # A name for each attempt, so that a lost task which lives on cannot touch its retry's file.
    target = planned.path(uuid.uuid4().hex, spec)
    path, storage = f"{spec.staging}/{locations.name(target)}", table_storage_for(spec.staging)
    starts: set[date] = set()

    def noting_batches() -> Iterator[pa.RecordBatch]:
        for rows in segments.rows(planned.slices):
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
