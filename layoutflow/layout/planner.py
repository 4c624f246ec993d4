"""Decides where to cut a partition's rows into files, and packs work into tasks. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np

from layoutflow.layout.data_file import DataFile

SMALL, OVERSIZED = 0.5, 2.0
TOLERANCE = 0.2
"""How far from the target 95% of a large partition's files may be, as a share of it."""
EVEN_FROM_TARGETS = 4
"""A partition counts as large from this many times the target."""


@dataclass(frozen=True)
class FileTarget:
    """The size that files should have, and the rules that judge files by it."""

    bytes: int
    max_rows: int | None = None

    def is_small(self, file: DataFile) -> bool:
        """Whether `file` is under half full, counting both its bytes and its share of `max_rows`."""
        return file.bytes / self.bytes + (file.rows / self.max_rows if self.max_rows else 0) < SMALL

    def is_oversized(self, file: DataFile) -> bool:
        return file.bytes > OVERSIZED * self.bytes and file.rows != 1

    def is_broken_by(self, partition: Sequence[DataFile]) -> bool:
        """Whether a partition has an oversized file, or more than one small file."""
        return sum(map(self.is_small, partition)) > 1 or any(map(self.is_oversized, partition))

    def is_missed_by(self, partition: Sequence[DataFile]) -> bool:
        """Whether a freshly written partition should be cut again."""
        if self.is_broken_by(partition):
            return True
        if self.max_rows or sum(file.bytes for file in partition) < EVEN_FROM_TARGETS * self.bytes:
            return False
        return sum(abs(file.bytes / self.bytes - 1) > TOLERANCE for file in partition) > 0.05 * len(partition)


@dataclass(frozen=True)
class Profile:
    """How a partition's size, on disk or in memory, grows with its rows.

    `bytes[i]` is the estimated size of the first `rows[i]` rows. Both lists start at 0, and growth is linear in
    between.
    """

    rows: Sequence[int]
    bytes: Sequence[float]

    def cuts(self, target: FileTarget) -> list[int]:
        """The row positions, from 0 to the row count, between which files of equal size lie."""
        row_count = self.rows[-1]
        if self.bytes[-1] < 1.5 * target.bytes and row_count <= (target.max_rows or row_count):
            return [0, row_count]
        cuts = self._even_cuts(self.bytes, round(self.bytes[-1] / target.bytes))
        if target.max_rows and max(np.diff(cuts)) > target.max_rows:
            fill = np.maximum(np.diff(self.bytes) / target.bytes, np.diff(self.rows) / target.max_rows)
            filled = [0.0, *np.cumsum(fill)]
            cuts = self._even_cuts(filled, ceil(filled[-1] - 1e-9))
        return cuts

    def _even_cuts(self, weight: Sequence[float], file_count: int) -> list[int]:
        positions = np.interp(np.linspace(0, weight[-1], max(file_count, 1) + 1), weight, self.rows)
        return sorted({0, self.rows[-1], *np.floor(positions + 0.5 + 1e-6).astype(int).tolist()})

    def corrected(self, cuts: Sequence[int], actual_bytes: Sequence[int]) -> Profile:
        """This profile, scaled so that it predicts the sizes that `cuts` really gave."""
        rows = np.union1d(self.rows, cuts)
        estimated = np.interp(rows, self.rows, self.bytes)
        at_cuts = np.interp(cuts, self.rows, self.bytes)
        return Profile(rows.tolist(), np.interp(estimated, at_cuts, np.cumsum([0, *actual_bytes])).tolist())


def pack_in_order(costs: Sequence[float], budget: float) -> list[range]:
    """Groups neighbouring items into tasks that cost about `budget` each. A task is a range of positions in `costs`."""
    starts, filled = [], float("inf")
    for index, cost in enumerate(costs):
        if filled + cost / 2 > budget:
            starts.append(index)
            filled = 0
        filled += cost
    return [range(*bounds) for bounds in pairwise([*starts, len(costs)])]


def pack(costs: Sequence[float], parallelism: int, least: float, most: float) -> list[range]:
    """Groups neighbouring items into a few tasks for each core, with a budget between `least` and `most`.

    The costliest task comes first, so that the cores finish together.
    """
    budget = min(max(sum(costs) / (3 * parallelism), least), most)
    return sorted(pack_in_order(costs, budget), key=lambda run: -sum(costs[run.start : run.stop]))
