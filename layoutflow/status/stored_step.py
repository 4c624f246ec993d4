"""A step's table as it is stored, opened without a write."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Self

from layoutflow.audit.coverage import period_of, writer_of
from layoutflow.formats.records import Writer
from layoutflow.formats.registry import only_reading, open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.model.periods import Period, key_of, start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.renames import move_renamed_table
from layoutflow.plan.request import Request
from layoutflow.plan.slices import ABSENT


@dataclass(frozen=True)
class StoredStep:
    pipeline: Pipeline
    step: str
    snapshot: Snapshot
    """Under its former name, if `renamed_from` has not moved it yet."""

    @classmethod
    def open(cls, pipeline: Pipeline, step: str) -> Self:
        table = pipeline.table_ref(step)
        with only_reading():
            moved = move_renamed_table(pipeline, step, Request((), dry_run=True))
            return cls(pipeline, step, open_table(moved.get(table, table), pipeline.tables[step].format))

    @cached_property
    def writer(self) -> Writer:
        return writer_of(self.pipeline, self.step, self.snapshot.state)

    @property
    def has_batches(self) -> bool:
        stored = self.snapshot.state.description
        return stored is not None and stored.takes_batches

    @cached_property
    def period(self) -> Period:
        stored = self.snapshot.state.description
        return period_of(stored, self.pipeline.timezone) if stored and self.has_batches else self.pipeline.batch_period

    def run_period(self, key: str) -> date:
        """The pipeline's period in which a batch starts."""
        return self.pipeline.batch_period.containing(self.period.moment(start_of(key)))

    def keys_of(self, start: date) -> list[str]:
        """The batches that a run for this period writes."""
        return list(map(key_of, self.period.overlapping(self.pipeline.batch_period.interval(start))))

    def fingerprint_of(self, source: str, key: str) -> str | None:
        """That of the delivery which a batch was made from. None if it was made without one, or is not there."""
        if (batch := self.writer.batches.get(key)) is None or batch.is_lost:
            return None
        is_main = source == self.pipeline.tables[self.step].main_input
        found = batch.fingerprint if is_main else batch.others.get(source)
        return None if found in ("", ABSENT) else found

    def has_taken(self, source: str, start: date) -> bool:
        """Whether the table has what a dated source delivered for this period, so that those files may be gone."""
        writer, keys = self.writer, self.keys_of(start)
        if not self.has_batches:
            stored = self.snapshot.state.description
            is_newest = stored is not None and stored.is_replaced_whole and key_of(start) <= writer.day
            return is_newest or all(self.fingerprint_of(source, key) for key in keys)
        theirs = self.pipeline.sources[source].dated_path(self.pipeline.timezone).period
        # A batch of several deliveries can grow run by run.
        is_reached = theirs.holds(self.period) or key_of(start) <= writer.day

        def has(key: str) -> bool:
            return is_reached and bool(self.fingerprint_of(source, key)) and not writer.batches[key].is_retracted

        return all(key <= writer.adopted_through or has(key) for key in keys)
