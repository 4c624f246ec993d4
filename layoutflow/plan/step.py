"""From a step and a day to a change."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from layoutflow.errors import MissingInputError
from layoutflow.formats.records import WHOLE_INPUT
from layoutflow.formats.table_view import open_table
from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.batches import changed_deliveries, plan_batches, require_deliveries_held
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.definition import definition_of
from layoutflow.plan.inputs import Input, whole_input
from layoutflow.plan.ownership import require_folder, require_ownership, require_same_definition
from layoutflow.plan.partitions import plan_partitions


def plan_change(pipeline: Pipeline, step: str, day: date, rebuild: bool, moved: Mapping[str, str] = {}) -> Change:
    """Raises NothingToDo. `moved` gives tables other paths, for a dry run."""
    table, path = pipeline.tables[step], pipeline.path_of(step)
    # The table is opened before its input is listed: a commit made since then makes this plan lose.
    target = open_table(moved.get(path, path))
    change = Change(
        pipeline, step, table, day, target, definition_of(pipeline, step), rebuild or table.write_mode == "replace"
    )
    require_ownership(change)
    require_folder(change)
    require_same_definition(change, rebuild)
    if rebuild and change.dated_source:
        require_deliveries_held(change)
    if not _holds_newer_day(change):
        return _plan(change, rebuild, moved)
    # A backfill may have changed the tables that this one reads, so it follows them as of its own day.
    newest = change.previous.day
    try:
        return _plan(replace(change, day=date.fromisoformat(newest)), rebuild, moved)
    except (NothingToDo, MissingInputError):
        if rebuild:
            raise
        raise change.nothing(f"it holds {newest}, and an older day never replaces a newer") from None


def _holds_newer_day(change: Change) -> bool:
    sources = change.pipeline.sources
    depends_on_day = change.sql_uses_day or any(
        sources[name].is_dated for name in change.table.reads if name in sources
    )
    return depends_on_day and not change.table.takes_batches and str(change.day) < change.previous.day


def _plan(change: Change, rebuild: bool, moved: Mapping[str, str]) -> Change:
    table = change.table
    is_by_day = table.takes_batches and change.dated_source
    main = changed_deliveries(change) if is_by_day else _read(change, table.input[0], moved)
    change = replace(change, inputs={main.name: main} | {name: _read(change, name, moved) for name in table.reads[1:]})
    if table.takes_batches:
        return plan_batches(change)
    if not (rebuild or change.is_redefined) and change.consumed == change.previous.consumed:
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
