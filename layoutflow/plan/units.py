"""Decides which batches or date partitions a run computes.

There is one rule. Each is a function of a slice of each input, and is computed again when one of those slices changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property

from layoutflow.errors import MissingInputError
from layoutflow.formats.records import Batch
from layoutflow.model.periods import Period, key_of, start_of
from layoutflow.model.sql_structure import has_union
from layoutflow.plan.change import Change, Unit
from layoutflow.plan.inputs import Input
from layoutflow.plan.slices import ABSENT, NO_DATE, Slice, SlicedBatches, SlicedDates, SlicedInput, SlicedSource
from layoutflow.plan.taken_files import Fate, fate_of, unclear_delivery

_WHOLE = "all:"
"""Goes before the fingerprint of an input that was read whole, so that a change of slice is a change of fingerprint."""


class UndeliveredError(MissingInputError):
    """Some of the run's own periods lack a delivery. It reads as the first one's error."""

    def __init__(self, by_period: Mapping[date, MissingInputError]) -> None:
        first = next(iter(by_period.values()))
        super().__init__(str(first), code=first.code)
        self.by_period = by_period


def on_grid(key: str, period: Period) -> str:
    """The batch that has the key's rows now. It differs only where a path's weeks were corrected."""
    return key_of(period.containing(period.moment(start_of(key))))


class UnitPlanner:
    """`sliced` has the main input first. `period` is what one batch or partition covers."""

    def __init__(
        self, change: Change, period: Period, sliced: Sequence[SlicedInput], whole: Mapping[str, Input]
    ) -> None:
        self.change, self.period, self._sliced, self._whole = change, period, sliced, whole
        self._spread = [read for read in sliced if read.name in change.slicing.spread]
        self._sources = [read for read in sliced if isinstance(read, SlicedSource)]
        self._spread_sources = [source for source in self._sources if source in self._spread]
        self._whole_fingerprints = {name: _WHOLE + read.fingerprint for name, read in whole.items()}
        self._stored = change.previous.batches
        run = change.pipeline.batch_period
        self._keys_of = {
            start: list(map(key_of, period.overlapping(run.interval(start)))) for start in change.own_periods
        }
        self.own_keys = {key for keys in self._keys_of.values() for key in keys}
        self.offered = {key for read in self._spread if not isinstance(read, SlicedSource) for key in read.keys}
        """The keys that input tables have rows for."""
        self._looked_at = self.own_keys.union(*(source.keys for source in self._sources))
        self._forward, self._adopted_through = change.forward, change.adopted_through
        self._is_forwarding = change.awaits_forward
        self._fates: dict[tuple[str, str], Fate | None] = {}

    def plan(self) -> Change:
        """The change with its units, and with those that must wait."""
        units, batches, waiting = [], {}, {}
        for key in sorted(filter(self._is_in_bounds, self._candidates())):
            slices = {read.name: read.slice_of(key) for read in self._sliced}
            if not self.has_rows(key):
                continue
            reason = self._reason_to_wait(key, slices)
            if reason := None if reason and self._is_emptied(key) else reason:
                waiting[key] = reason
            elif reason is None:
                units.append(Unit(key, {name: found.parts for name, found in slices.items()}))
                main, *others = ((name, found.fingerprint) for name, found in slices.items())
                batches[key] = Batch(fingerprint=main[1], others=dict(others) | self._whole_fingerprints)
        if not ((self.change.rebuild and self._stored) or self.change.request.may_lack_input):
            self._require_own_deliveries()
        reads = {
            read.name: read.reading({part for unit in units for part in unit.parts[read.name]}) for read in self._sliced
        }
        inputs = {name: reads.get(name) or self._whole[name] for name in self.change.table.reads}
        return replace(self.change, inputs=inputs, units=tuple(units), batches=batches, waiting=waiting)

    def has_rows(self, key: str) -> bool:
        """Whether any input has something that belongs to this key."""
        return key in self.offered or any(read.slice_of(key).parts for read in self._spread_sources)

    def _candidates(self) -> set[str]:
        stored = self.change.stored_keys
        if self.change.rebuild and self.change.stamps_batches:
            stored = {on_grid(key, self.period) for key in stored}
        keys = self.offered | self._looked_at | stored
        return {key for key in keys if key > self._adopted_through and self._is_stale(key)}

    def has_expired(self, key: str) -> bool:
        """Whether the key must stay as it is, because `retain` has dropped rows that it is made from."""
        return not self._is_forced(key) and any(read.has_expired(key) for read in self._sliced)

    def fate(self, source: SlicedSource, key: str) -> Fate | None:
        """What has become of the files that the key was made from. None if they are the same, or there were none."""
        if (source.name, key) not in self._fates:
            was = self.change.fingerprint_in(self._stored[key], source.name) if key in self._stored else ""
            found = source.slice_of(key)
            if was in ("", ABSENT, found.fingerprint):
                fate = None
            elif found.parts and self._is_forced(key):
                fate = Fate.CORRECTED
            else:
                fate = fate_of(self.change, source.name, key, was, source.reading(found.parts).deliveries)
            self._fates[source.name, key] = fate
        return self._fates[source.name, key]

    def _is_forced(self, key: str) -> bool:
        return self.change.request.forces_input and (self.change.rebuild or key in self.own_keys)

    def _is_in_bounds(self, key: str) -> bool:
        bounds = self.change.request.bounds
        return not self.change.stamps_batches or bounds.start <= self.period.moment(start_of(key)) < bounds.end

    def _is_stale(self, key: str) -> bool:
        change, stored = self.change, self._stored.get(key)
        if stored is None:
            return True
        if stored.is_retracted:
            is_asked_for = change.request.forces_input and key in self.own_keys and not change.rebuild
            # An input table's batch also changes with a rebuild or a delete, which correct nothing.
            main = self._sliced[0]
            return is_asked_for or (isinstance(main, SlicedSource) and self._has_changed(main, key, stored))
        if change.replaces_all:
            return True
        if self._forward and key < self._forward.start:
            read_before = (read for read in self._sliced if read is self._sliced[0] or read.name in stored.others)
            return any(self._has_changed(read, key, stored) for read in read_before)
        if self._forward and stored.version < self._forward.version and (self._is_forwarding or key in self.own_keys):
            return True
        # A batch keeps what it joined, and the columns that it had, until its period is run again.
        follows_all = key in self.own_keys or not change.stamps_batches
        is_redefined = self._is_redefined or stored.version < change.previous.defined_in
        if is_redefined and key in self._looked_at:
            return True
        for name, fingerprint in self._whole_fingerprints.items():
            was = stored.others.get(name)
            if was != fingerprint and (follows_all or (was is not None and not was.startswith(_WHOLE))):
                return True
        return any(self._has_changed(read, key, stored) for read in self._sliced)

    def _has_changed(self, read: SlicedInput, key: str, stored: Batch) -> bool:
        if isinstance(read, SlicedSource):
            is_looked_at = (key in read.keys or key in read.sharing_keys) and read.slice_of(key).parts
            if not is_looked_at or self.fate(read, key) is Fate.EXPIRING:
                return False
        return self.change.fingerprint_in(stored, read.name) != read.slice_of(key).fingerprint

    @cached_property
    def _is_redefined(self) -> bool:
        return self.change.is_redefined

    def _reason_to_wait(self, key: str, slices: Mapping[str, Slice]) -> str | None:
        """Why the key cannot be computed now. Empty where that is no news: its main input is optional and absent."""
        stored = self._stored.get(key)
        if self.has_expired(key) and (reason := self._expiry_reason(key)) is not None:
            return reason
        for source in self._sources:
            delay = slices[source.name].delay
            if delay and delay.code != "missing_input":
                return f"{source.name} is still being written"
            fate = self.fate(source, key)
            if fate is Fate.EXPIRING and not (self.change.rebuild and self._is_forced(key)):
                return f"the files of {source.name} are gone"
            if fate is Fate.UNKNOWN and key not in self.own_keys:
                return f"{source.name} {fate.value}; --force loads it"
            if fate and fate not in (Fate.CORRECTED, Fate.EXPIRING):
                raise unclear_delivery(self.change, source.name, key, fate)
            if delay and not self._counts_as_empty(source):
                return "" if source is self._sliced[0] and source.source.optional else f"{source.name} has not come"
        for join in self.change.table.join:
            is_empty = join.table in slices and not (slices[join.table].parts or key == NO_DATE)
            # Only a table's batch comes up again by itself. One of the run's own from a source must not be passed over.
            comes_again = key in self.offered or key not in self.own_keys
            if is_empty and join.how in ("inner", "semi") and stored is None and comes_again:
                return f"{join.table} has nothing for it"
        return None

    def _is_emptied(self, key: str) -> bool:
        """Whether a stored batch has lost all its rows upstream, as by a retraction. It then waits for no lookup."""
        main = self._sliced[0]
        if not (isinstance(main, SlicedBatches) and self._spread == [main] and key in self._stored):
            return False
        return not (main.has_expired(key) or main.reading(main.slice_of(key).parts).files)

    def _expiry_reason(self, key: str) -> str | None:
        """None where what is left of a batch can be taken in, since nothing is replaced by it."""
        read = next(read for read in self._sliced if read.has_expired(key))
        if not isinstance(read, SlicedDates) and key not in self._stored:
            return None
        is_asked_for = self.change.replaces_all or self.change.request.action or key in self.own_keys
        is_news = read.has_late_rows(key) if isinstance(read, SlicedDates) else is_asked_for
        return f"rows of {read.name} for it have expired" if is_news else ""

    def _counts_as_empty(self, source: SlicedSource) -> bool:
        """An optional source that is absent must not hold up the other sides of a union."""
        table = self.change.table
        may_unite = has_union(table.sql) if table.sql else bool(table.python and source.source.columns)
        return source.source.optional and source in self._spread and may_unite

    def _require_own_deliveries(self) -> None:
        """Raises if a period of the run has something to load, and nothing of it can be loaded."""
        errors = {}
        for start, keys in self._keys_of.items() if self._sources else ():
            keys = [key for key in keys if key > self._adopted_through]
            found = {key: self._delay_of(key) for key in keys}
            if any(found.values()) and all(error or not self.has_rows(key) for key, error in found.items()):
                errors[start] = next(filter(None, found.values()))
            for source in self._spread_sources:
                is_due = any(self.fate(source, key) is not Fate.EXPIRING for key in keys)
                if is_due and source.is_finer and not source.source.optional and (delay := source.delay_of_run(start)):
                    errors.setdefault(start, delay)
        if errors:
            raise UndeliveredError(errors)

    def _delay_of(self, key: str) -> MissingInputError | None:
        """A source that is only looked up is not needed while the key has no rows."""
        for source in self._sources:
            if not (delay := source.slice_of(key).delay):
                continue
            if delay.code == "missing_input" and self.fate(source, key) is Fate.EXPIRING:
                continue
            if not (source.source.optional and delay.code == "missing_input"):
                if source in self._spread or self.has_rows(key):
                    return delay
            elif source is self._sliced[0] and not self._counts_as_empty(source):
                break
        return None
