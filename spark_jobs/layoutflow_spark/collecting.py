"""Brings a query's few rows to the driver, which is quicker than starting Python workers for them."""

from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

COLLECTED_ROWS = 200_000
WIDEST_ROW_BYTES = 2_000
_VARYING = ("string", "varchar", "char", "binary", "array", "map", "struct")


def collected(frame: DataFrame) -> tuple[DataFrame, list[pa.RecordBatch]] | None:
    """Returns the frame that ran and its rows, or None if some are wide. A small file can unpack to gigabytes."""
    names, kinds = frame.columns, {f"c{number}": kind for number, (_, kind) in enumerate(frame.dtypes)}
    varying = [name for name, kind in kinds.items() if kind.startswith(_VARYING)]
    sizes = "".join(f" + coalesce(octet_length(CAST({name} AS STRING)), 0)" for name in varying)
    is_narrow = f"0L{sizes} <= {WIDEST_ROW_BYTES}"
    measured = frame.toDF(*kinds).selectExpr("*", f"{is_narrow} AS is_narrow")
    values = (f"if(is_narrow, {name}, NULL) AS {name}" if name in varying else name for name in kinds)
    rows = (executed := measured.selectExpr(*values, "is_narrow")).toArrow()
    if any(chunk.false_count for chunk in rows["is_narrow"].chunks):
        return None
    return executed, rows.drop_columns("is_narrow").rename_columns(names).to_batches()
