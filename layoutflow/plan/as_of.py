"""Plans a table that stands for one period, the newest that it has been run for and has input for."""

from collections.abc import Mapping
from dataclasses import replace

from layoutflow.errors import MissingInputError, TableError
from layoutflow.formats.records import WHOLE_INPUT, Batch
from layoutflow.model.periods import key_of, label, start_of
from layoutflow.plan.batches import plan_newest_state
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.inputs import FileInput, Input, Moved, whole_input
from layoutflow.plan.ownership import LOSSLESS_ADVICE
from layoutflow.plan.partitions import plan_partitions
from layoutflow.plan.taken_files import Fate, fate_of, unclear_delivery
from layoutflow.plan.units import UndeliveredError
from layoutflow.plan.user_code import reads_clock


def plan_as_of_newest(change: Change, opened: Mapping[str, Input]) -> Change:
    """`opened` has every input but the dated sources."""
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
    except NothingToDo, MissingInputError:
        if change.rebuild or change.table.takes_batches:
            raise
        raise change.nothing(f"it holds {label(newest)}, and an older {period.name} never replaces a newer") from None


def _plan_as_of(change: Change, opened: Mapping[str, Input]) -> Change:
    table = change.table
    change = replace(change, inputs={name: opened.get(name) or read_whole(change, name, {}) for name in table.reads})
    if table.takes_batches:
        return plan_newest_state(change)
    is_timeless = not (table.write_mode == "replace" and reads_clock(change.pipeline, table))
    is_due = change.rebuild or change.is_redefined or change.awaits_forward
    if is_timeless and not is_due and change.consumed == change.previous.consumed:
        raise change.nothing("its inputs and definition are unchanged")
    _require_whole_deliveries(change)
    change = replace(change, batches={WHOLE_INPUT: Batch(fingerprint=change.main.fingerprint)})
    return change if table.write_mode == "replace" else plan_partitions(change)


def _require_whole_deliveries(change: Change) -> None:
    stored = change.target.state.description
    if stored is None or stored.takes_batches or change.request.forces_input:
        return
    for name, read in change.inputs.items():
        was = change.previous.consumed.get(name)
        if isinstance(read, FileInput) and read.source.is_dated and was and was != read.fingerprint:
            fate = fate_of(change, name, WHOLE_INPUT, was, read.deliveries)
            if fate is Fate.EXPIRING:
                raise _expiring(change, name)
            if fate is not Fate.CORRECTED:
                raise unclear_delivery(change, name, change.newest_key, fate)


def _expiring(change: Change, name: str) -> Exception:
    if change.rebuild:
        problem = f"{change.target.path} has rows that {name} no longer holds."
        return TableError(f"{problem} {LOSSLESS_ADVICE}", code="batches_gone")
    is_behind = change.is_redefined or change.request.action
    waiting = {change.newest_key: f"the files of {name} are gone"} if is_behind else {}
    return replace(change, waiting=waiting).nothing("its delivery is expiring, and the table keeps its rows")


class _Absent(NothingToDo):
    """An optional source has no files."""


def read_whole(change: Change, name: str, moved: Moved) -> Input:
    pipeline, state = change.pipeline, change.target.state
    try:
        return whole_input(pipeline, name, change.periods[-1], moved)
    except MissingInputError as error:
        if name in pipeline.sources and pipeline.sources[name].optional and error.code == "missing_input":
            raise _Absent(f"{name} is optional and absent", state.version, state.description is not None) from None
        is_held = change.previous.day == change.newest_key and name in change.previous.consumed
        is_gone = name in change.slicing.shapes and error.code == "missing_input"
        if is_held and is_gone and not change.request.forces_input:
            raise _expiring(change, name) from None
        raise (UndeliveredError({change.periods[-1]: error}) if name in change.slicing.shapes else error) from None
