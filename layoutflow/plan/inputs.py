"""What a step reads, pinned to what was there when its run was planned."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from layoutflow.errors import MissingInputError
from layoutflow.formats.names import move_of, require_in_place
from layoutflow.formats.records import WHOLE_INPUT, Description, StoredPeriod
from layoutflow.formats.registry import FORMATS, open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.table_state import TableState
from layoutflow.layout.data_file import DataFile
from layoutflow.model.periods import Day, period_named, start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.slice_rules import Shape
from layoutflow.model.source import Source
from layoutflow.model.table_ref import TableRef
from layoutflow.plan.deliveries import Delivery, deliveries_of, find_deliveries, find_delivery, not_delivered


@dataclass(frozen=True)
class FileInput:
    """The files of a source."""

    name: str
    source: Source
    deliveries: Mapping[str, Delivery]
    """Those that are read, by the key of their own period."""

    @property
    def fingerprint(self) -> str:
        """Covers the path too, since another day's or folder's files can look alike."""
        described = [(delivery.pattern, delivery.fingerprint) for delivery in self.deliveries.values()]
        return hashlib.sha256(ascii(described).encode()).hexdigest()[:24]

    @property
    def byte_count(self) -> int:
        return sum(file.size for delivery in self.deliveries.values() for file in delivery.files)

    def only(self, parts: Collection[str]) -> FileInput:
        return replace(self, deliveries={key: self.deliveries[key] for key in parts})

    def has_changed(self, pipeline: Pipeline) -> bool:
        if self.source.is_dated:
            now = find_deliveries(pipeline, self.name, list(map(start_of, self.deliveries)))
        else:
            now = {WHOLE_INPUT: find_delivery(pipeline, self.name, date.min)}
        return any(now[key].fingerprint != delivery.fingerprint for key, delivery in self.deliveries.items())


@dataclass(frozen=True)
class TableInput:
    """A table that a pipeline writes, or some batches or partitions of it."""

    name: str
    snapshot: Snapshot
    batches: Collection[str] | None = None
    """The batches that are read; None for all."""
    folders: Collection[str] | None = None
    """The partitions that are read; None for all."""

    @property
    def path(self) -> str:
        return self.snapshot.path

    @property
    def state(self) -> TableState:
        return self.snapshot.state

    @property
    def description(self) -> Description:
        assert self.state.description
        return self.state.description

    @property
    def fingerprint(self) -> str:
        return self.state.fingerprint

    @cached_property
    def files(self) -> list[DataFile]:
        holding = None if self.batches is None else set.union(*self.snapshot.files_of(self.batches))
        return [
            file
            for file in self.snapshot.files
            if (self.folders is None or file.folder in self.folders) and (holding is None or file in holding)
        ]

    @property
    def byte_count(self) -> int:
        return sum(file.bytes for file in self.files)

    @property
    def row_count(self) -> int:
        """The rows that are read, as the commits counted them."""
        if self.batches is None:
            return sum(file.rows for file in self.files)
        return sum(writer.batches[key].rows for writer in self.state.writers.values() for key in self.batches)

    @property
    def has_exact_count(self) -> bool:
        """Others may have changed a table that has a log, and a batch's count includes its expired rows."""
        return self.snapshot.is_read_by_file and self.state.expired.keys().isdisjoint(self.batches or ())

    def only(self, parts: Collection[str]) -> TableInput:
        """Some of the batches or partitions that are read."""
        return replace(self, folders=set(parts)) if self.batches is None else replace(self, batches=set(parts))

    def shape(self, timezone: str) -> Shape:
        stored, period = self.description.period or StoredPeriod(name=Day.name, timezone=timezone), None
        if self.description.keeps_batches:
            period = period_named(stored.name, stored.timezone, stored.fields).read_in(timezone)
        return Shape(period, self.description.layout.partition_by)

    def has_changed(self, pipeline: Pipeline) -> bool:
        return move_of(self.snapshot.ref) is not None or self.snapshot.has_changed_under(self.files)


@dataclass(frozen=True)
class SnapshotInput:
    """Another job's table, in a format with a log, at one version."""

    name: str
    snapshot: Snapshot
    columns: Mapping[str, str]
    """Those that the source declares; empty for all."""

    @property
    def fingerprint(self) -> str:
        return self.snapshot.commit_id

    @property
    def byte_count(self) -> int:
        return sum(file.bytes for file in self.snapshot.files)

    @property
    def row_count(self) -> int:
        return sum(file.rows for file in self.snapshot.files)

    def has_changed(self, pipeline: Pipeline) -> bool:
        return False


Input = FileInput | TableInput | SnapshotInput
Moved = Mapping[TableRef, TableRef]
"""The tables that a dry run has written, each with its stand-in."""


def whole_input(pipeline: Pipeline, name: str, start: date, moved: Moved) -> Input:
    """Opens all of a table or source. For a source with a {date} path, that is what it has for one period."""
    source = pipeline.sources.get(name)
    if source is None or source.format == "table":
        return table_input(name, _table_or_stand_in(pipeline, name, moved))
    if source.is_snapshot:
        table = _table_or_stand_in(pipeline, name, moved)
        require_in_place(table)
        if not (snapshot := FORMATS[source.format].open(table, False)).exists:
            raise MissingInputError(
                f"Source {name}: {table} is not a {source.format.title()} table. Check the path.", code="missing_input"
            )
        return SnapshotInput(name, snapshot, source.columns)
    found = (
        deliveries_of(pipeline, name, start) if source.is_dated else {WHOLE_INPUT: find_delivery(pipeline, name, start)}
    )
    if error := not_delivered(name, found.values()):
        raise error
    return FileInput(name, source, {key: delivery for key, delivery in found.items() if delivery.present})


def _table_or_stand_in(pipeline: Pipeline, name: str, moved: Moved) -> TableRef:
    table = pipeline.table_ref(name)
    return moved.get(table, table)


def table_input(name: str, table: TableRef) -> TableInput:
    snapshot = open_table(table)
    if not (snapshot.state.description and snapshot.exists):
        raise MissingInputError(
            f"No pipeline has written the table {table} yet. Run the step that writes it first. "
            "If its source is optional, an empty delivery starts it.",
            code="missing_input",
        )
    return TableInput(name, snapshot)
