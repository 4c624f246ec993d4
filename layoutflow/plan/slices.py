"""Each kind of input as a table sees it: what it holds for one batch or date partition."""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

from layoutflow.errors import MissingInputError
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.periods import Period, key_of, start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.slices import Window
from layoutflow.plan.deliveries import Delivery, find_deliveries, not_delivered, parts_of
from layoutflow.plan.inputs import FileInput, Input, TableInput

ABSENT = "absent"
"""The fingerprint of a slice of which the input has nothing."""
NO_DATE = "(null)"
"""The key of the partition whose date is null."""


class Slice(NamedTuple):
    """What an input holds for one batch or date partition."""

    parts: Sequence[str]
    """The keys of its deliveries or batches, or its partitions' folders."""
    fingerprint: str
    delay: MissingInputError | None = None
    """Why a source's deliveries cannot be read."""

    @classmethod
    def of(cls, fingerprints: dict[str, str], delay: MissingInputError | None = None) -> Slice:
        if len(fingerprints) > 1:
            return cls(list(fingerprints), hashlib.sha256(repr(fingerprints).encode()).hexdigest()[:24], delay)
        return cls(list(fingerprints), next(iter(fingerprints.values()), ABSENT), delay)


class SlicedInput(ABC):
    name: str
    keys: Collection[str]
    """The keys that every run looks at: all that a table has, and for a source those within its lookback."""

    @abstractmethod
    def slice_of(self, key: str) -> Slice: ...

    @abstractmethod
    def reading(self, parts: Collection[str]) -> Input:
        """These parts of the input."""

    def has_expired(self, key: str) -> bool:
        """Whether `retain` has dropped rows of the slice."""
        return False


class SlicedSource(SlicedInput):
    """A dated source. It is listed only for the periods that are asked for."""

    def __init__(self, pipeline: Pipeline, name: str, period: Period, run_periods: Sequence[date]) -> None:
        self.name, self.source, self._pipeline, self._period = name, pipeline.sources[name], pipeline, period
        self._theirs, run = self.source.dated_path(pipeline.timezone).period, pipeline.batch_period
        self._listed: dict[str, Delivery] = {}
        looked_at: list[date] = []
        for start in run_periods:
            first = run.step(start, -self.source.lookback)
            looked_at += run.between(max(first, run.step(looked_at[-1], 1)) if looked_at else first, start)
        self.keys = {key_of(part) for start in looked_at for part in period.overlapping(run.interval(start))}
        shared = set() if period.holds(self._theirs) else {part for key in self.keys for part in self._starts(key)}
        self.sharing_keys = {
            key_of(start) for part in shared for start in period.overlapping(self._theirs.interval(part))
        }
        """The keys that read the same deliveries, such as the earlier hours of a daily file."""
        self._list(part for key in self.keys for part in self._starts(key))

    def slice_of(self, key: str) -> Slice:
        if not (starts := self._starts(key)):
            return Slice((), ABSENT)
        self._list(starts)
        found = {part: self._listed[part] for part in map(key_of, starts)}
        fingerprints = {part: delivery.fingerprint for part, delivery in found.items() if delivery.present}
        return Slice.of(fingerprints, not_delivered(self.name, found.values()))

    @property
    def is_finer(self) -> bool:
        """Whether a slice has several deliveries."""
        return self._theirs.name in self._period.made_of

    def delay_of_run(self, start: date) -> MissingInputError | None:
        """Why the deliveries of one of the run's periods cannot be read."""
        self._list(starts := parts_of(start, self._pipeline.batch_period, self._theirs))
        return not_delivered(self.name, [self._listed[key_of(part)] for part in starts])

    def reading(self, parts: Collection[str]) -> FileInput:
        return FileInput(self.name, self.source, {part: self._listed[part] for part in sorted(parts)})

    def _starts(self, key: str) -> list[date]:
        return [] if key == NO_DATE else parts_of(start_of(key), self._period, self._theirs)

    def _list(self, starts: Iterable[date]) -> None:
        if new := [start for start in set(starts) if key_of(start) not in self._listed]:
            self._listed |= find_deliveries(self._pipeline, self.name, new)


class SlicedBatches(SlicedInput):
    """An append table."""

    def __init__(self, table: TableInput, period: Period, theirs: Period, followed: Collection[str]) -> None:
        """`followed` has the ids of the deletions that the reader has made good without computing anything."""
        table.snapshot.require_batches()
        self.name, self.table, self._period, self._theirs = table.name, table, period, theirs
        (writer,) = table.state.writers.values()
        table_id = table.description.table_id
        versions = {key: batch.version for key, batch in writer.batches.items() if batch.version}
        for deletion in reversed(table.state.deletions):
            if deletion.id in followed:
                versions |= {key: was for key, was in deletion.batches.items() if versions.get(key) == deletion.version}
        self._offered = {key: f"{table_id}:{version}" for key, version in versions.items()}
        self._within: dict[str, dict[str, str]] | None = None
        self.keys = self._offered.keys() if theirs == period else set()
        if theirs != period and period.holds(theirs):
            self._within = defaultdict(dict)
            for part, fingerprint in sorted(self._offered.items()):
                self._within[key_of(period.containing(theirs.moment(start_of(part))))][part] = fingerprint
            self.keys = set(self._within)

    def slice_of(self, key: str) -> Slice:
        if self._within is not None:
            return Slice.of(self._within.get(key, {}))
        if self._theirs != self._period:
            key = key_of(self._theirs.containing(self._period.moment(start_of(key))))
        return Slice((key,), self._offered[key]) if key in self._offered else Slice((), ABSENT)

    def reading(self, parts: Collection[str]) -> TableInput:
        return replace(self.table, batches=set(parts))

    def has_expired(self, key: str) -> bool:
        expired = self.table.state.expired
        return bool(expired) and any(part in expired for part in self.slice_of(key).parts)


class SlicedDates(SlicedInput):
    """A table that is partitioned by date."""

    def __init__(self, table: TableInput, column: str, window: Window) -> None:
        self.name, self.table, self._window = table.name, table, window
        self._folders: dict[str, list[str]] = defaultdict(list)
        for folder in {file.folder for file in table.snapshot.files}:
            self._folders[partition_values(folder).get(column) or NO_DATE].append(folder)
        self.keys = set(self._folders)
        self.versions: dict[str, int] = defaultdict(int)
        """The commit that last changed, or emptied, each date."""
        self._of_all = 0
        self._expired = {partition_values(folder).get(column) or NO_DATE for folder in table.state.expired_folders}
        for folder, version in table.state.folder_versions.items():
            if column in (values := partition_values(folder)):
                key = values[column] or NO_DATE
                self.versions[key] = max(self.versions[key], version)
            else:
                self._of_all = max(self._of_all, version)

    def slice_of(self, key: str) -> Slice:
        days = self._days(key)
        folders = [folder for day in days for folder in self._folders.get(day, ())]
        version = max(self._of_all, *(self.versions.get(day, 0) for day in days))
        return Slice(folders, f"{self.table.description.table_id}:{version}" if folders else ABSENT)

    def reading(self, parts: Collection[str]) -> TableInput:
        return replace(self.table, folders=set(parts))

    def has_expired(self, key: str) -> bool:
        return bool(self._expired) and not self._expired.isdisjoint(self._days(key))

    def has_late_rows(self, key: str) -> bool:
        return key in self._expired and key in self.keys

    def _days(self, key: str) -> list[str]:
        offsets = range(-self._window.before, self._window.after + 1)
        return [key] if key == NO_DATE else [str(day) for day in _days_around(date.fromisoformat(key), offsets)]


def _days_around(day: date, offsets: range) -> Iterable[date]:
    """Placeholders such as 9999-12-31 lie at the calendar's very end."""
    return (day + timedelta(offset) for offset in offsets if 1 <= day.toordinal() + offset <= date.max.toordinal())
