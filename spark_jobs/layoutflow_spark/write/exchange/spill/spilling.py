"""In a task: writes rows to a spill file, and tells the driver where each group's lie."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from layoutflow_spark.read.scans import Rows, Scan
from layoutflow_spark.write.exchange.blocks import Block, BlockFile, read_blocks
from layoutflow_spark.write.exchange.grouping import Intake, grouped_blocks
from layoutflow_spark.write.exchange.key_ranges import split_by_range
from layoutflow_spark.write.planned_file import GroupKey
from layoutflow_spark.write.spec import WriteSpec

Spill = tuple[Intake, dict[GroupKey, list[Block]]]


@dataclass(frozen=True)
class Spiller:
    spec: WriteSpec
    folder: str

    def scan(self, scan: Scan) -> Spill:
        intake = Intake()
        return self._spill(scan.rows(intake.totals.read_counts), intake)

    def batches(self, batches: Iterable[pa.RecordBatch]) -> Spill:
        return self._spill(map(Rows, batches), Intake())

    def by_key_range(self, task: tuple[Sequence[Block], pa.RecordBatch]) -> list[tuple[int, Block]]:
        (blocks, boundaries), file = task, BlockFile(self.folder)
        split = split_by_range(list(read_blocks(blocks)), boundaries, self.spec)
        ranges = [(number, file.append(block)) for number, block in split]
        file.close()
        return ranges

    def _spill(self, source: Iterable[Rows], intake: Intake) -> Spill:
        file, blocks = BlockFile(self.folder), defaultdict(list)
        for group, block in grouped_blocks(self.spec, source, intake):
            blocks[group].append(file.append(block))
        file.close()
        return intake, blocks
