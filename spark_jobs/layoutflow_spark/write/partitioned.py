"""Splits rows among Hive partitions."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from layoutflow.errors import DataError
from layoutflow.layout.hive_paths import partition_folder
from layoutflow_spark.write.spec import WriteSpec

Codes = NDArray[np.integer]


def split_by_code(batch: pa.RecordBatch, codes: Codes) -> Iterator[tuple[int, int, pa.RecordBatch]]:
    """Groups rows by their code. Yields each code, the position of its first row, and its rows in order."""
    if codes.min() == codes.max():
        yield int(codes[0]), 0, batch
        return
    # numpy sorts 16-bit integers by radix, in linear time.
    order = np.argsort(codes.astype(np.uint16) if codes.max() < 1 << 16 else codes, kind="stable")
    grouped, start = batch.take(order), 0
    counts = np.bincount(codes)
    for code in np.flatnonzero(counts).tolist():
        yield code, int(order[start]), grouped.slice(start, int(counts[code]))
        start += int(counts[code])


def split_partitions(
    batch: pa.RecordBatch, slots: Codes | None, folder: str | None, spec: WriteSpec
) -> Iterator[tuple[str, int | None, pa.RecordBatch]]:
    """Yields the folder, slot and rows of each group, without partition columns. A given `folder` holds for all."""
    keys = [] if folder is not None else [batch[name] for name in spec.partition_by]
    codes = _group_codes([*keys, *([] if slots is None else [pa.array(slots)])], len(batch))
    if slots is None:
        require_few_partitions(int(codes.max()) + 1, spec)
    for _, first, rows in split_by_code(batch.select(spec.file_schema.names), codes):
        name = (
            partition_folder(spec.partition_by, [partition_value(key, first) for key in keys])
            if folder is None
            else folder
        )
        yield name, None if slots is None else int(slots[first]), rows


def require_few_partitions(count: int, spec: WriteSpec) -> None:
    if count > spec.partition_limit:
        raise DataError(
            f"partition_by {list(spec.partition_by)} gives at least {count:,} partitions, and the limit is "
            f"{spec.partition_limit:,}. For a column with so many values, use bucket_by or sort_by. "
            "If you do want them, raise layout.partition_limit.",
            code="layout_limit",
        )


def partition_value(column: pa.Array, row: int) -> object:
    try:
        return column[row].as_py()
    except OverflowError, ValueError:
        raise DataError(
            "A partition date is outside the years 1 to 9999. Filter or correct it in clean.",
            code="bad_partition_value",
        ) from None


def _group_codes(columns: Sequence[pa.Array], length: int) -> Codes:
    """Gives each row the number, from 0, of its combination of values."""
    codes: Codes = np.zeros(length, np.int64)
    for position, column in enumerate(columns):
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        own = encoded.indices.to_numpy()
        combined = codes.astype(np.int64) * len(encoded.dictionary) + own if position else None
        codes = own if combined is None else pc.dictionary_encode(pa.array(combined)).indices.to_numpy()
    return codes
