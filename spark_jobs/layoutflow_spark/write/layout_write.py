"""On the driver: turns a spill into planned files, has them written, and cuts again where the estimate missed."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from math import ceil
from typing import TypeVar

import numpy as np

from layoutflow.errors import DataError
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.planner import Profile, pack
from layoutflow.results import WriteSummary
from layoutflow.sizes import KIB, MIB
from layoutflow_spark.engine import Engine
from layoutflow_spark.write.blocks import Block, raw_bytes
from layoutflow_spark.write.encoding import ROW_GROUP_BYTES
from layoutflow_spark.write.ordering import range_boundaries
from layoutflow_spark.write.parquet_files import (
    PlannedFile,
    SegmentSlice,
    StagedFile,
    measure_samples,
    write_files,
)
from layoutflow_spark.write.partitioned import require_few_partitions
from layoutflow_spark.write.spec import WriteSpec
from layoutflow_spark.write.spill import BUFFER_BYTES, GroupKey, Spill, spill_ranges

SORT_BYTES = 192 * MIB
"""The most that a task sorts at once. Larger groups are cut into key ranges of a third of this."""
FILE_COST_BYTES = 256 * KIB
MAX_RECUTS = 6
Result = TypeVar("Result")


@dataclass
class _Group:
    """The rows of one partition or bucket, in the order in which files take them."""

    key: GroupKey
    segments: Sequence[tuple[Block, ...]]

    def __post_init__(self) -> None:
        self.rows = [0, *accumulate(sum(block.rows for block in segment) for segment in self.segments)]
        self.raw = [0, *accumulate(map(raw_bytes, self.segments))]
        self.profile = Profile(self.rows, self.raw)
        self.cuts = [0, self.rows[-1]]

    def file(self, number: int, start: int, stop: int) -> PlannedFile:
        slices = [
            SegmentSlice(self.segments[at], max(start - self.rows[at], 0), min(stop, self.rows[at + 1]) - self.rows[at])
            for at in range(bisect_right(self.rows, start) - 1, bisect_right(self.rows, stop - 1))
        ]
        sizes = (self.raw[-1], self.profile.bytes[-1])
        if stop - start < self.rows[-1]:
            raw, estimated = (
                np.interp([start, stop], self.rows, self.raw),
                np.interp([start, stop], self.profile.rows, self.profile.bytes),
            )
            sizes = (raw[1] - raw[0], estimated[1] - estimated[0])
        return PlannedFile(*self.key, number, slices, *sizes)

    def files(self) -> list[PlannedFile]:
        return [self.file(number, start, stop) for number, (start, stop) in enumerate(pairwise(self.cuts))]

    def sample(self, target_bytes: int) -> PlannedFile:
        """The rows to encode for an estimate: a tenth, from the middle, and at most a row group."""
        most = ROW_GROUP_BYTES if self.raw[-1] > 8 * target_bytes else ROW_GROUP_BYTES // 4
        share = min(1.0, min(max(self.raw[-1] / 10, MIB), most) / self.raw[-1])
        count = max(1, round(self.rows[-1] * share))
        start = (self.rows[-1] - count) // 2
        return self.file(0, start, start + count)


class TooManyFilesError(DataError):
    """A plan has more files than its spec allows."""


class LayoutWrite:
    """Plans the files of a spill when it is made. `write` then stages them."""

    def __init__(self, engine: Engine, spec: WriteSpec, spill: Spill) -> None:
        require_few_partitions(len(spill.folders), spec)
        self._spec = replace(spec, columns_with_nan=frozenset(spill.columns_with_nan))
        self._progress = engine.progress
        self._workers = engine.workers(sum(map(raw_bytes, spill.blocks.values())) // 4)
        self._groups = self._ordered(spill)
        self._estimate()
        self._planned = [file for group in self._groups for file in group.files()]
        self._recut: set[GroupKey] = set()
        self._require_few_files(len(self._planned))

    def write(self) -> list[StagedFile]:
        staged: dict[GroupKey, list[StagedFile]] = {}
        groups, planned = self._groups, self._planned
        for attempt in range(MAX_RECUTS + 1):
            self._progress(
                f"writing {len(planned):,} file(s) in {len({file.folder for file in planned}):,} partition(s)"
            )
            staged |= {group.key: [] for group in groups}
            for file, done in zip(planned, self._run(write_files, planned), strict=True):
                staged[file.folder, file.slot].append(done)
            groups = [group for group in groups if attempt < MAX_RECUTS and self._cut_again(group, staged[group.key])]
            if not groups:
                break
            planned = [file for group in groups for file in group.files()]
            self._require_few_files(len(planned))
        return [done for files in staged.values() for done in files]

    def forecast(self) -> list[DataFile]:
        return [
            DataFile(file.path("planned", self._spec), round(file.estimated_bytes), file.row_count)
            for file in self._planned
        ]

    def summary(self, staged: Sequence[StagedFile] = ()) -> WriteSummary:
        folders: dict[str, list[float]] = defaultdict(list)
        for file in self._planned:
            folders[file.folder].append(file.estimated_bytes)
        largest = sorted(folders, key=lambda folder: -sum(folders[folder]))[:10]
        return WriteSummary(
            partitions=len(folders),
            planned_files=len(self._planned),
            planned_bytes=round(sum(map(sum, folders.values()))),
            files=len(staged),
            bytes=sum(done.file.bytes for done in staged),
            recut_partitions=len(self._recut),
            largest=tuple((folder, len(folders[folder]), round(sum(folders[folder]))) for folder in largest),
        )

    def _require_few_files(self, count: int) -> None:
        if count > self._spec.file_limit:
            raise TooManyFilesError(
                f"The layout gives {count:,} files, and the limit is {self._spec.file_limit:,}. Use fewer "
                "partitions or buckets, or larger files. If you do want them, raise layout.file_limit.",
                code="layout_limit",
            )

    def _ordered(self, spill: Spill) -> list[_Group]:
        if not self._spec.row_order:
            return [_Group(key, [(block,) for block in blocks]) for key, blocks in spill.blocks.items()]
        large = {
            key: blocks
            for key, blocks in spill.blocks.items()
            if raw_bytes(blocks) > SORT_BYTES and spill.key_samples[key]
        }
        ranges = self._by_key_range(large, spill)
        return [_Group(key, ranges.get(key) or [tuple(blocks)]) for key, blocks in spill.blocks.items()]

    def _by_key_range(
        self, large: Mapping[GroupKey, list[Block]], spill: Spill
    ) -> dict[GroupKey, list[tuple[Block, ...]]]:
        keys, tasks = [], []
        for key, blocks in large.items():
            boundaries = range_boundaries(spill.key_samples[key], ceil(3 * raw_bytes(blocks) / SORT_BYTES), self._spec)
            for run in pack([block.raw_bytes for block in blocks], 1, 2 * BUFFER_BYTES, 2 * BUFFER_BYTES):
                keys.append(key)
                tasks.append((blocks[run.start : run.stop], boundaries))
        ranges: dict[GroupKey, dict[int, list[Block]]] = {key: defaultdict(list) for key in large}
        for key, parts in zip(keys, self._workers.map(partial(spill_ranges, self._spec), tasks), strict=True):
            for number, blocks in parts:
                ranges[key][number] += blocks
        return {key: [tuple(found[number]) for number in sorted(found)] for key, found in ranges.items()}

    def _estimate(self) -> None:
        """Estimates each group's size on disk from samples, and cuts it into files.

        Parquet is hardly ever larger than its rows in memory, so a group under one file's size needs no sample.
        """
        target = self._spec.target
        sampled = [group for group in self._groups if group.key[1] is None and group.raw[-1] > 1.4 * target.bytes]
        samples = [group.sample(target.bytes) for group in sampled]
        if samples:
            sizes = self._run(measure_samples, samples)
        elif self._groups:
            # One block tells enough for the report, and is not worth a job.
            block = max(self._groups, key=lambda group: group.raw[-1]).segments[0][0]
            samples = [_Group(("", None), [(block,)]).sample(target.bytes)]
            sizes = measure_samples(self._spec, samples)
        else:
            return
        usual = sum(sizes) / sum(sample.raw_bytes for sample in samples)
        ratios = {
            group.key: size / sample.raw_bytes for group, sample, size in zip(sampled, samples, sizes, strict=False)
        }
        for group in self._groups:
            ratio = ratios.get(group.key, min(usual, 1.0) if len(self._groups) > 1 else usual)
            group.profile = Profile(group.rows, [raw * ratio for raw in group.raw])
            if group.key[1] is None:
                group.cuts = group.profile.cuts(target)

    def _cut_again(self, group: _Group, staged: Sequence[StagedFile]) -> bool:
        files, tried = [done.file for done in staged], group.cuts
        if group.key[1] is not None or not self._spec.target.is_missed_by(files):
            return False
        group.profile = group.profile.corrected(tried, [file.bytes for file in files])
        group.cuts = group.profile.cuts(self._spec.target)
        self._recut |= {group.key} if group.cuts != tried else set()
        return group.cuts != tried

    def _run(
        self, function: Callable[[WriteSpec, Sequence[PlannedFile]], list[Result]], files: Sequence[PlannedFile]
    ) -> list[Result]:
        runs = pack(
            [file.raw_bytes + FILE_COST_BYTES for file in files], self._workers.parallelism, 16 * MIB, 1024 * MIB
        )
        results = self._workers.map(partial(function, self._spec), [files[run.start : run.stop] for run in runs])
        return [
            result
            for _, part in sorted(zip(runs, results, strict=True), key=lambda pair: pair[0].start)
            for result in part
        ]
