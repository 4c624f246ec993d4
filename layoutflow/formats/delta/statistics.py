"""A file's statistics as the Delta log holds them, from its footer."""

import json
import math
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.layout.data_file import BATCH_COLUMN

INDEXED_COLUMNS = 32
LONGEST_STRING = 64
_EPOCH = datetime(1970, 1, 1)


def delta_statistics(footer: pq.FileMetaData, schema: pa.Schema) -> str:
    """A bound that is left out only means that Delta cannot skip the file."""
    indexed = {*schema.names[:INDEXED_COLUMNS], BATCH_COLUMN} & set(schema.names)
    least, greatest, nulls = {}, {}, {}
    for position, column in enumerate(footer.schema):
        chunks = [footer.row_group(group).column(position).statistics for group in range(footer.num_row_groups)]
        if column.path not in indexed or not all(chunk is not None and chunk.has_null_count for chunk in chunks):
            continue
        nulls[column.path] = sum(chunk.null_count for chunk in chunks)
        if all(chunk.has_min_max for chunk in chunks):
            kind = schema.field(column.path).type
            low = _bound(min(chunk.min_raw for chunk in chunks), kind)
            high = _bound(max(chunk.max_raw for chunk in chunks), kind)
            if low is not None and high is not None:
                least[column.path], greatest[column.path] = low, high
    return json.dumps({"numRecords": footer.num_rows, "minValues": least, "maxValues": greatest, "nullCount": nulls})


def _bound(raw: Any, kind: pa.DataType) -> object:
    try:
        if pa.types.is_signed_integer(kind) or (pa.types.is_floating(kind) and math.isfinite(raw)):
            return raw
        if pa.types.is_string(kind) and len(raw) <= LONGEST_STRING:
            return raw.decode()
        if pa.types.is_date32(kind):
            return (_EPOCH + timedelta(days=raw)).date().isoformat()
        if pa.types.is_timestamp(kind) and kind.unit == "us":
            # The protocol cuts timestamps to milliseconds, and its readers allow for that.
            return (_EPOCH + timedelta(microseconds=raw)).isoformat(timespec="milliseconds") + ("Z" if kind.tz else "")
    except (OverflowError, UnicodeDecodeError):
        pass
    return None
