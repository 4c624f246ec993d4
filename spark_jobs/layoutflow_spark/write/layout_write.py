"""On the driver: plans the files of an exchange's rows, has them written, and cuts again where the estimate missed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from layoutflow.errors import DataError
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.planner import Profile, pack
from layoutflow.results import WriteSummary
from layoutflow.sizes import KIB, MIB
from layoutflow_spark.engine import Engine
from layoutflow_spark.write.encoding import ROW_GROUP_BYTES
from layoutflow_spark.write.exchange.interface import Exchange, RowsOf
from layoutflow_spark.write.parquet_files import StagedFile, encoded_size, measure_samples, write_files
from layoutflow_spark.write.partitioned import require_few_partitions
from layoutflow_spark.write.planned_file import GroupKey, PlannedFile
from layoutflow_spark.write.spec import WriteSpec

FILE_COST_BYTES = 256 * KIB
MAX_RECUTS = 6


@dataclass
class _Group:
    """The rows of one partition or bucket, in the order in which files take them."""

    key: GroupKey
    in_memory: Profile

    def __post_init__(self) -> None:
        self.rows, self.raw = self.in_memory.rows, self.in_memory.bytes
        self.profile = self.in_memory
        self.cuts = [0, self.rows[-1]]

    def file(self, number: int, start: int, stop: int) -> PlannedFile:
        sizes = (self.raw[-1], self.profile.bytes[-1])
        if stop - start < self.rows[-1]:
            raw, estimated = (
                np.interp([start, stop], self.rows, self.raw),
                np.interp([start, stop], self.profile.rows, self.profile.bytes),
            )
            sizes = (raw[1] - raw[0], estimated[1] - estimated[0])
        return PlannedFile(*self.key, number, start, stop, *sizes)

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
    """Plans the files of an exchange's rows when it is made. `write` then stages them."""

    def __init__(self, engine: Engine, exchange: Exchange) -> None:
        require_few_partitions(len(exchange.totals.folders), exchange.spec)
        self._spec = replace(exchange.spec, columns_with_nan=frozenset(exchange.totals.columns_with_nan))
        self._exchange, self._progress = exchange, engine.progress
        self._groups = [_Group(key, in_memory) for key, in_memory in exchange.arrange().items()]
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
                staged[file.group].append(done)
            groups = [group for group in groups if attempt < MAX_RECUTS and self._cut_again(group, staged[group.key])]
            if not groups:
                break
            planned = [file for group in groups for file in group.files()]
            self._require_few_files(len(planned))
        self._exchange.close()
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
            # A few rows tell enough for the report.
            largest = max(self._groups, key=lambda group: group.raw[-1])
            rows, raw_bytes = self._exchange.few_rows(largest.key)
            sample = _Group(largest.key, Profile([0, len(rows)], [0, raw_bytes])).sample(target.bytes)
            samples, sizes = [sample], [encoded_size(self._spec, [rows.slice(sample.start, sample.row_count)])]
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

    def _run[Result](
        self, function: Callable[[WriteSpec, Sequence[PlannedFile], RowsOf], list[Result]], files: Sequence[PlannedFile]
    ) -> list[Result]:
        costs = [file.raw_bytes + FILE_COST_BYTES for file in files]
        runs = pack(costs, self._exchange.workers.parallelism, 16 * MIB, 1024 * MIB)
        results = self._exchange.map(partial(function, self._spec), [files[run.start : run.stop] for run in runs])
        return [
            result
            for _, part in sorted(zip(runs, results, strict=True), key=lambda pair: pair[0].start)
            for result in part
        ]
