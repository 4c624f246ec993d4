"""Spill files: blocks of Arrow data in the staging area. They never change, so a retried task sees the same rows."""

import uuid
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import pyarrow as pa

from layoutflow.sizes import KIB, MIB
from layoutflow.stores.registry import storage_for
from layoutflow_spark.write.spec import WriteSpec

READS_IN_FLIGHT = 8
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class Block(NamedTuple):
    """Some rows of one partition or bucket, as a byte range of a spill file."""

    file: str
    offset: int
    length: int
    rows: int
    raw_bytes: int
    """The rows' size in memory."""


def raw_bytes(blocks: Sequence[Block]) -> int:
    return sum(block.raw_bytes for block in blocks)


class SpillFile:
    def __init__(self, spec: WriteSpec) -> None:
        self._name = f"spill-{uuid.uuid4().hex}"
        self._path = f"{spec.staging}/{self._name}"
        # Small against the target, so that the planner sees where rows are wide.
        self._block_bytes = min(max(spec.target.bytes // 2, 32 * KIB), 8 * MIB)
        self._sink: pa.NativeFile | None = None

    def append(self, batch: pa.RecordBatch) -> list[Block]:
        if self._sink is None:
            self._sink = pa.BufferedOutputStream(storage_for(self._path).open_output(self._path), 256 * KIB)
        size, blocks = batch.nbytes, []
        step = ceil(len(batch) / max(1, ceil(size / self._block_bytes)))
        for start in range(0, len(batch), step):
            piece, offset = batch.slice(start, step), self._sink.tell()
            with pa.ipc.new_stream(self._sink, piece.schema, options=_WRITE_OPTIONS) as stream:
                stream.write_batch(piece)
            piece_bytes = size if step == len(batch) else piece.nbytes
            blocks.append(Block(self._name, offset, self._sink.tell() - offset, len(piece), max(piece_bytes, 1)))
        return blocks

    def close(self) -> None:
        if self._sink is not None:
            self._sink.close()


def read_blocks(staging: str, blocks: Sequence[Block]) -> Iterator[pa.RecordBatch]:
    """Yields the blocks' rows in order. On an object store each block is a request, so several are read at once."""
    storage = storage_for(staging)

    @lru_cache(maxsize=READS_IN_FLIGHT)
    def opened(name: str) -> pa.NativeFile:
        return storage.open(f"{staging}/{name}")

    def read(block: Block) -> pa.RecordBatch:
        content = opened(block.file).read_at(block.length, block.offset)
        return pa.ipc.open_stream(content, options=_READ_OPTIONS).read_next_batch()

    return storage.prefetch(read, blocks, READS_IN_FLIGHT)
