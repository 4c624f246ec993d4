"""Decides which batches a run of an append or merge table takes in."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

from layoutflow.errors import PipelineError, TableError
from layoutflow.formats.records import WHOLE_INPUT
from layoutflow.plan.change import Change
from layoutflow.plan.deliveries import find_delivery
from layoutflow.plan.inputs import FileInput, TableInput, missing_delivery
from layoutflow.plan.ownership import afresh_advice


def changed_deliveries(change: Change) -> FileInput:
    """The deliveries within the source's lookback that are new or changed. Raises NothingToDo if none is."""
    name, source = change.table.input[0], change.dated_source
    assert source
    rebuilt = _known_days(change) if change.replaces_all else set()
    window = change.period.between(change.period.step(change.day, -source.lookback), change.day)
    keys = sorted({batch_of(change, day) for day in window} | rebuilt)
    found = {key: find_delivery(change.pipeline, name, change.period.parse(key)) for key in keys}
    if len({delivery.pattern for delivery in found.values()}) < len(found):
        raise PipelineError(
            f"sources.{name}.path repeats itself between {keys[0]} and {keys[-1]}, so files would be taken in twice. "
            "Put the whole date into it.",
            code="invalid_pipeline",
        )
    today = found[batch_of(change, change.day)]
    if not (today.present or source.optional or rebuilt):
        raise missing_delivery(name, today)
    wanted = {
        key: delivery
        for key, delivery in found.items()
        if key in rebuilt
        or (delivery.present and (_differs(change, key, delivery.fingerprint) or _predates_definition(change, key)))
    }
    if not wanted:
        raise change.nothing("its delivery is unchanged" if today.present else f"{name} is optional and absent")
    return FileInput(name, source, wanted, {key: change.period.parse(key) for key in wanted})


def batch_of(change: Change, day: date) -> str:
    """The batch of a day's delivery. With a path like {date:%Y-%m}, several days share one."""
    assert change.dated_source
    return change.period.key(change.period.delivery_start(change.dated_source.path, day))


def plan_batches(change: Change) -> Change:
    """Fills in the batches that the change writes. Raises NothingToDo if there are none."""
    main = change.main
    if isinstance(main, FileInput) and main.source.is_dated:
        wanted = {key: delivery.fingerprint for key, delivery in main.deliveries.items()}
    elif isinstance(main, TableInput) and main.description.keeps_batches:
        wanted = _changed_upstream(change, main)
        main = replace(main, batches=set(wanted))
    elif change.table.mode == "append":
        raise PipelineError(
            f"tables.{change.step}: append needs an append table as input, and {main.name} is none.",
            code="invalid_pipeline",
        )
    else:
        wanted = _newest_state(change)
    if not wanted:
        raise change.nothing("it has taken in every batch of its input")
    return replace(change, inputs={**change.inputs, main.name: main}, batches=wanted)


def _changed_upstream(change: Change, main: TableInput) -> dict[str, str]:
    """The batches of an input table that are new or changed, with their fingerprints."""
    main.snapshot.require_batches()
    (upstream,) = main.state.writers.values()
    offered = {
        key: main.state.fingerprint_at(batch.version) for key, batch in upstream.batches.items() if batch.version
    }
    # An input that was made afresh may lack a batch, or hold its rows under another day.
    if change.replaces_all or change.table.mode == "append":
        # A batch that was lost with the input's log is expected back, and this table keeps its rows meanwhile.
        _require_held(change, {*offered, *(() if change.replaces_all else main.state.lost_batches)})
    return {
        key: fingerprint
        for key, fingerprint in offered.items()
        if _differs(change, key, fingerprint) or (key == change.day_key and _predates_definition(change, key))
    }


def _newest_state(change: Change) -> dict[str, str]:
    """The batch for a merge whose input has no batches: all of the input, under the newest day, if it changed."""
    main, previous = change.main, change.previous
    if change.replaces_all:
        _require_held(change, {key for key, batch in previous.batches.items() if batch.fingerprint == main.fingerprint})
    is_new = change.replaces_all or change.is_redefined or previous.consumed.get(main.name) != main.fingerprint
    return {max(change.day_key, previous.day): main.fingerprint} if is_new else {}


def _differs(change: Change, key: str, fingerprint: str) -> bool:
    known = change.previous.batches.get(key)
    return change.replaces_all or known is None or known.fingerprint != fingerprint


def _predates_definition(change: Change, key: str) -> bool:
    """Whether a column was added after this batch was written, so that a rerun of its day would fill it in."""
    return change.is_redefined or change.previous.batches[key].version < change.previous.defined_in


def _known_days(change: Change) -> set[str]:
    return change.previous.batches.keys() - {WHOLE_INPUT}


def require_deliveries_held(change: Change) -> None:
    """Refuses a rebuild that would lose batches whose source files are gone."""

    def is_held(key: str) -> bool:
        assert change.dated_source
        delivery = find_delivery(change.pipeline, change.table.input[0], change.period.parse(key))
        # A clean-up may leave the _SUCCESS marker behind. Alone, that clears only the run's own day.
        is_meant_empty = key == batch_of(change, change.day) and delivery.present
        return (
            bool(delivery.files) or is_meant_empty or delivery.fingerprint == change.previous.batches[key].fingerprint
        )

    _require_held(change, set(filter(is_held, _known_days(change))))


def _require_held(change: Change, held: Collection[str]) -> None:
    stored, gone = change.target.state.description, _known_days(change).difference(held)
    if gone and stored and stored.keeps_batches:
        gone = {key for key in gone if any(change.target.files_of([key]))}
    if gone:
        raise TableError(
            f"{change.target.path} has {len(gone):,} batch(es) that {change.table.input[0]} no longer holds: "
            f"{', '.join(sorted(gone)[:5])}. {'A rebuild would lose them. ' if change.replaces_all else ''}"
            f"Restore them. {afresh_advice(change)}",
            code="batches_gone",
        )
