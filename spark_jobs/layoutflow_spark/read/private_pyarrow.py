"""All uses of pyarrow's undocumented `ParquetFile.reader`, each with its reason. Check these on an upgrade."""

import pyarrow.parquet as pq


def set_batch_size(parquet: pq.ParquetFile, rows: int) -> None:
    """Changes the size of the batches of an `iter_batches` that is under way, which takes one size for all."""
    parquet.reader.set_batch_size(rows)
