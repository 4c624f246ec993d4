"""Hands parsed rows to Spark, as Parquet in the staging area."""

import uuid
from collections.abc import Mapping

import pyarrow.parquet as pq

from layoutflow.model.column_types import to_schema
from layoutflow.stores.registry import storage_for
from layoutflow_spark.read.scans import ReadCounts, Scan, conform


def stage_scan(staging: str, columns: Mapping[str, str], scan: Scan) -> tuple[str, ReadCounts]:
    """Writes a scan's rows to one staged file, and returns its path and the counts."""
    path, schema, read_counts = f"{staging}/input-{uuid.uuid4().hex}.parquet", to_schema(columns), ReadCounts()
    # Read once, soon after: dictionaries and statistics would cost more than they save.
    options = {"use_dictionary": False, "write_statistics": False, "store_schema": False, "data_page_version": "1.0"}
    with storage_for(path).open_output(path) as sink, pq.ParquetWriter(sink, schema, **options) as writer:
        for batch, _ in scan.rows(read_counts):
            if len(batch):
                writer.write_batch(conform(batch, schema))
    return path, read_counts
