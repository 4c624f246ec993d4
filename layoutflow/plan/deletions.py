"""Plans a delete by a condition, and follows it into the tables downstream by the columns that they pass on."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache, partial

from layoutflow.errors import PipelineError
from layoutflow.formats.records import Deletion
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot, first_data_file
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.expressions import clock_in, code_of, constant, parameters_in, renamed
from layoutflow.model.format_features import formats_with
from layoutflow.model.periods import start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.rules import writers_of
from layoutflow.model.sql_structure import columns_in, passed_through
from layoutflow.model.table import Table
from layoutflow.model.transforms import Clean
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.request import Action

_UNSTEADY = re.compile(r"\b(select|(rand|randn|random|uuid|uniform|shuffle)(?=\s*\())\b", re.IGNORECASE)


@dataclass(frozen=True)
class Deleting:
    change: Change
    deletion: Deletion


def plan_delete(change: Change, action: Action) -> Deleting:
    """Raises NothingToDo if this very delete has been made."""
    where, state = action.where, change.target.state
    called = _UNSTEADY.search(code_of(where))
    if unsteady := clock_in(where) or (called and called[0]) or next((f":{name}" for name in parameters_in(where)), ""):
        raise PipelineError(
            f"--where: with {unsteady}, a rerun would delete other rows. Write the values out.",
            code="bad_argument",
        )
    if not change.target.exists:
        raise change.nothing("it has not been written yet")
    if any(deletion.id == action.id for deletion in state.deletions):
        raise change.nothing("its rows are deleted")
    writers = state.writers.values()
    keys = [key for writer in writers for key in writer.batches] if change.loads_by_batch else []
    return Deleting(change, Deletion(id=action.id, where=where, through=max(keys or [each.day for each in writers])))


def deletion_to_follow(change: Change, main: TableInput) -> Deletion | None:
    """The oldest delete in the main input that the table has not made yet, and can make by its own columns."""
    table, target = change.table, change.target
    if not (target.exists and target.state.description) or change.rebuild:
        return None
    made = {*change.previous.born_after, *(deletion.id for deletion in target.state.deletions)}
    for theirs in main.state.deletions:
        if theirs.id not in made and (where := passed_on(table, theirs.where, target.state.description.columns)):
            dedupe = table.clean and table.clean.dedupe
            # Another row of the same key may take the deleted one's place.
            is_exact = not (dedupe and dedupe.keys) or (columns_in(where) or set()) <= set(map(str.lower, dedupe.keys))
            return Deletion(id=theirs.id, where=where, through=theirs.through, is_followed=True, is_exact=is_exact)
    return None


def condition_of(change: Change, deletion: Deletion) -> str:
    """SQL that is true for the deletion's rows, and false for all others."""
    is_so_far = f"coalesce({BATCH_COLUMN} <= {constant(start_of(deletion.through))}, true)"
    return f"coalesce(({deletion.where}\n) AND {is_so_far if change.loads_by_batch else 'true'}, false)"


def passed_on(table: Table, where: str, columns: Collection[str]) -> str | None:
    """A condition on the main input in the table's own `columns`. None unless it keeps those columns as they come."""
    needed, clean = columns_in(where), table.clean or Clean()
    if needed is None or table.python or any(join.how in ("right", "full") for join in table.join):
        return None
    names = {old.lower(): new for old, new in clean.rename.items()}
    if table.sql and (names := passed_through(table.sql, needed)).keys() != needed:
        return None
    own = {names.get(name, name).lower() for name in needed}
    kept = {name.lower() for name in (table.aggregate.by if table.aggregate else columns)}
    changed = {name.lower() for name in (*clean.derive, *clean.normalize)}
    return renamed(where, names) if own <= kept and changed.isdisjoint({*own, *needed}) else None


def conditions_downstream(pipeline: Pipeline, origin: str, where: str) -> dict[str, str | None]:
    """The condition in each step that a delete in `origin` reaches. None where its columns do not tell the rows."""
    found: dict[str, str | None] = {origin: where}
    for step in pipeline.downstream_of(origin):
        table, stored = pipeline.tables[step], _opened(pipeline, step).state.description
        theirs = next(filter(None, map(found.get, writers_of(table.main_input, pipeline.tables))), None)
        found[step] = passed_on(table, theirs, stored.columns) if theirs and stored else None
    return found


def out_of_reach(pipeline: Pipeline, origin: str, where: str) -> Iterator[str]:
    """Where the deleted rows, or values of them, may still be."""
    conditions, opened = conditions_downstream(pipeline, origin, where), cache(partial(_opened, pipeline))
    for name in pipeline.tables[origin].reads:
        if name in pipeline.sources:
            yield f"the source {name}, at {pipeline.path_of(name)}"
        else:
            yield f"{name}, which {origin} is made from: delete there too"
    for step, condition in conditions.items():
        table, snapshot = pipeline.tables[step], opened(step)
        if not snapshot.exists:
            continue
        if snapshot.format_name in formats_with("vacuum"):
            yield f"earlier versions of {step}, until a vacuum removes their files"
        if first_data_file(snapshot.ref.rejects_folder):
            yield f"the rejected rows of {step}, which are raw text: {snapshot.ref.rejects_folder}"
        for name in table.reads:
            if step != origin and conditions.keys() & set(writers_of(name, pipeline.tables)):
                yield from _kept_by(table, step, name, condition, opened)
    yield "tables of other pipelines that read these, until their next run"
    yield f"the condition itself, which {pipeline.table_ref(origin).private_folder} keeps so that reruns honour it"


def _kept_by(
    table: Table, step: str, name: str, condition: str | None, opened: Callable[[str], Snapshot]
) -> Iterator[str]:
    """What a step keeps of the rows that its input `name` has lost."""
    is_main = name == table.main_input
    if (is_main and condition) or table.write_mode == "replace":
        return
    if table.merge:
        yield f"{step}, a merge whose columns do not tell the rows of {name}: delete there too"
    elif table.takes_batches and not (is_main or table.input.get(name) == "batch"):
        yield f"{step}, whose batches keep what they took from {name}: delete there too"
    elif opened(name).state.expired:
        unit = "batches" if table.takes_batches else "days"
        yield f"what {step} has made of the {unit} that {name} has expired in whole or in part: delete there too"
    elif not (is_main or table.takes_batches) and (
        opened(table.main_input).state.expired or any(writer.forwards for writer in opened(step).state.writers.values())
    ):
        yield f"what {step} took from {name} for expired days, or before a --forward: delete there too"


def _opened(pipeline: Pipeline, name: str) -> Snapshot:
    return open_table(pipeline.table_ref(name), read_only=True)
