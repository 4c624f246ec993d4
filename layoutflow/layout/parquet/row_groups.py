"""Reads the values of a Parquet file, and says which column is at fault where that fails."""

from collections import deque
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.errors import TableError
from layoutflow.layout.parquet.footer import parse_footer, read_footer, without_arrow_types
from layoutflow.stores.registry import storage_for

_TRIAL_BATCH_ROWS = 8192


def open_in_microseconds(source: pa.NativeFile) -> pq.ParquetFile:
    """Reads a file's types as Spark does. In pyarrow's default unit, INT96 outside 1678 to 2261 wraps around."""
    footer = parse_footer(without_arrow_types(read_footer(source)))
    return pq.ParquetFile(source, metadata=footer, coerce_int96_timestamp_unit="us")


def read_row_group(parquet: pq.ParquetFile, path: str, group: int, batch_rows: int) -> Iterator[pa.RecordBatch]:
    """Raises TableError, naming the column, where the file's pages are damaged or beyond pyarrow."""

    def fails(column: str) -> bool:
        try:
            deque(parquet.iter_batches(batch_rows, [group], [column], use_threads=False), maxlen=0)
        except pa.ArrowException, OSError:
            return True
        return False

    try:
        yield from parquet.iter_batches(batch_rows, [group], use_threads=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if storage_for(path).is_store_failure(error):
            raise
        column = next(filter(fails, parquet.schema_arrow.names), "")
        raise TableError(
            f"{path}: pyarrow cannot read the values of {column!r} ({error}). Restore the file, or write it anew. "
            "Nothing was changed.",
            code="unreadable_file",
        ) from None


def require_readable(path: str, open_parquet: Callable[[pa.NativeFile], pq.ParquetFile]) -> None:
    """Reads every value of the file and keeps none. Raises as `read_row_group` does."""
    with storage_for(path).open(path) as source:
        parquet = open_parquet(source)
        for group in range(parquet.num_row_groups):
            deque(read_row_group(parquet, path, group, _TRIAL_BATCH_ROWS), maxlen=0)
