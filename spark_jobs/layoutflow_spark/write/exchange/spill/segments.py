"""Reads a planned file's rows back from the spill, in order."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from layoutflow_spark.write.exchange.spill.blocks import Block, read_blocks
from layoutflow_spark.write.ordering import sort_order
from layoutflow_spark.write.planned_file import PlannedFile
from layoutflow_spark.write.spec import WriteSpec

Segment = tuple[Block, ...]
"""Blocks that are sorted together, or one block where there is no order."""


class SegmentSlice(NamedTuple):
    """Some rows of a segment."""

    segment: Segment
    start: int
    stop: int


class SegmentReader:
    """Reads and sorts segments, and caches the last one, since the next file usually starts in it."""

    def __init__(self, spec: WriteSpec) -> None:
        self._spec = spec
        self._load = lru_cache(maxsize=1)(self._read)

    def _read(self, segment: Segment) -> tuple[pa.RecordBatch, pa.Array | None]:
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


def rows_of(
    spec: WriteSpec, slices: Mapping[PlannedFile, Sequence[SegmentSlice]], files: Sequence[PlannedFile]
) -> Iterator[Iterator[pa.RecordBatch]]:
    reader = SegmentReader(spec)
    return (reader.rows(slices[file]) for file in files)
