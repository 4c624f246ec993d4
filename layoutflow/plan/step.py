"""Plans one step for a run's periods."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from layoutflow.errors import MissingInputError, PipelineError
from layoutflow.formats.records import WHOLE_INPUT, Batch
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.model.format_features import PLAIN_FORMAT
from layoutflow.model.periods import key_of, label, start_of
from layoutflow.model.pipeline import Compaction, Pipeline
from layoutflow.model.rules import source_shape
from layoutflow.model.slice_rules import Shape, Slicing
from layoutflow.model.table import Table
from layoutflow.plan.batches import plan_batches, plan_newest_state, require_deliveries_held
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.compaction import CompactionPlan, plan_compaction, plan_compaction_of
from layoutflow.plan.dates import date_column_of, plan_dates
from layoutflow.plan.definition import definition_of
from layoutflow.plan.inputs import Input, Moved, TableInput, whole_input
from layoutflow.plan.ownership import require_folder, require_ownership, require_same_definition
from layoutflow.plan.partitions import plan_partitions
from layoutflow.plan.renames import move_renamed_table, under_current_names
from layoutflow.plan.request import Request
from layoutflow.plan.units import UndeliveredError
from layoutflow.plan.user_code import parameters_of, reads_clock

Plan = Change | CompactionPlan


def plan_step(pipeline: Pipeline, step: str, request: Request) -> Plan:
    """The work of one step. Raises NothingToDo if it has none. A plan can be pickled, to be run in another process."""
    declared = pipeline.step(step)
    if isinstance(declared, Compaction):
        return plan_compaction(pipeline.table_ref(step), declared, request.dry_run)
    moved = move_renamed_table(pipeline, step, request)
    change = _checked_change(pipeline, step, request, moved)
    try:
        return _plan_change(change, moved)
    except NothingToDo:
        # A crash, or another writer, may have left files that the step's audit would fail.
        stored = change.target.state.description
        if stored and stored.has_planned_sizes and change.target.has_plain_files:
            with suppress(NothingToDo):
                return plan_maintenance(change.target, declared)
        raise


def plan_maintenance(snapshot: Snapshot, table: Table) -> CompactionPlan:
    """Plans the compaction after a write, for a format whose commits leave small files as they are."""
    if snapshot.compacts_in_commit or table.layout.distribute or not snapshot.exists:
        raise NothingToDo("its writes keep the layout", snapshot.state.version, exists=True)
    return plan_compaction_of(snapshot, Compaction(path=snapshot.path), table.scope)


def plan_change(pipeline: Pipeline, step: str, request: Request, moved: Moved) -> Change:
    """Plans a table step, or raises NothingToDo. `moved` is for a dry run."""
    moved = {**move_renamed_table(pipeline, step, request), **moved}
    return _plan_change(_checked_change(pipeline, step, request, moved), moved)


def _checked_change(pipeline: Pipeline, step: str, request: Request, moved: Moved) -> Change:
    """Opens the step's table, checks that the step may write it, and starts a change that has no inputs yet."""
    table, ref = pipeline.tables[step], pipeline.table_ref(step)
    # The table is opened before its input is listed: a commit made since then makes this plan lose.
    target = open_table(moved.get(ref, ref), PLAIN_FORMAT if ref in moved else table.format)
    shapes = {name: source_shape(pipeline.sources[name], pipeline.timezone) for name in _dated(pipeline, table)}
    change = Change(
        pipeline,
        step,
        table,
        request,
        target,
        definition_of(pipeline, step),
        parameters_of(pipeline, table),
        Slicing(table, shapes, pipeline.batch_period),
        replaces_all=request.rebuild or table.write_mode == "replace",
    )
    change = under_current_names(change, moved)
    require_ownership(change)
    require_folder(change)
    require_same_definition(change, request.rebuild)
    return change


def _dated(pipeline: Pipeline, table: Table) -> list[str]:
    return [name for name in table.reads if name in pipeline.sources and pipeline.sources[name].is_dated]


def _plan_change(change: Change, moved: Moved) -> Change:
    table, pipeline = change.table, change.pipeline
    opened = {name: _read(change, name, moved) for name in table.reads if name not in change.slicing.shapes}
    shapes = {
        name: read.shape(pipeline.timezone) if isinstance(read, TableInput) else Shape()
        for name, read in opened.items()
    }
    change = replace(change, slicing=Slicing(table, {**change.slicing.shapes, **shapes}, pipeline.batch_period))
    if any(isinstance(opened.get(name), TableInput) for name in pipeline.sources):
        for where, problem in change.slicing.problems():  # Validation could not see other pipelines' tables.
            raise PipelineError(f"tables.{change.step}.{'.'.join(map(str, where))}: {problem}", code="invalid_pipeline")
    if change.rebuild:
        require_deliveries_held(change)
    if table.takes_batches and change.slicing.slice_of(table.main_input) == "batch":
        return plan_batches(change, opened)
    if table.mode == "replace_partitions" and (column := date_column_of(change, opened)):
        return plan_dates(replace(change, date_column=column), opened)
    return _plan_as_of_newest(change, opened)


def _plan_as_of_newest(change: Change, opened: Mapping[str, Input]) -> Change:
    """Plans a table that stands for one period, the newest that it has been run for and has input for."""
    held, period = change.previous.day, change.pipeline.batch_period
    depends_on_period = change.uses_time or change.table.takes_batches or len(opened) < len(change.table.reads)
    if not (depends_on_period and change.newest_key < held):
        starts = [start for start in change.periods if key_of(start) >= held] or change.periods[-1:]
        for start in reversed(starts):
            try:
                return _plan_as_of(replace(change, request=replace(change.request, periods=(start,))), opened)
            except _Absent:
                if start == starts[0]:
                    raise
    # A backfill may have changed the tables that this one reads, so it follows them as of its own period.
    newest = period.containing(period.moment(start_of(held)))
    try:
        return _plan_as_of(replace(change, request=replace(change.request, periods=(newest,))), opened)
    except (NothingToDo, MissingInputError):
        if change.rebuild or change.table.takes_batches:
            raise
        raise change.nothing(f"it holds {label(newest)}, and an older {period.name} never replaces a newer") from None


def _plan_as_of(change: Change, opened: Mapping[str, Input]) -> Change:
    table = change.table
    change = replace(change, inputs={name: opened.get(name) or _read(change, name, {}) for name in table.reads})
    if table.takes_batches:
        return plan_newest_state(change)
    is_timeless = not (table.write_mode == "replace" and reads_clock(change.pipeline, table))
    if is_timeless and not (change.rebuild or change.is_redefined) and change.consumed == change.previous.consumed:
        raise change.nothing("its inputs and definition are unchanged")
    change = replace(change, batches={WHOLE_INPUT: Batch(fingerprint=change.main.fingerprint)})
    return change if table.write_mode == "replace" else plan_partitions(change)


class _Absent(NothingToDo):
    """An optional source has no files."""


def _read(change: Change, name: str, moved: Moved) -> Input:
    pipeline, state = change.pipeline, change.target.state
    try:
        return whole_input(pipeline, name, change.periods[-1], moved)
    except MissingInputError as error:
        if name in pipeline.sources and pipeline.sources[name].optional and error.code == "missing_input":
            raise _Absent(f"{name} is optional and absent", state.version, state.description is not None) from None
        raise (UndeliveredError({change.periods[-1]: error}) if name in change.slicing.shapes else error) from None
