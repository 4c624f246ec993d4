"""On the driver: keeps the index of the spilled blocks, and tells each task where its files' rows lie."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import pyarrow as pa

from layoutflow.layout.planner import Profile
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import Rows, Scan
from layoutflow_spark.tasks import Workers
from layoutflow_spark.write.exchange.interface import Exchange, FileTask, Totals
from layoutflow_spark.write.exchange.spill.blocks import Block, raw_bytes
from layoutflow_spark.write.exchange.spill.key_ranges import sortable_segments
from layoutflow_spark.write.exchange.spill.segments import Segment, SegmentReader, SegmentSlice, rows_of
from layoutflow_spark.write.exchange.spill.spilling import Spill, spill_frame, spill_rows, spill_scan
from layoutflow_spark.write.planned_file import GroupKey, PlannedFile
from layoutflow_spark.write.spec import WriteSpec

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class SpillExchange(Exchange):
    def __init__(self, engine: Engine, spec: WriteSpec) -> None:
        super().__init__(engine, spec)
        self._blocks: dict[GroupKey, list[Block]] = defaultdict(list)
        self._key_samples: dict[GroupKey, list[pa.RecordBatch]] = defaultdict(list)
        self._segments: dict[GroupKey, list[Segment]] = {}
        self._profiles: dict[GroupKey, Profile] = {}

    def add_scans(self, scans: Sequence[Scan], workers: Workers) -> None:
        self._add(workers.map(partial(spill_scan, self.spec), scans))

    def add_batches(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._add([spill_rows(self.spec, map(Rows, batches), Spill())])

    def add_frame(self, frame: DataFrame) -> DataFrame:
        executed, spills = spill_frame(self.spec, frame)
        self._add(spills)
        return executed

    def arrange(self) -> Mapping[GroupKey, Profile]:
        if self.spec.row_order:
            self._segments = sortable_segments(self.spec, self._blocks, self._key_samples, self.workers)
        else:
            self._segments = {group: [(block,) for block in blocks] for group, blocks in self._blocks.items()}
        self._profiles = {group: _profile(segments) for group, segments in self._segments.items()}
        return self._profiles

    def few_rows(self, group: GroupKey) -> tuple[pa.RecordBatch, int]:
        block = self._segments[group][0][0]
        (rows,) = SegmentReader(self.spec).rows([SegmentSlice((block,), 0, block.rows)])
        return rows, block.raw_bytes

    def map[Result](self, function: FileTask[Result], tasks: Sequence[Sequence[PlannedFile]]) -> list[Result]:
        located = [{file: self._slices(file) for file in files} for files in tasks]
        return self.workers.map(partial(_run_task, function, self.spec), located)

    def _add(self, spills: Sequence[Spill]) -> None:
        for spill in spills:
            for group, blocks in spill.blocks.items():
                self._blocks[group] += blocks
            for group, samples in spill.key_samples.items():
                self._key_samples[group] += samples
        self.totals = Totals.of([self.totals, *(spill.totals for spill in spills)])

    def _slices(self, file: PlannedFile) -> list[SegmentSlice]:
        segments, starts = self._segments[file.group], self._profiles[file.group].rows
        return [
            SegmentSlice(segments[at], max(file.start - starts[at], 0), min(file.stop, starts[at + 1]) - starts[at])
            for at in range(bisect_right(starts, file.start) - 1, bisect_right(starts, file.stop - 1))
        ]


def _profile(segments: Sequence[Segment]) -> Profile:
    rows = (sum(block.rows for block in segment) for segment in segments)
    return Profile([0, *accumulate(rows)], [0, *accumulate(map(raw_bytes, segments))])


def _run_task[Result](
    function: FileTask[Result], spec: WriteSpec, slices: Mapping[PlannedFile, list[SegmentSlice]]
) -> Result:
    return function(list(slices), partial(rows_of, spec, slices))
