"""Plans a run of an append or merge table, and refuses one that would lose a batch."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from layoutflow.errors import TableError
from layoutflow.formats.records import WHOLE_INPUT, Batch
from layoutflow.model.periods import key_of
from layoutflow.plan.change import Change, Unit
from layoutflow.plan.inputs import Input, TableInput
from layoutflow.plan.ownership import afresh_advice
from layoutflow.plan.slices import ABSENT, SlicedBatches, SlicedInput, SlicedSource
from layoutflow.plan.units import UnitPlanner, on_grid


def plan_batches(change: Change, opened: Mapping[str, Input]) -> Change:
    """`opened` has every input but the dated sources. Raises NothingToDo if no batch is new or changed."""
    sliced = _sliced_inputs(change, opened)
    whole = {name: read for name, read in opened.items() if change.slicing.slice_of(name) == "all"}
    for read in sliced:
        if isinstance(read, SlicedBatches) and (change.replaces_all or change.table.mode == "append"):
            _require_batches_held(change, read)
    planner = UnitPlanner(change, change.period, sliced, whole)
    change = planner.plan()
    if change.replaces_all:
        require_held(change, set(change.waiting), "its inputs no longer all hold")
    if change.units:
        return change
    if not isinstance(main := sliced[0], SlicedSource):
        raise change.nothing(f"it has taken in every batch of its input{' that it can' if change.waiting else ''}")
    if reason := change.waiting.get(max(planner.own_keys)):
        raise change.nothing(reason)
    is_delivered = any(main.slice_of(key).parts for key in planner.own_keys)
    raise change.nothing("its delivery is unchanged" if is_delivered else f"{main.name} is optional and absent")


def plan_newest_state(change: Change) -> Change:
    """Plans a merge whose main input has no batches: all of it is one batch, under the newest period."""
    main, previous = change.main, change.previous
    if change.replaces_all:
        stale = {key for key, batch in previous.batches.items() if batch.fingerprint != main.fingerprint}
        require_held(change, stale - {WHOLE_INPUT}, f"{main.name} no longer holds")
    elif not change.is_redefined and all(previous.consumed.get(name) == now for name, now in _fingerprints(change)):
        raise change.nothing("it has taken in every batch of its input")
    return replace(
        change, units=[Unit(change.newest_key, {})], batches={change.newest_key: Batch(fingerprint=main.fingerprint)}
    )


def _fingerprints(change: Change) -> list[tuple[str, str]]:
    return [(name, read.fingerprint) for name, read in change.inputs.items()]


def _sliced_inputs(change: Change, opened: Mapping[str, Input]) -> list[SlicedInput]:
    sliced: list[SlicedInput] = []
    for name in dict.fromkeys((change.table.main_input, *change.table.reads)):
        read, theirs = opened.get(name), change.slicing.shapes[name].period
        if read is None:
            sliced.append(SlicedSource(change.pipeline, name, change.period, change.periods))
        elif theirs and isinstance(read, TableInput) and change.slicing.slice_of(name) == "batch":
            sliced.append(SlicedBatches(read, change.period, theirs))
    return sliced


def _was(change: Change, key: str, name: str) -> str:
    batch = change.previous.batches[key]
    return batch.fingerprint if name == change.table.main_input else batch.others.get(name, ABSENT)


def _require_batches_held(change: Change, read: SlicedBatches) -> None:
    """An input that was made afresh may lack a batch, or hold its rows under another period."""
    # A batch that was lost with the input's log is expected back, and this table keeps its rows meanwhile.
    expected = () if change.replaces_all else read.table.state.lost_batches
    gone = {
        key
        for key in change.stored_keys.difference(read.keys, expected)
        if _was(change, key, read.name) != ABSENT
        and not read.slice_of(on_grid(key, change.period) if change.rebuild else key).parts
    }
    if read.name in change.slicing.spread:
        require_held(change, gone, f"{read.name} no longer holds")


def require_deliveries_held(change: Change) -> None:
    """Refuses a rebuild that would lose batches whose source files are gone."""
    stored, pipeline = change.target.state.description, change.pipeline
    keys = change.previous.batches.keys() - {WHOLE_INPUT} if stored and stored.takes_batches else set()
    for name in change.table.row_inputs:
        if not (keys and name in pipeline.sources and pipeline.sources[name].is_dated):
            continue
        source = SlicedSource(pipeline, name, change.period, change.periods)
        own = {on_grid(key_of(start), change.period) for start in change.periods}
        gone = set()
        for key in keys:
            found = source.slice_of(on_grid(key, change.period))
            # A clean-up may leave the _SUCCESS marker behind. Alone, that clears only the run's own period.
            is_held = source.has_files(found) or (found.parts and key in own)
            gone |= set() if is_held or _was(change, key, name) in (ABSENT, found.fingerprint) else {key}
        require_held(change, gone, f"{name} no longer holds")


def require_held(change: Change, gone: Collection[str], cause: str) -> None:
    """Raises if the table has rows of any of these batches."""
    stored, gone = change.target.state.description, set(gone) & change.previous.batches.keys()
    if gone and stored and stored.keeps_batches:
        gone = {key for key in gone if any(change.target.files_of([key]))}
    if gone:
        raise TableError(
            f"{change.target.path} has {len(gone):,} batch(es) that {cause}: {', '.join(sorted(gone)[:5])}. "
            f"{'A rebuild would lose them. ' if change.replaces_all else ''}Restore them. {afresh_advice(change)}",
            code="batches_gone",
        )
