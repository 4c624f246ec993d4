"""Plans a run of an append or merge table, and refuses one that would lose a batch."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from layoutflow.errors import TableError
from layoutflow.formats.records import WHOLE_INPUT, Batch
from layoutflow.plan.change import Change, Unit
from layoutflow.plan.inputs import Input, TableInput
from layoutflow.plan.ownership import LOSSLESS_ADVICE, afresh_advice
from layoutflow.plan.slices import ABSENT, SlicedBatches, SlicedInput, SlicedSource
from layoutflow.plan.taken_files import Fate, fate_of
from layoutflow.plan.units import UnitPlanner, on_grid


def plan_batches(change: Change, opened: Mapping[str, Input]) -> Change:
    """`opened` has every input but the dated sources. Raises NothingToDo if no batch is new or changed."""
    sliced = _sliced_inputs(change, opened)
    whole = {name: read for name, read in opened.items() if change.slicing.slice_of(name) == "all"}
    for read in sliced:
        if isinstance(read, SlicedBatches):
            _require_adopted_alike(change, read)
        if isinstance(read, SlicedBatches) and (change.replaces_all or change.table.mode == "append"):
            _require_batches_held(change, read)
    planner = UnitPlanner(change, change.period, sliced, whole)
    change = planner.plan()
    if change.replaces_all:
        require_held(change, set(change.waiting), "its inputs no longer all hold")
    if change.units:
        return change
    if not (isinstance(main := sliced[0], SlicedSource) and planner.own_keys):
        raise change.nothing(f"it has taken in every batch of its input{' that it can' if change.waiting else ''}")
    newest = max(planner.own_keys)
    if reason := change.waiting.get(newest):
        raise change.nothing(reason)
    if newest <= change.adopted_through:
        raise change.nothing(f"its adopted rows cover the periods through {change.label(change.adopted_through)}")
    if change.previous.batches.get(newest, Batch(fingerprint="")).is_retracted:
        raise change.nothing("its batch was retracted; a corrected delivery or --force loads it")
    if planner.fate(main, newest) is Fate.EXPIRING:
        raise change.nothing("its delivery is expiring, and the table keeps its rows")
    if any(main.slice_of(key).parts for key in planner.own_keys):
        raise change.nothing("its delivery is unchanged")
    raise change.nothing(f"{main.name} is optional and absent" if main.source.optional else f"{main.name} has not come")


def plan_newest_state(change: Change) -> Change:
    """Plans a merge whose main input has no batches: all of it is one batch, under the newest period."""
    main, previous = change.main, change.previous
    if change.replaces_all:
        stale = {key for key, batch in previous.batches.items() if batch.fingerprint != main.fingerprint}
        require_held(change, stale - {WHOLE_INPUT}, f"{main.name} no longer holds")
    elif not (change.is_redefined or change.awaits_forward) and _fingerprints(change) <= previous.consumed.items():
        raise change.nothing("it has taken in every batch of its input")
    return replace(
        change, units=[Unit(change.newest_key, {})], batches={change.newest_key: Batch(fingerprint=main.fingerprint)}
    )


def _fingerprints(change: Change) -> set[tuple[str, str]]:
    return {(name, read.fingerprint) for name, read in change.inputs.items()}


def _sliced_inputs(change: Change, opened: Mapping[str, Input]) -> list[SlicedInput]:
    sliced: list[SlicedInput] = []
    followed = {deletion.id for deletion in change.target.state.deletions if deletion.is_exact}
    for name in dict.fromkeys((change.table.main_input, *change.table.reads)):
        read, theirs = opened.get(name), change.slicing.shapes[name].period
        if read is None:
            sliced.append(SlicedSource(change.pipeline, name, change.period, change.own_periods))
        elif theirs and isinstance(read, TableInput) and change.slicing.slice_of(name) == "batch":
            sliced.append(SlicedBatches(read, change.period, theirs, followed))
    return sliced


def _require_adopted_alike(change: Change, read: SlicedBatches) -> None:
    """An input's adopted rows are all in one batch, which this table must have whole or not at all."""
    theirs = max(writer.adopted_through for writer in read.table.state.writers.values())
    if "" < change.adopted_through < theirs:
        raise TableError(
            f"{change.target.path} was adopted through {change.label(change.adopted_through)}, and {read.name} through "
            f"{change.label(theirs)}, so its earlier rows would come in twice. Run with --table {change.step} "
            f"--rebuild --force, to make it anew from {read.name}.",
            code="cannot_adopt",
        )


def _has_read(change: Change, key: str, name: str) -> bool:
    batch = change.previous.batches[key]
    return (name == change.table.main_input or name in batch.others) and change.fingerprint_in(batch, name) != ABSENT


def _require_batches_held(change: Change, read: SlicedBatches) -> None:
    """An input that was made afresh may lack a batch, or hold its rows under another period."""
    # A batch that was lost with the input's log is expected back, and this table keeps its rows meanwhile.
    expected = () if change.replaces_all else read.table.state.lost_batches
    gone = {
        key
        for key in change.stored_keys.difference(read.keys, expected)
        if _has_read(change, key, read.name)
        and not read.slice_of(on_grid(key, change.period) if change.rebuild else key).parts
    }
    if read.name in change.slicing.spread:
        require_held(change, gone, f"{read.name} no longer holds")


def require_deliveries_held(change: Change) -> None:
    """Refuses a rebuild that would lose batches whose source files are gone."""
    stored, pipeline = change.target.state.description, change.pipeline
    if adopted := change.previous.adopted_through:
        require_held(change, [adopted], "were adopted, and that no input holds")
    keys = change.previous.batches.keys() - {WHOLE_INPUT} if stored and stored.takes_batches else set()
    for name in change.table.row_inputs:
        if not (keys and name in pipeline.sources and pipeline.sources[name].is_dated):
            continue
        source, gone = SlicedSource(pipeline, name, change.period, change.periods), set()
        for key in keys:
            found, was = source.slice_of(on_grid(key, change.period)), change.previous.batches[key]
            if _has_read(change, key, name) and (before := change.fingerprint_in(was, name)) != found.fingerprint:
                now = source.reading(found.parts).deliveries
                is_held = now and (not before or fate_of(change, name, key, before, now) is Fate.CORRECTED)
                gone |= set() if is_held else {key}
        require_held(change, gone, f"{name} no longer holds in full")


def require_held(change: Change, gone: Collection[str], cause: str) -> None:
    """Raises if the table has rows of any of these batches."""
    stored, gone = change.target.state.description, set(gone) & change.previous.batches.keys()
    if gone and stored and stored.keeps_batches:
        gone = {key for key in gone if any(change.target.files_of([key]))}
    if gone and not (change.rebuild and change.request.force):
        way_on = LOSSLESS_ADVICE if change.replaces_all else f"Restore them. {afresh_advice(change)}"
        raise TableError(
            f"{change.target.path} has {len(gone):,} batch(es) that {cause}: {', '.join(sorted(gone)[:5])}. {way_on}",
            code="batches_gone",
        )
