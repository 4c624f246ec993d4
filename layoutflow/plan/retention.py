"""Decides which days `retain` drops."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from math import ceil

from layoutflow.errors import PipelineError
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.locations import PRIVATE_FOLDER
from layoutflow.model.periods import Day, start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.rules import writers_of
from layoutflow.model.slices import Window
from layoutflow.plan.change import Change
from layoutflow.plan.dates import date_columns
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.removal import Removal

_DAY = timedelta(days=1)
Reach = Callable[[Change, Sequence[str]], Mapping[str, object]]
"""Gives the partition of a reader that each of these folders goes into."""


@dataclass(frozen=True)
class Expiry:
    """The days that are old enough, before what readers still need is held back."""

    change: Change
    cutoff: date
    """The newest day that goes."""
    column: str | None
    """The date partition. None: rows go by their batch."""
    readers: Sequence[Change]
    """The steps that read the table partition by partition."""

    @property
    def own(self) -> TableInput:
        return TableInput(self.change.step, self.change.target)

    def removal(self, reach: Reach) -> Removal:
        """Raises NothingToDo if nothing can go yet."""
        change, target, expires = self.change, self.change.target, defaultdict[str, set[str]](set)
        old = self._old_batches()
        if self.column is None:
            for reader in self.readers:
                raise self._unfit(reader)
            files: Collection[DataFile] = set.union(*target.files_of(old))
            change = replace(change, batches={key: change.previous.batches[key] for key in old})
        else:
            folders = self._old_folders(self.column)
            for reader in self.readers if folders else ():
                folders -= self._needed_by(reader, self.column, folders, reach)
            files = [file for file in target.files if file.folder in folders]
            partitions = frozenset((partition_values(folder)[self.column],) for folder in folders)
            # A date goes whole or not at all.
            partitions -= {(partition_values(f.folder)[self.column],) for f in target.files if f.folder not in folders}
            change = replace(change, date_column=self.column, partitions=partitions)
            files = [file for file in files if change.partition_of(file.folder) in partitions]
        for file in files:
            keys = target.batches_in(file) if self.own.description.keeps_batches else [file.folder]
            for key in keys:
                if self.column or key in old or not self.own.description.keeps_batches:
                    expires[key].add(file.folder)
        # Rejected rows go with their batch. Delete markers, which lie in the private folder, stay.
        batches = {
            key: batch.model_copy(update={"side_files": kept})
            for key in old
            if (batch := change.previous.batches[key]).side_files
            != (kept := tuple(path for path in batch.side_files if path.startswith(PRIVATE_FOLDER)))
        }
        if not (files or batches):
            raise change.nothing(f"it has no day through {self.cutoff} to drop")
        by_key = {key: tuple(folders) for key, folders in expires.items()}
        return Removal(change, f"expire the days through {self.cutoff}", batches, by_key, is_expiry=True)

    def _old_batches(self) -> set[str]:
        change = self.change
        end = Day(change.pipeline.timezone).interval(self.cutoff).end
        keys = change.stored_keys if change.table.takes_batches else ()
        return {key for key in keys if change.period.interval(start_of(key)).end <= end}

    def _old_folders(self, column: str) -> set[str]:
        folders = {file.folder for file in self.change.target.files}
        dates = {
            folder: date.fromisoformat(text)
            for folder in folders | self.own.state.expired_folders
            if (text := partition_values(folder).get(column))
        }
        last = self.cutoff
        if all(day.day == 1 for day in dates.values()) or len({day.weekday() for day in dates.values()}) == 1:
            # These may stand for months or weeks, each of which lasts until the next begins.
            last = max((day for day in dates.values() if day <= self.cutoff + _DAY), default=self.cutoff) - _DAY
        return {folder for folder in folders if folder in dates and dates[folder] <= last}

    def _needed_by(self, reader: Change, column: str, old: set[str], reach: Reach) -> set[str]:
        """The old folders that share a partition of the reader with a day that stays, or that may yet come."""

        def moved(folder: str, day: date) -> str:
            return "/".join(f"{column}={day}" if part.startswith(f"{column}=") else part for part in folder.split("/"))

        staying = {file.folder for file in self.change.target.files} - old
        staying |= {moved(folder, self.cutoff + _DAY) for folder in old}
        far = moved(min(old), self.cutoff + 401 * _DAY)
        reached = reach(reader, sorted({*old, *staying, far}))
        if reached[far] == reached[min(old)]:
            raise self._unfit(reader)
        needed = {reached[folder] for folder in staying}
        return {folder for folder in old if reached[folder] in needed}

    def _unfit(self, reader: Change) -> PipelineError:
        return PipelineError(
            f"tables.{self.change.step}.retain: each partition of {reader.step} is computed from all days, and would "
            f"lose those that expire. Nothing was dropped. Partition both by a date; or, to compute {reader.step} from "
            f"the days that are left, give it mode: replace and input: {{{self.change.step}: all}}.",
            code="invalid_pipeline",
        )


def cutoff_of(pipeline: Pipeline, retain: timedelta, newest_key: str) -> date:
    """The newest day that is too old. A run for a mistyped date in the future must not expire everything."""
    newest = min(pipeline.batch_period.moment(start_of(newest_key)), datetime.now(UTC))
    return date.fromordinal(max(1, Day(pipeline.timezone).containing(newest).toordinal() - ceil(retain / _DAY)))


def overdue_files(pipeline: Pipeline, step: str, table: Snapshot) -> set[str]:
    """The paths of the files in partitions that are too old. Someone else may have removed them first."""
    retain = pipeline.tables[step].retain if step in pipeline.tables else None
    newest = max((writer.day for writer in table.state.writers.values()), default="")
    if not (retain and newest and len(columns := date_columns(TableInput(step, table))) == 1):
        return set()
    cutoff = str(cutoff_of(pipeline, retain, newest))
    return {file.path for file in table.files if (partition_values(file.folder)[columns[0]] or "~") <= cutoff}


def plan_expiry(change: Change, is_up_to_date: Callable[[str], bool]) -> Expiry:
    """Raises NothingToDo if no day is old enough, or a reader has yet to take the table's rows in."""
    pipeline, retain = change.pipeline, change.table.retain
    if not (retain and change.target.exists and change.previous.day):
        raise change.nothing("it has nothing to expire")
    columns = date_columns(TableInput(change.step, change.target))
    if len(columns) > 1 or not (columns or change.table.takes_batches or not change.target.files):
        raise PipelineError(
            f"tables.{change.step}.retain: it needs one date in partition_by, and has {len(columns)}.",
            code="invalid_pipeline",
        )
    readers, window = [], 0
    for step in pipeline.readers_of(change.step):
        table = pipeline.tables[step]
        for name in (name for name in table.reads if change.step in writers_of(name, pipeline.tables)):
            kind = table.input.get(name) or ("partition" if name == table.main_input else "all")
            if isinstance(kind, Window):
                window = max(window, kind.before + kind.after)
            elif kind == "partition" and table.mode == "replace_partitions" and not table.has_window:
                own = table if name == table.main_input else table.model_copy(update={"clean": None})
                readers.append(replace(change, step=step, table=own))
    cutoff = cutoff_of(pipeline, max(retain, (window + 1) * _DAY), change.previous.day)
    expiry = Expiry(change, cutoff, next(iter(columns), None), readers)
    replace(expiry, readers=()).removal(lambda *_: {})  # It raises if nothing is old enough.
    for step in pipeline.readers_of(change.step):
        if pipeline.tables[step].write_mode != "replace" and not is_up_to_date(step):
            raise replace(change, waiting={str(expiry.cutoff): f"its expiry waits for {step}"}).nothing(
                f"its old days stay until {step} has taken them in"
            )
    return expiry
