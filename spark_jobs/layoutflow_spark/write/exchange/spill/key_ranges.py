"""Spills a sorted group again by key range, where it is too large to sort at once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil

import pyarrow as pa

from layoutflow.layout.planner import pack
from layoutflow.sizes import MIB
from layoutflow_spark.tasks import Workers
from layoutflow_spark.write.exchange.grouping import BUFFER_BYTES
from layoutflow_spark.write.exchange.spill.blocks import Block, SpillFile, raw_bytes, read_blocks
from layoutflow_spark.write.exchange.spill.segments import Segment
from layoutflow_spark.write.ordering import range_boundaries, range_ids
from layoutflow_spark.write.partitioned import split_by_code
from layoutflow_spark.write.planned_file import GroupKey
from layoutflow_spark.write.spec import WriteSpec

SORT_BYTES = 192 * MIB
"""The most that a task sorts at once. Larger groups are cut into key ranges of a third of this."""


def sortable_segments(
    spec: WriteSpec,
    groups: Mapping[GroupKey, Sequence[Block]],
    key_samples: Mapping[GroupKey, Sequence[pa.RecordBatch]],
    workers: Workers,
) -> dict[GroupKey, list[Segment]]:
    """Returns each group's segments, in the order of their keys."""
    large = {key: blocks for key, blocks in groups.items() if raw_bytes(blocks) > SORT_BYTES and key in key_samples}
    keys, tasks = [], []
    for key, blocks in large.items():
        boundaries = range_boundaries(key_samples[key], ceil(3 * raw_bytes(blocks) / SORT_BYTES), spec)
        for run in pack([block.raw_bytes for block in blocks], 1, 2 * BUFFER_BYTES, 2 * BUFFER_BYTES):
            keys.append(key)
            tasks.append((blocks[run.start : run.stop], boundaries))
    ranges: dict[GroupKey, dict[int, list[Block]]] = {key: defaultdict(list) for key in large}
    for key, parts in zip(keys, workers.map(partial(_spill_ranges, spec), tasks), strict=True):
        for number, blocks in parts:
            ranges[key][number] += blocks
    segments = {key: [tuple(found[number]) for number in sorted(found)] for key, found in ranges.items()}
    return {key: segments.get(key) or [tuple(blocks)] for key, blocks in groups.items()}


def _spill_ranges(spec: WriteSpec, task: tuple[Sequence[Block], pa.RecordBatch]) -> list[tuple[int, list[Block]]]:
    blocks, boundaries = task
    batch, file = pa.concat_batches(list(read_blocks(spec.staging, blocks))), SpillFile(spec)
    ranges = [
        (number, file.append(rows)) for number, _, rows in split_by_code(batch, range_ids(batch, boundaries, spec))
    ]
    file.close()
    return ranges
