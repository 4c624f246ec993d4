"""Hands parsed rows to Spark, as Parquet in the staging area."""

import uuid
from collections.abc import Mapping

import pyarrow.parquet as pq

from layoutflow.model.column_types import to_schema
from layoutflow.stores.registry import storage_for
from layoutflow_spark.read.scans import ReadCounts, Scan, SourceScans, conform


def stage_scans(staging: str, columns: Mapping[str, str], task: SourceScans) -> list[tuple[str, ReadCounts]]:
    """Writes each scan's rows to a staged file of its own, and returns the paths and the counts."""
    return [_stage(staging, columns, scan) for scan in task.scans]


def _stage(staging: str, columns: Mapping[str, str], scan: Scan) -> tuple[str, ReadCounts]:
    path, schema, read_counts = f"{staging}/input-{uuid.uuid4().hex}.parquet", to_schema(columns), ReadCounts()
    # Read once, soon after: dictionaries and statistics would cost more than they save.
    options = {"use_dictionary": False, "write_statistics": False, "store_schema": False, "data_page_version": "1.0"}
    with storage_for(path).open_output(path) as sink, pq.ParquetWriter(sink, schema, **options) as writer:
        for batch, _ in scan.rows(read_counts):
            if len(batch):
                writer.write_batch(conform(batch, schema))
    return path, read_counts
