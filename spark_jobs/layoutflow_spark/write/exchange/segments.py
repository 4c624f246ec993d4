"""Segments: the blocks that are sorted together. A group is a row of segments, and a file a stretch of that."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from layoutflow.layout.planner import Profile
from layoutflow_spark.write.exchange.blocks import Block, read_blocks
from layoutflow_spark.write.ordering import sort_order
from layoutflow_spark.write.planned_file import PlannedFile
from layoutflow_spark.write.spec import WriteSpec

Segment = tuple[Block, ...]


class SegmentSlice[Reference](NamedTuple):
    """Some rows of a segment."""

    segment: Reference
    start: int
    stop: int


def profile_of(sizes: Iterable[tuple[int, int]]) -> Profile:
    """`sizes` has the rows and the raw bytes of each segment."""
    rows, raw_bytes = zip(*sizes, strict=True)
    return Profile([0, *accumulate(rows)], [0, *accumulate(raw_bytes)])


def slices_of[Reference](
    file: PlannedFile, segments: Sequence[Reference], profile: Profile
) -> list[SegmentSlice[Reference]]:
    starts = profile.rows
    return [
        SegmentSlice(segments[at], max(file.start - starts[at], 0), min(file.stop, starts[at + 1]) - starts[at])
        for at in range(bisect_right(starts, file.start) - 1, bisect_right(starts, file.stop - 1))
    ]


def in_order(rows: pa.RecordBatch, spec: WriteSpec) -> pa.RecordBatch:
    return rows.take(sort_order(rows, spec)) if spec.row_order else rows


def rows_of(
    spec: WriteSpec, slices: Mapping[PlannedFile, Sequence[SegmentSlice[Segment]]], files: Sequence[PlannedFile]
) -> Iterator[Iterator[pa.RecordBatch]]:
    @lru_cache(maxsize=1)  # The next file usually starts in the last segment.
    def load(segment: Segment) -> tuple[pa.RecordBatch, pa.Array | None]:
        batches = list(read_blocks(segment))
        rows = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        return rows, pa.array(sort_order(rows, spec)) if spec.row_order else None

    def rows_in(file: PlannedFile) -> Iterator[pa.RecordBatch]:
        for segment, start, stop in slices[file]:
            rows, order = load(segment)
            yield rows.slice(start, stop - start) if order is None else rows.take(order[start:stop])

    return map(rows_in, files)
