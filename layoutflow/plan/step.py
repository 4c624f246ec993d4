"""Plans one step for one day."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date

from layoutflow.errors import MissingInputError
from layoutflow.formats.records import WHOLE_INPUT
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.model.format_features import PLAIN_FORMAT
from layoutflow.model.pipeline import Compaction, Pipeline
from layoutflow.model.table import Table
from layoutflow.plan.batches import changed_deliveries, plan_batches, require_deliveries_held
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.compaction import CompactionPlan, plan_compaction, plan_compaction_of
from layoutflow.plan.definition import definition_of
from layoutflow.plan.inputs import Input, whole_input
from layoutflow.plan.ownership import require_folder, require_ownership, require_same_definition
from layoutflow.plan.partitions import plan_partitions

Plan = Change | CompactionPlan


def plan_step(pipeline: Pipeline, step: str, day: date, rebuild: bool, dry_run: bool = False) -> Plan:
    """The work of one step. Raises NothingToDo if it has none. A plan can be pickled, to be run in another process."""
    declared = pipeline.step(step)
    if isinstance(declared, Compaction):
        return plan_compaction(pipeline.path_of(step), declared, dry_run)
    change = _checked_change(pipeline, step, day, rebuild, {})
    try:
        return _plan_change(change, {})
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


def plan_change(pipeline: Pipeline, step: str, day: date, rebuild: bool, moved: Mapping[str, str] = {}) -> Change:
    """Plans a table step, or raises NothingToDo. `moved` gives tables other paths, for a dry run."""
    return _plan_change(_checked_change(pipeline, step, day, rebuild, moved), moved)


def _checked_change(pipeline: Pipeline, step: str, day: date, rebuild: bool, moved: Mapping[str, str]) -> Change:
    """Opens the step's table, checks that the step may write it, and starts a change that has no inputs yet."""
    table, path = pipeline.tables[step], pipeline.path_of(step)
    # The table is opened before its input is listed: a commit made since then makes this plan lose.
    target = open_table(moved.get(path, path), PLAIN_FORMAT if path in moved else table.format)
    change = Change(
        pipeline,
        step,
        table,
        day,
        target,
        definition_of(pipeline, step),
        rebuild or table.write_mode == "replace",
        rebuild,
    )
    require_ownership(change)
    require_folder(change)
    require_same_definition(change, rebuild)
    if rebuild and change.dated_source:
        require_deliveries_held(change)
    return change


def _plan_change(change: Change, moved: Mapping[str, str]) -> Change:
    if not _holds_newer_day(change):
        return _with_inputs(change, moved)
    # A backfill may have changed the tables that this one reads, so it follows them as of its own day.
    newest = change.previous.day
    try:
        return _with_inputs(replace(change, day=change.period.parse(newest)), moved)
    except (NothingToDo, MissingInputError):
        if change.rebuild:
            raise
        raise change.nothing(f"it holds {newest}, and an older day never replaces a newer") from None


def _holds_newer_day(change: Change) -> bool:
    sources = change.pipeline.sources
    depends_on_day = change.sql_uses_day or any(
        sources[name].is_dated for name in change.table.reads if name in sources
    )
    return depends_on_day and not change.table.takes_batches and change.day_key < change.previous.day


def _with_inputs(change: Change, moved: Mapping[str, str]) -> Change:
    table = change.table
    is_by_day = table.takes_batches and change.dated_source
    main = changed_deliveries(change) if is_by_day else _read(change, table.input[0], moved)
    change = replace(change, inputs={main.name: main} | {name: _read(change, name, moved) for name in table.reads[1:]})
    if table.takes_batches:
        return plan_batches(change)
    if not (change.rebuild or change.is_redefined) and change.consumed == change.previous.consumed:
        raise change.nothing("its inputs and definition are unchanged")
    change = replace(change, batches={WHOLE_INPUT: main.fingerprint})
    return change if table.write_mode == "replace" else plan_partitions(change)


def _read(change: Change, name: str, moved: Mapping[str, str]) -> Input:
    pipeline, path = change.pipeline, change.pipeline.path_of(name)
    try:
        return whole_input(pipeline, name, change.day, moved.get(path, path))
    except MissingInputError:
        if name in pipeline.sources and pipeline.sources[name].optional:
            raise change.nothing(f"{name} is optional and absent") from None
        raise
