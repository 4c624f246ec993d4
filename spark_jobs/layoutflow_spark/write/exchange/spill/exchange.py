"""On the driver: keeps the index of the spilled blocks, and tells each task where its files' rows lie."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from layoutflow.layout.planner import Profile, pack
from layoutflow.stores.registry import storage_for
from layoutflow_spark.collecting import collected
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import Scan
from layoutflow_spark.tasks import Workers, map_frame
from layoutflow_spark.write.exchange.blocks import Block, raw_bytes, read_blocks
from layoutflow_spark.write.exchange.interface import Exchange, FileTask, Totals
from layoutflow_spark.write.exchange.key_ranges import SPLIT_BYTES, KeySamples, boundaries_of_large_groups
from layoutflow_spark.write.exchange.segments import Segment, SegmentSlice, in_order, profile_of, rows_of, slices_of
from layoutflow_spark.write.exchange.spill.spilling import Spill, Spiller
from layoutflow_spark.write.planned_file import GroupKey, PlannedFile
from layoutflow_spark.write.spec import WriteSpec

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class SpillExchange(Exchange):
    def __init__(self, engine: Engine, spec: WriteSpec) -> None:
        super().__init__(engine, spec)
        # A warehouse on disk has more room than the temporary folder, which may even be memory.
        is_on_disk = storage_for(spec.staging).is_disk
        self._scratch = None if is_on_disk else tempfile.mkdtemp(prefix="layoutflow-")
        self._spiller = Spiller(spec, self._scratch or spec.staging)
        self._blocks: dict[GroupKey, list[Block]] = defaultdict(list)
        self._key_samples: list[KeySamples] = []
        self._segments: dict[GroupKey, list[Segment]] = {}
        self._profiles: dict[GroupKey, Profile] = {}

    def add_scans(self, scans: Sequence[Scan], workers: Workers) -> None:
        self._add(workers.map(self._spiller.scan, scans))

    def add_frame(self, frame: DataFrame, is_small: bool = False) -> DataFrame:
        if is_small and (found := collected(frame)):
            executed, batches = found
            self._add([self._spiller.batches(batches)])
            return executed
        executed, spills = map_frame(self._spiller.batches, frame)
        self._add(spills)
        return executed

    def arrange(self) -> Mapping[GroupKey, Profile]:
        ranges = self._spill_by_key_range()
        for group, blocks in self._blocks.items():
            whole: list[Segment] = [tuple(blocks)] if self.spec.row_order else [(block,) for block in blocks]
            segments = self._segments[group] = ranges.get(group, whole)
            self._profiles[group] = profile_of((sum(b.rows for b in each), raw_bytes(each)) for each in segments)
        return self._profiles

    def few_rows(self, group: GroupKey) -> tuple[pa.RecordBatch, int]:
        block = self._segments[group][0][0]
        return in_order(next(read_blocks([block])), self.spec), block.raw_bytes

    def map[Result](self, function: FileTask[Result], tasks: Sequence[Sequence[PlannedFile]]) -> list[Result]:
        located = [
            {file: slices_of(file, self._segments[file.group], self._profiles[file.group]) for file in files}
            for files in tasks
        ]
        return self.workers.map(partial(_run_task, function, self.spec), located)

    def close(self) -> None:
        # The engine holds this object until the step ends, and a relayout has one for each part.
        self._blocks, self._segments, self._profiles, self._key_samples = defaultdict(list), {}, {}, []
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _add(self, spills: Iterable[Spill]) -> None:
        parts = [self.totals]
        for intake, groups in spills:
            parts.append(intake.totals)
            self._key_samples.append(intake.key_samples)
            for group, blocks in groups.items():
                self._blocks[group] += blocks
        self.totals = Totals.of(parts, self._blocks)

    def _spill_by_key_range(self) -> dict[GroupKey, list[Segment]]:
        """Returns the segments of each group that is too large to sort at once, in the order of their keys."""
        sizes = {group: raw_bytes(blocks) for group, blocks in self._blocks.items()}
        groups, tasks = [], []
        for group, boundaries in boundaries_of_large_groups(self._key_samples, sizes, self.spec).items():
            blocks = self._blocks[group]
            for run in pack([block.raw_bytes for block in blocks], 1, SPLIT_BYTES, SPLIT_BYTES):
                groups.append(group)
                tasks.append((blocks[run.start : run.stop], boundaries))
        ranges: dict[GroupKey, dict[int, list[Block]]] = {group: defaultdict(list) for group in groups}
        for group, parts in zip(groups, self.workers.map(self._spiller.by_key_range, tasks), strict=True):
            for number, block in parts:
                ranges[group][number].append(block)
        return {group: [tuple(found[number]) for number in sorted(found)] for group, found in ranges.items()}


def _run_task[Result](
    function: FileTask[Result], spec: WriteSpec, slices: Mapping[PlannedFile, list[SegmentSlice[Segment]]]
) -> Result:
    return function(list(slices), partial(rows_of, spec, slices))
