"""Finds what waits for a table, by asking the planner what a run would do."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property

from layoutflow.audit.text import ranges_text
from layoutflow.errors import LayoutflowError, MissingInputError
from layoutflow.formats.records import WHOLE_INPUT
from layoutflow.formats.registry import only_reading
from layoutflow.model.periods import Period, label, start_of
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.deletions import Deleting
from layoutflow.plan.request import Request
from layoutflow.plan.slices import NO_DATE, SlicedSource
from layoutflow.plan.step import Plan, plan_change, plan_step
from layoutflow.plan.units import UndeliveredError
from layoutflow.status.records import Wait
from layoutflow.status.stored_step import StoredStep

PERIODS_EACH_WAY = 5000
"""Each delivery takes a listing, so only so many are looked at before the table's newest period, and after it."""


class Waits:
    def __init__(self, stored: StoredStep, last_finished: date) -> None:
        self._stored, self._pipeline, self._table = stored, stored.pipeline, stored.pipeline.tables[stored.step]
        self._last_finished, self._run = last_finished, stored.pipeline.batch_period
        self._newest = stored.run_period(stored.writer.day) if stored.writer.day else last_finished
        sources = self._pipeline.sources
        self._dated = [name for name in self._table.reads if name in sources and sources[name].is_dated]

    @cached_property
    def _whole_span(self) -> tuple[date, date]:
        """From the pipeline's or the table's first period to the last finished one."""
        stored, starts = self._stored, [self._newest]
        if self._table.takes_batches:
            if loaded := [
                key for key, batch in stored.writer.batches.items() if key != WHOLE_INPUT and batch.fingerprint
            ]:
                starts.append(stored.run_period(min(loaded)))
            starts += self._run.named_by(self._pipeline.start_date)[:1] if self._pipeline.start_date else ()
        return min(starts), max(self._newest, self._last_finished)

    @cached_property
    def _span(self) -> tuple[date, date]:
        first, last = self._whole_span
        if self._run.count(first, self._newest) > PERIODS_EACH_WAY:
            first = self._run.step(self._newest, -PERIODS_EACH_WAY)
        if self._run.count(self._newest, last) > PERIODS_EACH_WAY:
            last = self._run.step(self._newest, PERIODS_EACH_WAY)
        return first, last

    @property
    def narrowed_to(self) -> tuple[str, str] | None:
        """The periods whose deliveries are looked at, if those are not all."""
        return (label(self._span[0]), label(self._span[1])) if self._dated and self._span != self._whole_span else None

    def find(self) -> Iterator[Wait]:
        differing: Mapping[date, set[str]] = {}
        try:
            differing = self._differing_deliveries()
            yield from self._planned(sorted(differing) or [self._newest], is_delivered=bool(differing))
        except MissingInputError as error:
            yield Wait(kind="blocked", code=error.code, message=str(error))
        except LayoutflowError as error:
            yield Wait(kind="stop", code=error.code, message=str(error))
        else:
            return
        # There is no plan to tell a correction from an expiry, but these are new either way.
        if new := [at for at, names in differing.items() if not self._is_taken(at, names)]:
            names = sorted(set().union(*(differing[start] for start in new)))
            yield _input_wait(names, sorted(new), self._run)

    def _is_taken(self, start: date, sources: Collection[str]) -> bool:
        return all(self._stored.has_taken(name, start) for name in sources)

    def _differing_deliveries(self) -> dict[date, set[str]]:
        """The periods with files that are not those that were taken in, each with the sources that have such."""
        stored, found = self._stored, dict[date, set[str]]()
        periods = self._run.between(*self._span) if self._dated else ()
        keys = {
            start: [key for key in stored.keys_of(start) if key > stored.writer.adopted_through] for start in periods
        }
        for name in self._dated:
            source = SlicedSource(self._pipeline, name, stored.period, periods)
            # A source that is only looked up brings no period of its own.
            brings_rows = name in self._table.row_inputs or not self._table.takes_batches
            for start in periods:
                for key in keys[start]:
                    now, was = source.slice_of(key), stored.fingerprint_of(name, key)
                    if now.parts and now.fingerprint != was and (was or brings_rows):
                        found.setdefault(start, set()).add(name)
        return found

    def _planned(self, periods: Sequence[date], is_delivered: bool) -> Iterator[Wait]:
        pipeline, step, request = self._pipeline, self._stored.step, Request(tuple(periods), dry_run=True)
        # These are asked about only to compare their files. That they could not be computed again holds up nothing.
        settled = {label(at) for at in periods if self._dated and self._is_taken(at, self._dated)}
        while request.periods:
            try:
                with only_reading():
                    plan = plan_step(pipeline, step, request)
                if not isinstance(plan, Change):
                    yield _wait_before_rows(plan)
                    with only_reading():
                        plan = plan_change(pipeline, step, request, {})
            except NothingToDo as nothing:
                yield from _blocked(nothing.waiting, settled)
            except UndeliveredError as error:
                # Without a new delivery, it is no news that the files of the table's newest period are gone.
                if is_delivered or not self._stored.writer.day:
                    labels = tuple(map(label, sorted(error.by_period)))
                    message = f"{ranges_text(sorted(error.by_period), self._run)}: {error}"
                    yield Wait(kind="blocked", code=error.code, message=message, periods=labels)
                rest = tuple(start for start in request.periods if start not in error.by_period)
                if len(rest) < len(request.periods):
                    request = replace(request, periods=rest)
                    continue
            else:
                yield from _work_of(plan)
                yield from _blocked(plan.labelled_waiting, settled)
            return


def _wait_before_rows(plan: Plan) -> Wait:
    if isinstance(plan, Deleting):
        return Wait(kind="delete", message="Rows were deleted upstream, and the next run deletes them here.")
    return Wait(kind="rewrite", message="The next run compacts or converts its files.")


def _work_of(change: Change) -> Iterator[Wait]:
    exists = change.target.state.description is not None
    if exists and change.is_redefined:
        yield Wait(kind="definition", message="Its definition has changed, and the next run takes that in.")
    if not change.units:
        if names := [name for name, now in change.consumed.items() if change.previous.consumed.get(name) != now]:
            yield _input_wait(names, (), change.period)
        return
    changed = {unit.key: _changed_inputs(change, unit.key) for unit in change.units}
    if names := [name for name in change.table.reads if any(name in found for found in changed.values())]:
        keys = [key for key, found in changed.items() if found and key != NO_DATE]
        yield _input_wait(names, [change.pipeline.batch_period.local(start_of(key)) for key in keys], change.period)


def _changed_inputs(change: Change, key: str) -> set[str]:
    """Those whose slices differ from what the batch was made from; of a new batch, those that bring its rows."""
    now, was = change.batches[key], change.previous.batches.get(key)
    if was is None:
        return set(change.slicing.spread or [change.table.main_input])
    others = {name for name, fingerprint in now.others.items() if was.others.get(name) != fingerprint}
    return others | ({change.table.main_input} if now.fingerprint != was.fingerprint else set())


def _input_wait(names: Sequence[str], starts: Sequence[date], period: Period) -> Wait:
    where = f" for {ranges_text(starts, period)}" if starts else ""
    message = f"New or changed input{where}: {', '.join(names)}."
    return Wait(kind="input", message=message, inputs=tuple(names), periods=tuple(map(label, starts)))


def _blocked(waiting: Mapping[str, str], settled: Collection[str]) -> Iterator[Wait]:
    waiting = {key: reason for key, reason in waiting.items() if key not in settled}
    for reason in dict.fromkeys(waiting.values()):
        keys = tuple(sorted(key for key, found in waiting.items() if found == reason))
        named = keys[-1] + (f" and {len(keys) - 1:,} earlier" if keys[1:] else "")
        yield Wait(kind="blocked", message=f"{named} cannot be computed: {reason}.", periods=keys)
