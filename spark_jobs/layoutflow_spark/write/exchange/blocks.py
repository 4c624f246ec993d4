"""Blocks: rows of one partition or bucket as compressed Arrow data, and the scratch files that hold them."""

import uuid
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import pyarrow as pa

from layoutflow.sizes import KIB, MIB
from layoutflow.stores.registry import storage_for
from layoutflow_spark.write.spec import WriteSpec

_OPEN_FILES = 8
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class Packed(NamedTuple):
    """A block in memory."""

    content: pa.Buffer
    rows: int
    raw_bytes: int
    """The rows' size before they were packed."""


class Block(NamedTuple):
    """A block as a byte range of a file."""

    path: str
    offset: int
    length: int
    rows: int
    raw_bytes: int


def raw_bytes(blocks: Sequence[Block]) -> int:
    return sum(block.raw_bytes for block in blocks)


def block_bytes(spec: WriteSpec) -> int:
    """Small against the target, so that the planner sees where rows are wide."""
    return min(max(spec.target.bytes // 2, 32 * KIB), 8 * MIB)


def packed(batch: pa.RecordBatch, spec: WriteSpec) -> Iterator[Packed]:
    size = batch.nbytes
    step = ceil(len(batch) / max(1, ceil(size / block_bytes(spec))))
    for start in range(0, len(batch), step):
        piece, sink = batch.slice(start, step), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, piece.schema, options=_WRITE_OPTIONS) as stream:
            stream.write_batch(piece)
        yield Packed(sink.getvalue(), len(piece), max(size if step == len(batch) else piece.nbytes, 1))


def unpacked(content: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(content, options=_READ_OPTIONS).read_next_batch()


class BlockFile:
    """It never changes once it is closed, so a retried task sees the same rows."""

    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/spill-{uuid.uuid4().hex}"
        self._sink: pa.NativeFile | None = None

    def append(self, block: Packed) -> Block:
        if self._sink is None:
            self._sink = pa.BufferedOutputStream(storage_for(self._path).open_output(self._path), 256 * KIB)
        offset = self._sink.tell()
        return Block(self._path, offset, self._sink.write(block.content), block.rows, block.raw_bytes)

    def close(self) -> None:
        if self._sink is not None:
            self._sink.close()


def read_blocks(blocks: Sequence[Block]) -> Iterator[pa.RecordBatch]:
    opened = lru_cache(maxsize=_OPEN_FILES)(lambda path: storage_for(path).open(path))
    for block in blocks:
        file = opened(block.path)
        file.seek(block.offset)
        yield unpacked(file.read_buffer(block.length))
