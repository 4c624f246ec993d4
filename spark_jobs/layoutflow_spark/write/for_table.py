"""Derives the columns and the WriteSpec of a write from the declared table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from layoutflow.errors import PipelineError, nearest
from layoutflow.formats.records import Description
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.planner import FileTarget
from layoutflow.model.column_types import is_partition_type, to_schema
from layoutflow.model.layout import Layout
from layoutflow.plan.change import Change
from layoutflow.plan.differences import evolved_columns
from layoutflow.plan.inputs import TableInput
from layoutflow_spark.write.spec import FileStyle, WriteSpec


def table_columns(change: Change, produced: Mapping[str, str], drops_batch: bool = False) -> dict[str, str]:
    """The columns that the table has after this change, checked against its layout and what it stores."""
    columns = {name: kind for name, kind in produced.items() if not (drops_batch and name == BATCH_COLUMN)}
    stored = change.target.state.description
    if stored and not change.replaces_all:
        columns = evolved_columns(change.target.path, stored.columns, columns)
    require_fitting_layout(change, columns, change.rebuild)
    return columns


def require_fitting_layout(change: Change, columns: Mapping[str, str], rebuild: bool) -> None:
    layout = change.table.layout
    for key in ("partition_by", "bucket_by", "sort_by", "cluster_by", "zorder_by"):
        for name in getattr(layout, key):
            if name not in columns:
                raise PipelineError(
                    f"layout.{key}: there is no column {name!r}. {nearest(name, columns)}", code="unknown_column"
                )
            if "<" in columns[name] or (key == "partition_by" and not is_partition_type(columns[name])):
                raise PipelineError(
                    f"layout.{key}: {name!r} is {columns[name]}. Derive a date, integer or string from it.",
                    code="invalid_layout",
                )
    if columns.keys() <= set(layout.partition_by):
        raise PipelineError(
            "layout.partition_by: every column is a partition column, so files would be empty. Drop one.",
            code="invalid_layout",
        )
    change.target.require_writable(columns, layout.partition_by, rebuild)


def change_spec(change: Change, columns: Mapping[str, str], staging: str) -> WriteSpec:
    spec = spec_for(change.table.layout, columns, staging, change.target, change.description(columns))
    # The limits are for what one period brings, however many a commit takes. Stored rows have passed them.
    count, stored = max(len(change.periods), len(change.units)), list(_moved_files(change))
    if change.request.relayout and change.replaces_all:
        count = max(count, len(change.stored_keys))
    partition_limit = spec.partition_limit * count + len({file.folder for file in stored})
    return replace(spec, partition_limit=partition_limit, file_limit=spec.file_limit * count + len(stored))


def _moved_files(change: Change) -> Iterator[DataFile]:
    """Those whose rows a change may write again all at once: the table's own, and an input's adopted ones."""
    is_recomputed = change.replaces_all and change.table.write_mode != "replace"
    if is_recomputed or change.request.action or change.clears_others:
        yield from change.target.files
    for read in change.inputs.values():
        if isinstance(read, TableInput) and any(
            w.adopted_through in (read.batches or ()) for w in read.state.writers.values()
        ):
            yield from read.files


def spec_for(
    layout: Layout, columns: Mapping[str, str], staging: str, table: Snapshot, description: Description | None
) -> WriteSpec:
    return WriteSpec(
        staging=staging,
        schema=to_schema(columns),
        target=FileTarget(layout.target_file_size, layout.max_rows_per_file),
        partition_limit=layout.partition_limit,
        file_limit=layout.file_limit,
        partition_by=layout.partition_by,
        bucket_by=layout.bucket_by,
        buckets=layout.buckets,
        row_order=layout.row_order,
        style=FileStyle(layout.compression),
        tracks_batches=description is not None and description.keeps_batches,
        file_statistics=type(table).file_statistics,
    )
