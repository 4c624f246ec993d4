"""The first pass: rows are grouped by partition and bucket, counted, and spilled. The input is read only here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.periods import key_of
from layoutflow.sizes import KIB, MIB
from layoutflow_spark.read.scans import ReadCounts, Rows, Scan, conform
from layoutflow_spark.write.blocks import Block, SpillFile, raw_bytes, read_blocks
from layoutflow_spark.write.bucketed import bucket_ids
from layoutflow_spark.write.checksum import checksum
from layoutflow_spark.write.ordering import range_ids
from layoutflow_spark.write.partitioned import require_few_partitions, split_by_code, split_partitions
from layoutflow_spark.write.spec import KEPT_WEIGHT, READ_WEIGHT, SLOT_COLUMN, WriteSpec

BUFFER_BYTES = 64 * MIB
BYTES_PER_KEY_SAMPLE = 512 * KIB

GroupKey = tuple[str, int | None]
"""A partition's folder, and the bucket or task within it, if any."""


@dataclass
class Spill:
    """The index of spilled rows: each group's blocks, and what was counted on the way."""

    blocks: dict[GroupKey, list[Block]] = field(default_factory=lambda: defaultdict(list))
    key_samples: dict[GroupKey, list[pa.RecordBatch]] = field(default_factory=lambda: defaultdict(list))
    checksums: Counter[str] = field(default_factory=Counter)
    totals: Counter[str] = field(default_factory=Counter)
    """The sums of READ_WEIGHT and KEPT_WEIGHT."""
    rows_by_batch: Counter[str] = field(default_factory=Counter)
    columns_with_nan: set[str] = field(default_factory=set)
    read_counts: ReadCounts = field(default_factory=ReadCounts)

    @classmethod
    def of(cls, parts: Iterable["Spill"]) -> "Spill":
        whole = cls()
        for part in parts:
            for key, blocks in part.blocks.items():
                whole.blocks[key] += blocks
            for key, samples in part.key_samples.items():
                whole.key_samples[key] += samples
            whole.checksums.update(part.checksums)
            whole.totals.update(part.totals)
            whole.rows_by_batch.update(part.rows_by_batch)
            whole.columns_with_nan |= part.columns_with_nan
            whole.read_counts.add(part.read_counts)
        return whole

    @property
    def folders(self) -> set[str]:
        return {folder for folder, _ in self.blocks}

    @property
    def row_count(self) -> int:
        return sum(block.rows for blocks in self.blocks.values() for block in blocks)


def spill_scan(spec: WriteSpec, scan: Scan) -> Spill:
    spill = Spill()
    return spill_rows(spec, scan.rows(spill.read_counts), spill)


def spill_rows(spec: WriteSpec, source: Iterable[Rows], spill: Spill) -> Spill:
    file, random = SpillFile(spec), np.random.default_rng(0)
    buffered: dict[str | None, list[pa.RecordBatch]] = defaultdict(list)

    def flush() -> None:
        while buffered:
            folder = next(iter(buffered))
            batch = pa.concat_batches(buffered.pop(folder))
            _observe(batch, spec, spill)
            for name, slot, rows in split_partitions(batch, _slots(batch, spec), folder, spec):
                blocks = file.append(rows)
                spill.blocks[name, slot] += blocks
                if spec.has_checksum:
                    spill.checksums[name] += sum(checksum(rows.slice(at, 16_384)) for at in range(0, len(rows), 16_384))
                if spec.row_order and (count := int(raw_bytes(blocks) / BYTES_PER_KEY_SAMPLE + random.random())):
                    spill.key_samples[name, slot].append(
                        rows.select(spec.row_order).take(random.integers(len(rows), size=count))
                    )
        require_few_partitions(len(spill.folders), spec)

    buffered_bytes = 0
    for batch, folder in source:
        if not len(batch):
            continue
        names = batch.schema.names
        for weight in (READ_WEIGHT, KEPT_WEIGHT):
            spill.totals[weight] += pc.sum(batch[weight]).as_py() or 0 if weight in names else len(batch)
        schema = spec.schema if folder is None else spec.file_schema
        buffered[folder].append(
            conform(batch, schema.append(pa.field(SLOT_COLUMN, pa.int32())) if SLOT_COLUMN in names else schema)
        )
        buffered_bytes += batch.get_total_buffer_size()
        if buffered_bytes >= BUFFER_BYTES:
            flush()
            buffered_bytes = 0
    flush()
    file.close()
    return spill


def spill_ranges(spec: WriteSpec, task: tuple[Sequence[Block], pa.RecordBatch]) -> list[tuple[int, list[Block]]]:
    """Spills blocks again by key range, for a sorted group that is too large to sort at once."""
    blocks, boundaries = task
    batch, file = pa.concat_batches(list(read_blocks(spec.staging, blocks))), SpillFile(spec)
    ranges = [
        (number, file.append(rows)) for number, _, rows in split_by_code(batch, range_ids(batch, boundaries, spec))
    ]
    file.close()
    return ranges


def _slots(batch: pa.RecordBatch, spec: WriteSpec) -> "np.ndarray | None":
    if SLOT_COLUMN in batch.schema.names:
        return np.asarray(batch[SLOT_COLUMN])
    return bucket_ids([batch[name] for name in spec.bucket_by], spec.buckets) if spec.buckets else None


def _observe(batch: pa.RecordBatch, spec: WriteSpec, spill: Spill) -> None:
    for column in batch.schema:
        if pa.types.is_floating(column.type) and pc.any(pc.is_nan(batch[column.name])).as_py():
            spill.columns_with_nan.add(column.name)
    if spec.tracks_batches:
        for entry in pc.value_counts(batch[BATCH_COLUMN]).to_pylist():
            spill.rows_by_batch[key_of(entry["values"])] += entry["counts"]
