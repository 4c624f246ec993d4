"""Spark's bucket of each row, pmod(hash(columns), buckets), for rows that never enter the JVM."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Words = NDArray[np.uint32]

_SEED = 42
_AS_INT = (pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.date32())
_AS_LONG = (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_AS_BYTES = (pa.string(), pa.binary())


def can_hash(kind: pa.DataType) -> bool:
    """Whether `bucket_ids` can hash this type. For any other, Spark computes the buckets."""
    return kind in (*_AS_INT, *_AS_LONG, *_AS_BYTES)


def bucket_ids(columns: Sequence[pa.Array], bucket_count: int) -> NDArray[np.int32]:
    """32-bit Murmur3, each column seeded with the hash of those before it. A null leaves the hash as it is."""
    hashes: Words = np.full(len(columns[0]), _SEED, np.uint32)
    for column in columns:
        hashed = _hash_bytes(column, hashes) if column.type in _AS_BYTES else _hash_integers(column, hashes)
        hashes = (
            np.where(column.is_valid().to_numpy(zero_copy_only=False), hashed, hashes) if column.null_count else hashed
        )
    return np.mod(hashes.view(np.int32), bucket_count, dtype=np.int32)


def _hash_integers(column: pa.Array, state: Words) -> Words:
    width = 2 if column.type in _AS_LONG else 1
    values = column.cast(pa.int64() if width == 2 else pa.int32()).fill_null(0).to_numpy()
    for word in values.view(np.uint32).reshape(-1, width).T:
        state = _mix(state, word)
    return _finish(state, np.uint32(4 * width))


def _hash_bytes(column: pa.Array, seed: Words) -> Words:
    _, offset_buffer, data_buffer = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(column) + 1, column.offset * 4)
    data = np.frombuffer(data_buffer or b"", np.int8)
    word_at = np.ndarray((max(len(data) - 3, 0),), "<u4", data, strides=(1,))
    lengths = np.diff(offsets)
    state, position = seed.copy(), offsets[:-1].astype(np.int64)
    # Unlike the standard Murmur3, Spark mixes each byte of the tail as a whole, signed word.
    for step, values in ((4, word_at), (1, data)):
        rows = np.flatnonzero(offsets[1:] - position >= step)
        while len(rows):
            chosen = slice(None) if len(rows) == len(state) else rows
            state[chosen] = _mix(state[chosen], values[position[chosen]].astype(np.uint32))
            position[chosen] += step
            rows = rows[offsets[1:][chosen] - position[chosen] >= step]
    return _finish(state, lengths.astype(np.uint32))


def _rotate(words: Words, bits: int) -> Words:
    return (words << np.uint32(bits)) | (words >> np.uint32(32 - bits))


def _mix(state: Words, word: Words) -> Words:
    scrambled = _rotate(word * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    return _rotate(state ^ scrambled, 13) * np.uint32(5) + np.uint32(0xE6546B64)


def _finish(state: Words, length: Words | np.uint32) -> Words:
    state = state ^ length
    state = (state ^ (state >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    state = (state ^ (state >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return state ^ (state >> np.uint32(16))
