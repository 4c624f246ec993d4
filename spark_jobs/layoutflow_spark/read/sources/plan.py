"""Decides a delivery's schema, and shares its files out among tasks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.column_types import to_schema
from layoutflow.model.locations import is_hidden, name, parent
from layoutflow.stores.storage import FileInfo
from layoutflow_spark.read.sources import splitting
from layoutflow_spark.read.sources.csv_reader import csv_columns, read_csv
from layoutflow_spark.read.sources.json_columns import json_columns, union_of_json_columns
from layoutflow_spark.read.sources.json_reader import read_json
from layoutflow_spark.read.sources.line_reader import line_columns, read_lines
from layoutflow_spark.read.sources.names import locate
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.parquet_reader import Footer, footer_of, read_parquet
from layoutflow_spark.read.sources.schemas import checked_columns, union_of_columns, with_folder_columns
from layoutflow_spark.read.sources.table_folders import require_plain_folder
from layoutflow_spark.read.sources.tasks import (
    FileSplit,
    MapOnExecutors,
    Reader,
    ReadTask,
    WantedColumns,
    inspect_splits,
)

if TYPE_CHECKING:
    from layoutflow.model.source import Source
    from layoutflow.plan.deliveries import Delivery

_READERS: dict[str, Reader] = {"csv": read_csv, "json": read_json, "text": read_lines, "parquet": read_parquet}
# Spark takes these for a glob, a scheme, an escape or a folder column, and skips non-ASCII names in some locales.
_SPECIAL_TO_SPARK = re.compile(r"[][{}*?\\:%=]|[^ -~]")


@dataclass(frozen=True)
class ReadPlan:
    """The schema of a delivery, and the tasks that read it."""

    schema: pa.Schema
    tasks: Sequence[ReadTask]
    unsplittable: Sequence[FileInfo]
    """Files that one task must read whole, however large."""
    plain_parquet_rows: int | None
    """The row count, where Spark's own Parquet reader is sure to give the same rows."""


def plan_read(source: Source, delivery: Delivery, *, timezone: str, parallelism: int, run: MapOnExecutors) -> ReadPlan:
    """Plans the reading of `delivery`. Where many files must be opened for that, `run` does it on the executors."""
    options = ReadOptions.of(source, timezone)
    task_bytes = splitting.task_bytes_for(delivery.files, parallelism)
    files = [FileSplit(file, 0, file.size, _folder_values(file, delivery, source)) for file in delivery.files]
    declared = to_schema(source.columns)
    footers: list[tuple[FileSplit, Footer]] = []
    if source.format == "parquet":
        require_plain_folder(delivery.root, (file.path for file in delivery.files))
        footers = list(zip(files, inspect_splits(files, footer_of, run), strict=True))
        splits = [split for file, footer in footers for split in splitting.split_parquet(file, footer, task_bytes)]
        found = [(file, footer.schema) for file, footer in footers]
        schema = checked_columns(declared, found, options) if declared else union_of_columns(found)
        unsplittable = [file.file for file, footer in footers if len(footer.group_starts) == 1]
    else:
        splits = splitting.split_text(files, source.format, options, task_bytes, run)
        schema = declared or _text_columns(files, splits, source.format, options, run)
        unsplittable = splitting.unsplit_text(splits, options, task_bytes)
    schema = schema if declared else with_folder_columns(schema, files)
    wanted = WantedColumns(schema, bool(declared), options)
    tasks = [
        ReadTask(_READERS[source.format], wanted, pack, delivery.pattern)
        for pack in splitting.packed(splits, task_bytes)
    ]
    spark_reads_alike = footers and all(_spark_reads_alike(file.file.path, footer, schema) for file, footer in footers)
    return ReadPlan(
        schema, tasks, unsplittable, sum(footer.row_count for _, footer in footers) if spark_reads_alike else None
    )


def _folder_values(file: FileInfo, delivery: Delivery, source: Source) -> dict[str, str | None]:
    """The values of the `name=value` folders above a file.

    Only folders below the delivery's root add columns, but a declared column may come from any folder of the path.
    """
    if not source.columns:
        return partition_values(parent(file.path.removeprefix(delivery.root)))
    values = partition_values(parent(file.path))
    if not values:
        return values
    return {column: list(values.values())[at] for column, at in locate(source.columns, list(values)).items()}


def _text_columns(
    files: Sequence[FileSplit], splits: Sequence[FileSplit], file_format: str, options: ReadOptions, run: MapOnExecutors
) -> pa.Schema:
    if file_format == "text":
        return line_columns(options)
    if file_format == "json":
        is_large = sum(split.file.size for split in files) > splitting.MIN_TASK_BYTES
        return union_of_json_columns(inspect_splits(splits, partial(json_columns, options=options), run, is_large))
    return union_of_columns(
        list(zip(files, inspect_splits(files, partial(csv_columns, options=options), run), strict=True))
    )


def _spark_reads_alike(path: str, footer: Footer, schema: pa.Schema) -> bool:
    found = dict(zip(footer.schema.names, footer.schema.types, strict=True))
    return (
        footer.spark_reads_alike
        and not is_hidden(name(path))
        and not _SPECIAL_TO_SPARK.search(path.rpartition("://")[2])
        and len({column.lower() for column in found}) == len(footer.schema)
        and all(found.get(field.name) == field.type for field in schema)
    )
