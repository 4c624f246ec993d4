"""Infers the sort order of files from some of their rows, since Spark does not record it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from layoutflow.layout.data_file import DataFile
from layoutflow.layout.parquet.row_groups import read_row_group
from layoutflow.stores.registry import storage_for
from layoutflow_spark.read.scans import conform
from layoutflow_spark.write.ordering import sort_order
from layoutflow_spark.write.spec import WriteSpec

SAMPLED_FILES, SAMPLED_ROWS, MAX_KEYS = 16, 1024, 4
EVIDENCE = 16
"""A key must put at least this many neighbouring rows in order, which chance all but never does."""


def observed_order(path: str, files: Sequence[DataFile], candidates: Sequence[str], spec: WriteSpec) -> tuple[str, ...]:
    """Ascending keys that all sampled files follow. A wrong guess would change only the order of rows."""
    schema = pa.schema(map(spec.schema.field, candidates))
    filled = [file for file in files if file.rows > 1] if schema else []
    picked = filled[:: max(1, len(filled) // SAMPLED_FILES)]
    samples = [_first_rows(f"{path}/{file.path}", schema, spec) for file in picked]
    order: tuple[str, ...] = ()
    run_count = len(samples)
    while len(order) < MAX_KEYS:
        runs = {
            name: sum(len(rows.group_by([*order, name], use_threads=False).aggregate([])) for rows in samples)
            for name in schema.names
            if name not in order and all(_is_sorted(rows, replace(spec, row_order=(*order, name))) for rows in samples)
        }
        # Of the keys that fit, the coarsest comes first, as a day does before its timestamps.
        telling = [(count, name) for name, count in runs.items() if count - run_count >= EVIDENCE]
        if not telling:
            break
        run_count, name = min(telling)
        order += (name,)
    return order


def _first_rows(path: str, schema: pa.Schema, spec: WriteSpec) -> pa.Table:
    with storage_for(path).open(path) as source:
        parquet = spec.style.open(source)
        groups = (read_row_group(parquet, path, group, SAMPLED_ROWS) for group in range(parquet.num_row_groups))
        return pa.table(conform(next(chain.from_iterable(groups)), schema))


def _is_sorted(rows: pa.Table, spec: WriteSpec) -> bool:
    return bool(np.array_equal(sort_order(rows, spec), np.arange(len(rows))))
