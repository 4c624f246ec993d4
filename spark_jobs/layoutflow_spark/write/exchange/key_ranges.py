"""Cuts a sorted group into key ranges, where it is too large to sort at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil

import numpy as np
import pyarrow as pa

from layoutflow.sizes import KIB, MIB
from layoutflow_spark.write.exchange.blocks import Packed, packed
from layoutflow_spark.write.ordering import range_boundaries, range_ids
from layoutflow_spark.write.partitioned import split_by_code
from layoutflow_spark.write.planned_file import GroupKey
from layoutflow_spark.write.spec import WriteSpec

SORT_BYTES = 192 * MIB
"""The most that a task sorts at once. Larger groups are cut into key ranges of a third of this."""
SPLIT_BYTES = 128 * MIB
"""How much of a group a task deals among its key ranges at a time."""
BYTES_PER_SAMPLE = 512 * KIB


class KeySamples:
    """Sort keys drawn from a task's rows, in proportion to their bytes."""

    def __init__(self) -> None:
        self.groups: list[GroupKey] = []
        """That of each key."""
        self.keys: list[pa.RecordBatch] = []
        self._random = np.random.default_rng(0)

    def draw(self, group: GroupKey, rows: pa.RecordBatch, raw_bytes: int, spec: WriteSpec) -> None:
        if spec.row_order and (count := int(raw_bytes / BYTES_PER_SAMPLE + self._random.random())):
            self.keys.append(rows.select(spec.row_order).take(self._random.integers(len(rows), size=count)))
            self.groups += [group] * count

    def join_batches(self) -> None:
        """For the way to the driver, where a batch would cost far more than its few keys."""
        self.keys = [pa.concat_batches(self.keys)] if self.keys else []


def boundaries_of_large_groups(
    samples: Sequence[KeySamples], raw_bytes: Mapping[GroupKey, int], spec: WriteSpec
) -> dict[GroupKey, pa.RecordBatch]:
    positions: dict[GroupKey, list[int]] = defaultdict(list)
    for position, group in enumerate(group for part in samples for group in part.groups):
        if raw_bytes[group] > SORT_BYTES:
            positions[group].append(position)
    if not positions:
        return {}
    keys = pa.concat_batches([batch for part in samples for batch in part.keys])
    return {
        group: range_boundaries(keys.take(found), ceil(3 * raw_bytes[group] / SORT_BYTES), spec)
        for group, found in positions.items()
    }


def split_by_range(
    batches: Sequence[pa.RecordBatch], boundaries: pa.RecordBatch, spec: WriteSpec
) -> Iterator[tuple[int, Packed]]:
    """Yields the rows as blocks, each with the number of its range."""
    batch = pa.concat_batches(batches)
    for number, _, rows in split_by_code(batch, range_ids(batch, boundaries, spec)):
        yield from ((number, block) for block in packed(rows, spec))
