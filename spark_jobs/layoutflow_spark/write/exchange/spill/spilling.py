"""The first pass: each task writes its rows to a spill file, and tells the driver where each group's lie."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from layoutflow.sizes import KIB
from layoutflow_spark.read.scans import Rows, Scan
from layoutflow_spark.tasks import map_frame
from layoutflow_spark.write.exchange.grouping import grouped
from layoutflow_spark.write.exchange.interface import Totals
from layoutflow_spark.write.exchange.spill.blocks import Block, SpillFile, raw_bytes
from layoutflow_spark.write.planned_file import GroupKey
from layoutflow_spark.write.spec import WriteSpec

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

BYTES_PER_KEY_SAMPLE = 512 * KIB


@dataclass
class Spill:
    """The index of the rows that one task spilled."""

    blocks: dict[GroupKey, list[Block]] = field(default_factory=lambda: defaultdict(list))
    key_samples: dict[GroupKey, list[pa.RecordBatch]] = field(default_factory=lambda: defaultdict(list))
    totals: Totals = field(default_factory=Totals)


def spill_scan(spec: WriteSpec, scan: Scan) -> Spill:
    spill = Spill()
    return spill_rows(spec, scan.rows(spill.totals.read_counts), spill)


def spill_rows(spec: WriteSpec, source: Iterable[Rows], spill: Spill) -> Spill:
    file, random = SpillFile(spec), np.random.default_rng(0)
    for group, rows in grouped(spec, source, spill.totals):
        blocks = file.append(rows)
        size = raw_bytes(blocks)
        spill.blocks[group] += blocks
        spill.totals.raw_bytes += size
        if spec.row_order and (count := int(size / BYTES_PER_KEY_SAMPLE + random.random())):
            spill.key_samples[group].append(rows.select(spec.row_order).take(random.integers(len(rows), size=count)))
        del rows  # A slice would keep its whole buffer in memory while the next one fills.
    file.close()
    return spill


def spill_frame(spec: WriteSpec, frame: DataFrame) -> tuple[DataFrame, list[Spill]]:
    """Spills a query's rows on the executors. Returns the frame that ran, and each task's index."""
    return map_frame(lambda batches: spill_rows(spec, map(Rows, batches), Spill()), frame)
