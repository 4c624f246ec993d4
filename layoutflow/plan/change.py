"""A run's plan: what it reads, and what it replaces."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from layoutflow.formats.records import Description, StoredLayout, Writer
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.periods import Period
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.source import Source
from layoutflow.model.table import Table
from layoutflow.plan.inputs import Input
from layoutflow.results import RunReport


class NothingToDo(Exception):
    """Raised in place of a plan when the table is up to date."""

    def __init__(self, message: str, version: int, exists: bool) -> None:
        super().__init__(message)
        self.version = version
        self.outcome: Literal["unchanged", "skipped"] = "unchanged" if exists else "skipped"

    def report(self, token: str, step: str, day: date) -> RunReport:
        return RunReport(token=token, step=step, day=day, outcome=self.outcome, message=str(self), version=self.version)


@dataclass(frozen=True)
class Change:
    """What one run of a table step reads, and which stored rows it replaces."""

    pipeline: Pipeline
    step: str
    table: Table
    day: date
    target: Snapshot
    definition: Mapping[str, str]
    replaces_all: bool
    rebuild: bool = False
    inputs: Mapping[str, Input] = field(default_factory=dict)
    """What the step reads, by name, the main input first."""
    batches: Mapping[str, str] = field(default_factory=dict)
    """The batches to write anew, with their input's fingerprints."""
    partitions: frozenset[tuple[str | None, ...]] | None = None
    """The values of the partitions to recompute."""
    is_forecast: bool = False
    """Whether this is a dry run, against a scratch table."""

    @property
    def period(self) -> Period:
        return self.pipeline.batch_period

    @property
    def day_key(self) -> str:
        return self.period.key(self.day)

    @property
    def stamps_batches(self) -> bool:
        """Whether each new row gets the `_batch` column."""
        return self.table.takes_batches

    @property
    def upserts(self) -> bool:
        """Whether new rows replace stored ones by key. A dry run only forecasts the new ones."""
        return self.table.merge is not None and not self.is_forecast

    @property
    def summary(self) -> str:
        """The change in a few words, for the log."""
        keys = sorted(self.batches)
        if self.stamps_batches:
            batches = f"batch {keys[0]}" if len(keys) == 1 else f"{len(keys):,} batches"
            return f"{'rebuild from' if self.rebuild else self.table.mode} {batches}"
        return "replace all" if self.partitions is None else f"replace {len(self.partitions):,} partition(s)"

    def description(self, columns: Mapping[str, str]) -> Description:
        """What the table is once this change has written these columns."""
        table, stored = self.table, self.target.state.description
        return Description(
            table_id=stored.table_id if stored else uuid.uuid4().hex,
            format=table.format,
            mode=table.write_mode,
            layout=StoredLayout.of(table.layout),
            columns=columns,
        )

    @property
    def writer_name(self) -> str:
        return f"{self.pipeline.name}.{self.step}"

    @property
    def previous(self) -> Writer:
        """What this step's earlier runs have put into the table."""
        return self.target.writer(self.writer_name)

    @property
    def main(self) -> Input:
        """The first of the step's inputs, which decides the batches or partitions to write."""
        return self.inputs[self.table.input[0]]

    @property
    def dated_source(self) -> Source | None:
        """The main input, if it is delivered day by day."""
        source = self.pipeline.sources.get(self.table.input[0])
        return source if source and source.is_dated else None

    @property
    def sql_uses_day(self) -> bool:
        return re.search(r"(?<![:\w]):date\b", self.table.sql or "") is not None

    @property
    def is_redefined(self) -> bool:
        return not self.previous.is_defined_as(self.definition)

    @property
    def consumed(self) -> dict[str, str]:
        """The fingerprints of the inputs, by which the next run tells whether any has changed."""
        fingerprints = {name: read.fingerprint for name, read in self.inputs.items()}
        return fingerprints | ({":date": self.day_key} if self.sql_uses_day else {})

    def partition_of(self, folder: str) -> tuple[str | None, ...]:
        """The values that `folder`, of this table or its input, has in this table's partition columns."""
        values = partition_values(folder)
        return tuple(values.get(column) for column in self.table.layout.partition_by)

    def nothing(self, message: str) -> NothingToDo:
        """The exception that ends the step as having no work, for this reason."""
        return NothingToDo(message, self.target.state.version, exists=self.target.state.description is not None)
