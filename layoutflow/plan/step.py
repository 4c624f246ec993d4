"""Plans one step for a run's periods."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from layoutflow.errors import LayoutflowError, MissingInputError, PipelineError
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.model.format_features import PLAIN_FORMAT, formats_with
from layoutflow.model.periods import start_of
from layoutflow.model.pipeline import Compaction, Pipeline
from layoutflow.model.rules import source_shape
from layoutflow.model.slice_rules import Shape, Slicing
from layoutflow.model.table import Table
from layoutflow.plan.adoption import Adoption, plan_adoption
from layoutflow.plan.as_of import plan_as_of_newest, read_whole
from layoutflow.plan.batches import plan_batches, require_deliveries_held
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.compaction import CompactionPlan, plan_compaction, plan_compaction_of
from layoutflow.plan.dates import date_column_of, plan_dates
from layoutflow.plan.definition import definition_of
from layoutflow.plan.deletions import Deleting, conditions_downstream, deletion_to_follow, plan_delete
from layoutflow.plan.inputs import Input, Moved, TableInput, table_input
from layoutflow.plan.ownership import (
    comparison_of,
    require_folder,
    require_ownership,
    require_same_definition,
    with_used_code,
)
from layoutflow.plan.relayout import Conversion, Relayout, plan_relayout, with_input_columns
from layoutflow.plan.removal import Removal, plan_retraction
from layoutflow.plan.renames import move_renamed_table, under_current_names
from layoutflow.plan.request import Action, Request
from layoutflow.plan.retention import Expiry, plan_expiry
from layoutflow.plan.user_code import parameters_of

Alteration = Conversion | Relayout | Adoption | Deleting | Removal | Expiry
"""A commit that works on a table's stored rows. Once it is made, the step is planned again."""
Plan = Change | CompactionPlan | Alteration


def plan_step(pipeline: Pipeline, step: str, request: Request) -> Plan:
    """The next work of a step. Raises NothingToDo if it has none. A plan can be pickled, to run in another process."""
    declared = pipeline.step(step)
    if isinstance(declared, Compaction):
        return plan_compaction(pipeline.table_ref(step), declared, request.dry_run)
    moved = move_renamed_table(pipeline, step, request)
    change = _checked_change(pipeline, step, request, moved)
    if (action := request.action) and action.kind != "follow" and action.table in ("", step):
        return _plan_action(change, action)
    if action and request.dry_run:
        return _forecast_following(change, action)
    if alteration := _due_alteration(change):
        return alteration
    try:
        change = _as_of_held(change) if action else change
        main = _main_table(change, moved)
        if isinstance(main, TableInput) and (deletion := deletion_to_follow(change, main)):
            return Deleting(_with_shapes(change), deletion)
        return _plan_change(change, moved, main)
    except MissingInputError as error:
        if (request.relayout or request.forward) and error.code == "missing_input":
            raise change.nothing("its input has not come") from None
        raise
    except NothingToDo:
        # A crash, or another writer, may have left files that the step's audit would fail.
        stored = change.target.state.description
        if stored and stored.has_planned_sizes and change.target.has_plain_files:
            with suppress(NothingToDo):
                return plan_maintenance(change.target, declared)
        raise


def _due_alteration(change: Change) -> Alteration | None:
    request, target = change.request, change.target
    if not (target.exists and target.state.description):
        return None
    must_convert = target.format_name != change.table.format
    # A relayout may bring or drop buckets, so it is made in the format that has them, be that the old or the new.
    if must_convert and (request.rebuild or change.table.format in formats_with("buckets")):
        return Conversion(change)
    is_asked_for = (request.relayout or request.forward) and (change.is_redefined or not request.is_relaid)
    if is_asked_for and (relayout := plan_relayout(_with_shapes(change))):
        return relayout
    return Conversion(change) if must_convert else None


def _main_table(change: Change, moved: Moved) -> Input | None:
    source = change.pipeline.sources.get(change.table.main_input)
    return None if source and source.format != "table" else read_whole(change, change.table.main_input, moved)


def _plan_action(change: Change, action: Action) -> Alteration:
    if action.kind == "delete":
        return plan_delete(_with_shapes(change), action)
    if action.kind == "expire":
        return plan_expiry(_with_shapes(change), partial(_is_up_to_date, change.pipeline, change.request.following))
    if action.kind == "retract":
        return plan_retraction(_with_shapes(change))
    if change.previous.adopted_through and change.target.format_name != change.table.format:
        return Conversion(change)
    return plan_adoption(_with_shapes(with_input_columns(change)))


def _is_up_to_date(pipeline: Pipeline, request: Request, step: str) -> bool:
    try:
        return isinstance(plan_step(pipeline, step, request), CompactionPlan)
    except NothingToDo as nothing:
        return nothing.outcome == "unchanged"
    except LayoutflowError:
        return False


def _forecast_following(change: Change, action: Action) -> Deleting:
    where = conditions_downstream(change.pipeline, action.table, action.where)[change.step] if action.where else None
    if not where:
        raise change.nothing(f"it would follow {action.table}")
    return plan_delete(_with_shapes(change), action.model_copy(update={"where": where}))


def _as_of_held(change: Change) -> Change:
    if not change.previous.day:
        raise change.nothing("it has not been written yet")
    period = change.pipeline.batch_period
    held = period.containing(period.moment(start_of(change.previous.day)))
    return replace(change, request=replace(change.request, periods=(held,)))


def _with_shapes(change: Change) -> Change:
    """With what the main input's batches cover, for a plan that opens no input."""
    pipeline, name = change.pipeline, change.table.main_input
    if name in pipeline.sources and pipeline.sources[name].format != "table":
        shape = source_shape(pipeline.sources[name], pipeline.timezone)
    else:
        shape = table_input(name, pipeline.table_ref(name)).shape(pipeline.timezone)
    return replace(change, slicing=replace(change.slicing, shapes={**change.slicing.shapes, name: shape}))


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
    """Opens the step's table, and checks that the step may write it."""
    change = _opened_change(pipeline, step, request, moved)
    require_ownership(change)
    require_folder(change)
    is_changing = request.relayout or request.forward or (change.is_redefined and not request.rebuild)
    if request.dry_run and is_changing and change.target.exists and (name := _changing_input(change)):
        raise change.nothing(f"what it needs is known only once {name} has its new definition")
    require_same_definition(change)
    return change


def _changing_input(change: Change) -> str | None:
    """A step upstream whose columns may be about to change."""
    for name in change.pipeline.upstream_of(change.step):
        moved = move_renamed_table(change.pipeline, name, change.request)
        theirs = _opened_change(change.pipeline, name, change.request, moved)
        comparison = comparison_of(theirs)
        is_changing = comparison.of_kind("columns", "derived", "transform") or comparison.renames
        if found := name if is_changing and theirs.table.write_mode != "replace" else _changing_input(theirs):
            return found
    return None


def _opened_change(pipeline: Pipeline, step: str, request: Request, moved: Moved) -> Change:
    """It has no inputs yet."""
    table, ref = pipeline.tables[step], pipeline.table_ref(step)
    # The table is opened before its input is listed: a commit made since then makes this plan lose.
    target = open_table(moved.get(ref, ref), PLAIN_FORMAT if ref in moved or request.adopts else table.format)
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
    return with_used_code(under_current_names(change, moved))


def _dated(pipeline: Pipeline, table: Table) -> list[str]:
    return [name for name in table.reads if name in pipeline.sources and pipeline.sources[name].is_dated]


def _plan_change(change: Change, moved: Moved, main: Input | None = None) -> Change:
    """`main` is the main input, if it is open already."""
    table, pipeline = change.table, change.pipeline
    opened = {
        name: main if main and name == main.name else read_whole(change, name, moved)
        for name in table.reads
        if name not in change.slicing.shapes
    }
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
    return plan_as_of_newest(change, opened)
