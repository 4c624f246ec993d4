"""Sorts as Spark does (nulls first, NaN last), and cuts large groups into key ranges that fit in memory."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from layoutflow_spark.write.spec import WriteSpec


def sort_order(rows: pa.RecordBatch | pa.Table, spec: WriteSpec) -> NDArray[np.uint64]:
    """Returns the row positions in sorted order. It is stable, so tasks that share a range cut it alike."""
    if (packed := _packed_order(rows, spec)) is not None:
        return packed
    columns = {}
    keys: list[tuple[str, str, str]] = []
    for name in spec.row_order:
        column = rows[name]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        direction = "descending" if name in spec.style.descending else "ascending"
        nulls = "at_end" if name in spec.style.nulls_last else "at_start"
        for part in _sort_keys(column, name in spec.style.int96_columns):
            keys.append((str(len(keys)), direction, nulls))
            columns[keys[-1][0]] = part
    order: NDArray[np.uint64] = pc.sort_indices(pa.table(columns), sort_keys=keys).to_numpy()
    return order


def _packed_order(rows: pa.RecordBatch | pa.Table, spec: WriteSpec) -> NDArray[np.uint64] | None:
    """Where the keys and the row's position fit in 64 bits, numpy sorts those several times as fast as Arrow would."""
    position_bits = used = len(rows).bit_length()
    packed = np.arange(len(rows), dtype=np.uint64)
    for name in reversed(spec.row_order):
        column = rows[name]
        is_whole = pa.types.is_signed_integer(column.type) or pa.types.is_timestamp(column.type)
        if not (is_whole and len(rows)) or column.null_count or name in spec.style.descending:
            return None
        values = np.asarray(column).astype(np.int64, copy=False)
        least = int(values.min())
        bits = (int(values.max()) - least).bit_length()
        if used + bits > 63:
            return None
        packed |= (values - least).view(np.uint64) << np.uint64(used)
        used += bits
    packed.sort()
    return packed & np.uint64((1 << position_bits) - 1)


def _sort_keys(column: pa.Array | pa.ChunkedArray, is_int96: bool) -> list[pa.Array]:
    """The arrays by which Arrow sorts a column into Spark's order."""
    if is_int96:
        # Eight bytes of nanoseconds, then four of the day, both little-endian.
        nanoseconds, day = (pc.binary_slice(column, *bounds) for bounds in ((0, 8), (8, 12)))
        return [pc.binary_reverse(part.cast(pa.binary())) for part in (day, nanoseconds)]
    # Arrow keeps NaN beside the nulls.
    return [pc.is_nan(column), column] if pa.types.is_floating(column.type) else [column]


def range_boundaries(keys: pa.RecordBatch, range_count: int, spec: WriteSpec) -> pa.RecordBatch:
    return keys.take(sort_order(keys, spec)[np.arange(1, range_count) * len(keys) // range_count])


def range_ids(rows: pa.RecordBatch, boundaries: pa.RecordBatch, spec: WriteSpec) -> NDArray[np.int64]:
    """Returns each row's key range. A key that equals several boundaries is spread over all of their ranges."""
    keys, count = rows.select(spec.row_order), len(boundaries)
    only = keys.column(0)
    is_plain_integer = pa.types.is_integer(only.type) or pa.types.is_timestamp(only.type)
    if (
        keys.num_columns == 1
        and is_plain_integer
        and not (only.null_count or boundaries.column(0).null_count or spec.style.descending)
    ):
        edges, values = boundaries.column(0).to_numpy(), only.to_numpy()
        below, up_to = np.searchsorted(edges, values, "left"), np.searchsorted(edges, values, "right")
    else:
        # The sort is stable: a row follows the equal boundaries of the first copy, and precedes those of the second.
        order = sort_order(pa.concat_batches([boundaries, keys, boundaries]), spec).astype(np.int64) - count
        is_row = (order >= 0) & (order < len(keys))
        below, up_to = np.empty((2, len(keys)), np.int64)
        below[order[is_row]] = np.cumsum(order >= len(keys))[is_row]
        up_to[order[is_row]] = np.cumsum(order < 0)[is_row]
    ids: NDArray[np.int64] = below + np.arange(len(keys)) % (up_to - below + 1)
    return ids
