"""Finds repeated keys exactly, in bounded memory.

Tasks stage their keys, cut into shards by hash. Equal keys meet in one shard, and each shard is searched by itself.
"""

import uuid
from collections.abc import Sequence
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.sizes import MIB
from layoutflow.stores.registry import storage_for
from layoutflow_spark.checks.spec import CheckSpec, KeyFile, Violations, row_texts
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import EXAMPLE_COUNT
from layoutflow_spark.write.checksum import Hashes, row_hashes

SHARDS = 256
BUFFER_BYTES = 32 * MIB
TASK_BYTES = 128 * MIB
READS_IN_FLIGHT = 8
_HASHED_AT_ONCE = 16_384


def comparable(column: pa.Array) -> pa.Array:
    """The column with one zero and one NaN, as SQL compares them. Arrow goes by the bits."""
    if not pa.types.is_floating(column.type):
        return column
    return pc.if_else(pc.is_nan(column), pa.scalar(np.nan, column.type), pc.add(column, pa.scalar(0, column.type)))


class KeyWriter:
    """Stages keys. A file starts with the offset of each shard, and the shards follow as Arrow messages."""

    def __init__(self, spec: CheckSpec) -> None:
        self._spec, self._schema = spec, spec.key_schema
        self._buffered: list[pa.RecordBatch] = []
        self._buffered_bytes = 0
        self._files: list[KeyFile] = []

    def add(self, batch: pa.RecordBatch) -> None:
        keys = pa.record_batch([comparable(batch[name]) for name in self._schema.names], schema=self._schema)
        for name in self._spec.key:
            keys = keys.filter(keys[name].is_valid()) if keys[name].null_count else keys
        if len(keys):
            self._buffered.append(keys)
            self._buffered_bytes += keys.nbytes
        if self._buffered_bytes >= BUFFER_BYTES:
            self._flush()

    def close(self) -> list[KeyFile]:
        if self._buffered:
            self._flush()
        return self._files

    def _flush(self) -> None:
        keys = pa.concat_batches(self._buffered)
        self._buffered, self._buffered_bytes = [], 0
        shards = (_hashes(keys) >> np.uint64(56)).astype(np.uint8)
        keys, counts = keys.take(np.argsort(shards, kind="stable")), np.bincount(shards, minlength=SHARDS)
        messages = [
            keys.slice(end - count, count).serialize() for end, count in zip(counts.cumsum(), counts, strict=True)
        ]
        offsets = np.cumsum([8 * (SHARDS + 1), *map(len, messages)], dtype="<i8")
        path = f"{self._spec.staging}/keys-{uuid.uuid4().hex}"
        with storage_for(path).open_output(path) as sink:
            for content in (offsets.tobytes(), *messages):
                sink.write(content)
        self._files.append(KeyFile(path, int(offsets[-1])))


def repeated_keys(engine: Engine, spec: CheckSpec, files: Sequence[KeyFile]) -> Violations:
    """Counts the rows that share their key with another."""
    found, total = Violations(), sum(file.bytes for file in files)
    if files:
        # Keys are searched several times faster than as many bytes of input are read.
        workers = engine.workers(total // 8)
        step = ceil(SHARDS / max(workers.parallelism, ceil(total / TASK_BYTES)))
        tasks = [range(start, min(start + step, SHARDS)) for start in range(0, SHARDS, step)]
        for some in workers.map(partial(_search, spec, files), tasks):
            found.add(some.count, some.examples)
    return found


def _search(spec: CheckSpec, files: Sequence[KeyFile], shards: range) -> Violations:
    storage, schema, found = storage_for(spec.staging), spec.key_schema, Violations()

    def read(file: KeyFile) -> list[pa.RecordBatch]:
        with storage.open(file.path) as source:
            offsets = np.frombuffer(source.read_at(8 * (len(shards) + 1), 8 * shards.start), "<i8")
            source.seek(int(offsets[0]))
            messages = pa.ipc.MessageReader.open_stream(source.read_buffer(int(offsets[-1] - offsets[0])))
        return [pa.ipc.read_record_batch(message, schema) for message in messages]

    for pieces in zip(*storage.prefetch(read, files, READS_IN_FLIGHT), strict=True):
        if len(suspects := _sharing_a_hash(pa.concat_batches(pieces))):
            names = [str(number) for number in range(suspects.num_columns)]
            counted = (
                pa.table(suspects.columns, names).group_by(names, use_threads=False).aggregate([([], "count_all")])
            )
            repeated = counted.filter(pc.greater(counted["count_all"], 1))
            texts = row_texts(repeated.select(names).rename_columns(schema.names))
            counts = repeated["count_all"][:EXAMPLE_COUNT].to_pylist()
            examples = (f"{text} ({count:,} rows)" for text, count in zip(texts, counts, strict=True))
            found.add(pc.sum(repeated["count_all"]).as_py() or 0, examples)
    return found


def _sharing_a_hash(keys: pa.RecordBatch) -> pa.RecordBatch:
    """Sorting hashes is several times faster than grouping the keys, and usually leaves none to group."""
    if not len(keys):
        return keys
    hashes = _hashes(keys)
    ordered = np.sort(hashes)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    return keys.filter(pc.is_in(pa.array(hashes), pa.array(shared))) if len(shared) else keys[:0]


def _hashes(keys: pa.RecordBatch) -> Hashes:
    return np.concatenate([row_hashes(keys.slice(at, _HASHED_AT_ONCE)) for at in range(0, len(keys), _HASHED_AT_ONCE)])
