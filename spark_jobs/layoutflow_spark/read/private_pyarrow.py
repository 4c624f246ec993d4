"""All uses of pyarrow's undocumented `ParquetFile.reader`, each with its reason. Check these on an upgrade."""

import pyarrow.parquet as pq


def top_level_names(parquet: pq.ParquetFile) -> list[str]:
    """Returns the column that each leaf belongs to. A leaf's public path cannot tell nesting from a dot in a name."""
    return [path[0] for path in parquet.reader.column_paths]


def set_batch_size(parquet: pq.ParquetFile, rows: int) -> None:
    """Changes the size of the batches of an `iter_batches` that is under way, which takes one size for all."""
    parquet.reader.set_batch_size(rows)
