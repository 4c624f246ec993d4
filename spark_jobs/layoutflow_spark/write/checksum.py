"""A checksum of rows that ignores their order, and how they are cut into batches and files."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_BASE = 0x01000193


def checksum(batch: pa.RecordBatch) -> int:
    """Returns the checksum of a batch. Those of several batches add up, modulo 2**64, to that of all their rows."""
    return int(row_hashes(batch).sum(dtype=np.uint64))


def row_hashes(batch: pa.RecordBatch) -> Hashes:
    return _combined(batch.columns, len(batch))


def _combined(columns: list[pa.Array], length: int) -> Hashes:
    hashes: Hashes = np.zeros(length, np.uint64)
    for column in columns:
        hashes = _scrambled(hashes ^ _hashes(column))
    return hashes


def _scrambled(values: Hashes) -> Hashes:
    values = (values + _ODD) * _ODD
    return values ^ (values >> np.uint64(29))


def _hashes(column: pa.Array) -> Hashes:
    kind, types = column.type, pa.types
    if types.is_null(kind) or column.null_count == len(column):
        return np.full(len(column), _ODD)
    if types.is_dictionary(kind):
        return _hashes(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return _hashes(column.storage)
    if types.is_boolean(kind):
        return _hashes(column.cast(pa.int8()))
    if types.is_struct(kind):
        hashes = _combined(column.flatten(), len(column))
    elif types.is_nested(kind):
        hashes = _list_hashes(column)
    elif types.is_primitive(kind):
        width = kind.bit_width // 8
        hashes = np.frombuffer(column.buffers()[1], f"u{width}", len(column), column.offset * width).astype(np.uint64)
    else:
        hashes = _byte_hashes(column)
    return np.where(column.is_valid().to_numpy(zero_copy_only=False), hashes, _ODD) if column.null_count else hashes


def _list_hashes(column: pa.Array) -> Hashes:
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    lengths = column.value_lengths().fill_null(0).to_numpy()
    ends = np.cumsum(lengths)
    positions = (np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)).astype(np.uint64)
    sums = np.concatenate(
        [np.zeros(1, np.uint64), np.cumsum(_scrambled(_hashes(column.flatten()) ^ _scrambled(positions)))]
    )
    hashes: Hashes = sums[ends] - sums[ends - lengths]
    return hashes


def _byte_hashes(column: pa.Array) -> Hashes:
    """A polynomial over each value's bytes: one product and one sum over the buffer, then shifted to each start."""
    if pa.types.is_decimal(column.type):
        column = column.view(pa.binary(column.type.byte_width))
    column = column.cast(pa.large_binary())
    offsets = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, column.offset * 8)
    data = np.frombuffer(column.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    starts, lengths = offsets[:-1] - offsets[0], np.diff(offsets)
    powers, inverse_powers = _powers(len(data).bit_length())
    terms = np.zeros(len(data) + 1, np.uint32)
    np.multiply(data, powers[: len(data)], out=terms[:-1])
    sums = np.where(lengths > 0, np.add.reduceat(terms, starts, dtype=np.uint32), np.uint32(0)) * inverse_powers[starts]
    hashes: Hashes = sums.astype(np.uint64) | (lengths.astype(np.uint64) << np.uint64(32))
    return hashes


@lru_cache(maxsize=8)
def _powers(bits: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    forward, backward = (
        np.cumprod(np.full(1 << bits, base, np.uint32), dtype=np.uint32) for base in (_BASE, pow(_BASE, -1, 1 << 32))
    )
    return forward, backward
