"""Groups a task's rows by partition and bucket, and counts them, on their way into an exchange."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.periods import key_of
from layoutflow.sizes import MIB
from layoutflow_spark.read.scans import Rows, conform
from layoutflow_spark.write.bucketed import bucket_ids
from layoutflow_spark.write.checksum import checksum
from layoutflow_spark.write.exchange.blocks import Packed, packed
from layoutflow_spark.write.exchange.interface import Totals
from layoutflow_spark.write.exchange.key_ranges import KeySamples
from layoutflow_spark.write.partitioned import require_few_partitions, split_partitions
from layoutflow_spark.write.planned_file import GroupKey
from layoutflow_spark.write.spec import KEPT_WEIGHT, READ_WEIGHT, SLOT_COLUMN, WriteSpec

BUFFER_BYTES = 64 * MIB


@dataclass
class Intake:
    """What one task tells the driver of the rows that it took in."""

    totals: Totals = field(default_factory=Totals)
    key_samples: KeySamples = field(default_factory=KeySamples)


def grouped_blocks(spec: WriteSpec, source: Iterable[Rows], intake: Intake) -> Iterator[tuple[GroupKey, Packed]]:
    for group, rows in _grouped(spec, source, intake.totals):
        size = 0
        for block in packed(rows, spec):
            size += block.raw_bytes
            yield group, block
        intake.totals.raw_bytes += size
        intake.key_samples.draw(group, rows, size, spec)
        del rows  # A slice would keep its whole buffer in memory while the next one fills.
    intake.key_samples.join_batches()


def _grouped(spec: WriteSpec, source: Iterable[Rows], totals: Totals) -> Iterator[tuple[GroupKey, pa.RecordBatch]]:
    """Yields each group's rows, a buffer at a time."""
    buffered: dict[str | None, list[pa.RecordBatch]] = defaultdict(list)
    folders: set[str] = set()

    def flush() -> Iterator[tuple[GroupKey, pa.RecordBatch]]:
        while buffered:
            folder = next(iter(buffered))
            batch = pa.concat_batches(buffered.pop(folder))
            _observe(batch, spec, totals)
            for name, slot, rows in split_partitions(batch, _slots(batch, spec), folder, spec):
                folders.add(name)
                if spec.has_checksum:
                    totals.checksums[name] += sum(
                        checksum(rows.slice(at, 16_384)) for at in range(0, len(rows), 16_384)
                    )
                yield (name, slot), rows
        require_few_partitions(len(folders), spec)

    buffered_bytes = 0
    for batch, folder in spec.observer(source, totals.observed) if spec.observer else source:
        if not len(batch):
            continue
        names = batch.schema.names
        for weight in (READ_WEIGHT, KEPT_WEIGHT):
            totals.weights[weight] += pc.sum(batch[weight]).as_py() or 0 if weight in names else len(batch)
        schema = spec.schema if folder is None else spec.file_schema
        buffered[folder].append(
            conform(batch, schema.append(pa.field(SLOT_COLUMN, pa.int32())) if SLOT_COLUMN in names else schema)
        )
        buffered_bytes += batch.get_total_buffer_size()
        if buffered_bytes >= BUFFER_BYTES:
            yield from flush()
            buffered_bytes = 0
    yield from flush()


def _slots(batch: pa.RecordBatch, spec: WriteSpec) -> np.ndarray | None:
    if SLOT_COLUMN in batch.schema.names:
        return np.asarray(batch[SLOT_COLUMN])
    return bucket_ids([batch[name] for name in spec.bucket_by], spec.buckets) if spec.buckets else None


def _observe(batch: pa.RecordBatch, spec: WriteSpec, totals: Totals) -> None:
    totals.row_count += len(batch)
    for column in batch.schema:
        if pa.types.is_floating(column.type) and pc.any(pc.is_nan(batch[column.name])).as_py():
            totals.columns_with_nan.add(column.name)
    if spec.tracks_batches:
        for entry in pc.value_counts(batch[BATCH_COLUMN]).to_pylist():
            totals.rows_by_batch[key_of(entry["values"])] += entry["counts"]
