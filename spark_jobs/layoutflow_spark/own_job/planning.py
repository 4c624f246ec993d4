"""Plans the change of one call, and refuses one whose rows could not be mixed with the stored ones."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from typing import Any

from layoutflow.errors import ConflictError, DataError, PipelineError, TableError
from layoutflow.formats.records import WHOLE_INPUT, Batch, Description
from layoutflow.formats.registry import open_table
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.periods import Day, Hour, Period, key_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.slice_rules import Slicing
from layoutflow.plan.change import Change, Unit
from layoutflow.plan.request import Request
from layoutflow.plan.units import on_grid
from layoutflow.sizes import format_size
from layoutflow.stores.registry import storage_for
from layoutflow_spark.own_job.arguments import STEP
from layoutflow_spark.write.exchange.interface import Totals

_LIMITS = {"partition_limit", "file_limit"}
_BATCH_KINDS: dict[str, type[Period]] = {Day.column_type: Day, Hour.column_type: Hour}
_REWRITE = (
    "Undo the change, or rewrite the stored rows once, cast to the new columns: "
    'write_table(read_table(spark, path), path, layout=..., mode="replace"). That keeps their batches.'
)


def plan_call(pipeline: Pipeline, start: date, columns: Mapping[str, str]) -> Change:
    """The change, as far as it is known before the frame is computed. `columns` are the frame's."""
    table = pipeline.tables[STEP]
    target = open_table(pipeline.table_ref(STEP), table.format)
    slicing = Slicing(table, {}, pipeline.batch_period)
    stored, replaces_all = target.state.description, table.mode == "replace"
    # To replace a table of another mode, or of another job, is a rebuild: its columns and partitions give way.
    request = Request((start,), rebuild=replaces_all and not (stored and stored.is_replaced_whole))
    change = Change(pipeline, STEP, table, request, target, {}, (), slicing, replaces_all)
    _require_own_table(change)
    change = _with_other_files(change)
    if stored and not change.replaces_all:
        _require_same_batches(change, stored)
        if differences := list(_differences(change, stored, columns)):
            raise TableError(f"{target.path}: {'; '.join(differences[:4])}. {_REWRITE}", code="definition_changed")
    if change.replaces_all and (kind := _BATCH_KINDS.get(columns.get(BATCH_COLUMN, ""))):
        return _keeping_batches(change, kind(pipeline.timezone))
    if not table.takes_batches:
        return replace(change, batches={WHOLE_INPUT: _new_batch()})
    return replace(change, units=[Unit(key_of(start), {})], batches={key_of(start): _new_batch()})


def with_rows(change: Change, new: Totals) -> Change:
    """Completes the change with what only the frame's rows tell: their partitions, or their batches."""
    if change.table.mode == "replace_partitions":
        return replace(change, partitions=frozenset(map(change.partition_of, new.folders)))
    if not change.replaces_all:
        return change
    if not (new.row_count or change.table.allow_empty) and any(file.rows for file in change.target.files):
        raise DataError(
            f"The frame has no rows, which would empty {change.target.path}. Nothing was published. "
            "If that is right, say allow_empty=True.",
            code="empty_input",
        )
    if not change.stamps_batches:
        return change
    for key in new.rows_by_batch:
        if key == str(None) or key != on_grid(key, change.period):
            raise DataError(
                f"The frame's {BATCH_COLUMN} has {key}, which is not the start of a batch. Nothing was published. "
                "Correct it, or drop the column to give up the table's batches.",
                code="rows_without_batch",
            )
    # A batch that is left without rows stays on record, so that the tables downstream clear it too.
    keys = sorted({*new.rows_by_batch, *change.stored_keys})
    return replace(change, batches={key: _new_batch() for key in keys})


def _new_batch() -> Batch:
    """Nothing tells whether a frame is the same as before, so each call counts as a change."""
    return Batch(fingerprint=uuid.uuid4().hex)


def _keeping_batches(change: Change, period: Period) -> Change:
    """Rows that name their batches make an append table, whose batches later calls can replace."""
    settings = {"period": period.name, "timezone": period.timezone}
    table = change.table.model_copy(update={"mode": "append"})
    pipeline = change.pipeline.model_copy(update=settings | {"tables": {STEP: table}})
    if table.layout.buckets:
        raise PipelineError(
            f"The frame's {BATCH_COLUMN} makes {change.target.path} an append table, which cannot have buckets. "
            "Take them out of the layout, or drop that column.",
            code="invalid_layout",
        )
    request = Request((period.containing(period.moment(change.periods[-1])),), rebuild=change.rebuild)
    slicing = Slicing(table, {}, pipeline.batch_period)
    return replace(change, pipeline=pipeline, table=table, slicing=slicing, request=request)


def _require_own_table(change: Change) -> None:
    target = change.target
    if others := target.state.writers.keys() - {change.writer_name}:
        raise TableError(
            f"{target.path} belongs to {min(others)}, a step of a pipeline. Give another path.", code="table_taken"
        )
    if target.format_name != change.table.format:
        raise TableError(
            f'{target.path} is stored as {target.format_name}. Say format="{target.format_name}", '
            "or give another path.",
            code="definition_changed",
        )


def _with_other_files(change: Change) -> Change:
    """Takes in the files that another job wrote, if this call overwrites them."""
    try:
        target = change.target.with_other_files()
    except TableError:
        _require_no_rival(change)
        raise
    others = sorted(file.path for file in set(target.files).difference(change.target.files))
    _require_no_rival(change)
    name = others[-1] if others else target.foreign_file(change.writer_name)
    if name and not (others or target.exists):
        raise TableError(
            f"{target.path} holds {name}, which is of no {target.format_name} table. "
            "A table is taken over only in its own format. Say that format, or give another path.",
            code="foreign_files",
        )
    if name and not change.replaces_all:
        batches = f", with each row's day or hour in a column {BATCH_COLUMN}" if change.stamps_batches else ""
        raise TableError(
            f"{target.path} holds files that layoutflow did not write, such as {name}. Nothing was changed. To take "
            f'them over, read the whole folder with Spark and write it back once with mode="replace"{batches}.',
            code="foreign_files",
        )
    if target.files and not (change.replaces_all or storage_for(target.path).is_folder(target.path)):
        raise TableError(
            f"{target.path} was deleted. Restore it, or delete {target.ref.private_folder} to start afresh.",
            code="damaged_table",
        )
    return replace(change, target=target)


def _require_no_rival(change: Change) -> None:
    """A rival's commit, while it is put in place, looks like another job's files."""
    if change.target.has_later_commit():
        raise ConflictError(f"{change.target.path} was written while it was being listed.", code="conflict")


def _require_same_batches(change: Change, stored: Description) -> None:
    was = f"a batch for each {stored.period.name}" if stored.period else "no batches"
    now = f"a batch for each {change.period.name}" if change.stamps_batches else "no batches"
    if was != now:
        raise TableError(
            f"{change.target.path} has {was}, and this call is for a table with {now}. Give it the mode and the kind "
            f'of batch of the earlier calls, or write its rows back once with mode="replace", and with or without '
            f"{BATCH_COLUMN}.",
            code="definition_changed",
        )


def _differences(change: Change, stored: Description, columns: Mapping[str, str]) -> Iterator[str]:
    was, now = (layout.model_dump(mode="json", exclude=_LIMITS) for layout in (stored.layout, change.table.layout))
    yield from (f"layout.{key} was {_shown(key, was)}, is {_shown(key, now)}" for key in now if was[key] != now[key])
    for name, kind in stored.columns.items():
        if columns.get(name) != kind and not (name == BATCH_COLUMN and stored.keeps_batches):
            yield f"column {name!r} was {kind}, is {columns.get(name, 'missing')}"


def _shown(key: str, layout: Mapping[str, Any]) -> str:
    return format_size(layout[key]) if key == "target_file_size" else str(layout[key] or "unset")
