"""Carries out `renamed_from`: moves a step's table, and gives the step what it wrote under its former name."""

from collections.abc import Mapping
from dataclasses import replace

from layoutflow.errors import TableError
from layoutflow.formats.moving import TableMove
from layoutflow.formats.names import Names, Rename, move_of, require_in_place
from layoutflow.formats.registry import open_table
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table_ref import REJECTS_SUFFIX, TableRef
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import Moved
from layoutflow.plan.renamed_inputs import with_renamed_inputs
from layoutflow.plan.request import Request


def move_renamed_table(pipeline: Pipeline, step: str, request: Request) -> Moved:
    """Brings the step's table to its new name. A dry run gets the old places of its table and inputs instead."""
    if not request.dry_run:
        if move := _due_move(pipeline, pipeline.table_ref(step)):
            move.run()
        return {}
    tables = map(pipeline.table_ref, (step, *pipeline.upstream_of(step)))
    moves = [move for table in tables if (move := _due_move(pipeline, table))]
    for move in moves:
        if move.is_under_way:
            require_in_place(move.new)
    return {move.new: move.old for move in moves}


def _due_move(pipeline: Pipeline, new: TableRef) -> TableMove | None:
    # A step that shares the table by `into` may run before the one whose name it has.
    table = pipeline.tables.get(new.name)
    if not table or table.into or not table.renamed_from:
        return None
    move = TableMove(new.sibling(table.renamed_from), new)
    if move.is_under_way:
        return move
    # After the move, the old name may be given to another table.
    if move.old.name in Names.of(new).former_tables:
        return None
    try:
        return move if _has_table_to_move(pipeline, new.name, move) else None
    except Exception:
        if move.has_closed_old_name:
            return move if move.is_under_way else None  # Another process came first.
        raise


def _has_table_to_move(pipeline: Pipeline, step: str, move: TableMove) -> bool:
    if move_of(move.old) and move.file_at_new_name():
        return False
    old, candidates = open_table(move.old), _former_writers(pipeline, step)
    names = Names.of(move.old)
    owners = [names.current(name) for name in old.state.writers]
    if not owners:
        if old.foreign_file(candidates[0]) and not move.file_at_new_name():
            raise TableError(
                f"{move.old} holds files that layoutflow did not write, so renamed_from does not move it. "
                "Move the folder yourself, and adopt it.",
                code="foreign_files",
            )
        return False
    if set(owners).isdisjoint([f"{pipeline.name}.{step}", *candidates]):
        raise TableError(
            f"{move.old} belongs to {owners[0]}, so {pipeline.name} cannot rename it. "
            "If that pipeline has become this one, give this one a renamed_from too.",
            code="table_taken",
        )
    if open_table(neighbour := move.old.sibling(move.old.name + REJECTS_SUFFIX), read_only=True).state.writers:
        raise TableError(
            f"{neighbour} is a table of its own, and would move as the rejects of {move.old.name}. Rename it first.",
            code="table_taken",
        )
    move.require_free_name()
    return True


def _former_writers(pipeline: Pipeline, step: str) -> list[str]:
    pipelines, steps = (pipeline.renamed_from, pipeline.name), (pipeline.tables[step].renamed_from, step)
    return [f"{first}.{second}" for first in pipelines for second in steps if first and second][:-1]


def under_current_names(change: Change, moved: Moved) -> Change:
    """The change with what its step has stored, whatever the step and its inputs were called then."""
    target, inputs, names = change.target, _former_inputs(change, moved), _take_over(change)
    stored_name = names.stored(f"{change.pipeline.name}.{change.step}")
    if (writer := target.state.writers.get(stored_name)) and (inputs or names.renames or target.ref in moved.values()):
        writers = {**target.state.writers, stored_name: with_renamed_inputs(writer, inputs, change.definition)}
        target = replace(target, state=target.state.model_copy(update={"writers": writers}))
    return replace(change, target=target, stored_name=stored_name)


def _take_over(change: Change) -> Names:
    """Makes this step the owner of what it wrote under a former name. Returns the table's names after that."""
    table, own = change.target.ref, f"{change.pipeline.name}.{change.step}"
    names = Names.of(table)
    owners = {names.current(name) for name in change.target.state.writers}
    if own not in owners and (old := owners.intersection(_former_writers(change.pipeline, change.step))):
        rename = Rename(of="writer", old=min(old), new=own)
        if not (change.request.dry_run or names.add(table, rename)):
            return _take_over(change)
        names = names.then(rename)
    if (owner := names.current(names.stored(own))) != own:
        raise TableError(
            f"{table} now belongs to {owner}, which was renamed from {own}. Run that pipeline's file in place of this.",
            code="table_taken",
        )
    return names


def _former_inputs(change: Change, moved: Moved) -> Mapping[str, str]:
    """Today's name for each name that the step may have read one of its input tables by."""
    pipeline, reads, found = change.pipeline, change.table.reads, dict[str, str]()
    for name in reads:
        if name in pipeline.sources and pipeline.sources[name].format != "table":
            continue
        table = pipeline.table_ref(name)
        names = Names.of(moved.get(table, table))
        former = names.former_tables
        # One of several steps that share a table is read by the step's name.
        former += [
            rename.old.rpartition(".")[2]
            for rename in names.renames
            if rename.of == "writer" and names.current(rename.old) == f"{pipeline.name}.{name}"
        ]
        declared = pipeline.tables[name].renamed_from if name in pipeline.tables else None
        found |= {old: name for old in (*former, declared) if old and old not in reads}
    return found
