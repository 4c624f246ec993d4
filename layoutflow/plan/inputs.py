"""What a step reads, pinned to what was there when its run was planned."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date

from layoutflow.errors import MissingInputError
from layoutflow.formats.delta.log import DeltaSnapshot
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import WHOLE_INPUT, Description, TableState
from layoutflow.layout.data_file import DataFile
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.source import Source
from layoutflow.plan.deliveries import Delivery, find_delivery


@dataclass(frozen=True)
class FileInput:
    name: str
    source: Source
    deliveries: Mapping[str, Delivery]
    """By batch."""
    days: Mapping[str, date]

    @property
    def fingerprint(self) -> str:
        """With the path, since another day's or folder's files can look alike."""
        described = [(delivery.pattern, delivery.fingerprint) for delivery in self.deliveries.values()]
        return hashlib.sha256(ascii(described).encode()).hexdigest()[:24]

    @property
    def byte_count(self) -> int:
        return sum(file.size for delivery in self.deliveries.values() for file in delivery.files)

    def has_changed(self, pipeline: Pipeline) -> bool:
        return any(
            find_delivery(pipeline, self.name, self.days[key]).fingerprint != delivery.fingerprint
            for key, delivery in self.deliveries.items()
        )


@dataclass(frozen=True)
class TableInput:
    name: str
    path: str
    state: TableState
    description: Description
    batches: Collection[str] | None = None
    """None: all, as for `folders`."""
    folders: Collection[str] | None = None

    @property
    def fingerprint(self) -> str:
        return self.state.fingerprint

    @property
    def files(self) -> list[DataFile]:
        return [
            file
            for file in self.state.files
            if (self.folders is None or file.folder in self.folders)
            and (self.batches is None or any(batch in self.batches for batch in file.batches))
        ]

    @property
    def byte_count(self) -> int:
        return sum(file.bytes for file in self.files)

    @property
    def row_count(self) -> int:
        """As committed."""
        if self.batches is None:
            return sum(file.rows for file in self.files)
        return sum(writer.batches[key].rows for writer in self.state.writers.values() for key in self.batches)

    def has_changed(self, pipeline: Pipeline) -> bool:
        """Files never change, so a later commit matters only if it has removed one of these."""
        journal = Journal(self.path)
        if self.description.format != "parquet" or not journal.has_moved(self.state):
            return False
        # Spark reads a bucketed table by its folder, new files included.
        return bool(self.description.layout.buckets) or not set(self.files) <= set(journal.open().files)


@dataclass(frozen=True)
class DeltaInput:
    name: str
    path: str
    version: int
    fingerprint: str
    byte_count: int
    columns: Mapping[str, str] = field(default_factory=dict)

    def has_changed(self, pipeline: Pipeline) -> bool:
        return False


Input = FileInput | TableInput | DeltaInput


def whole_input(pipeline: Pipeline, name: str, day: date, path: str) -> Input:
    """All of a table or source; of a dated source, the day's delivery."""
    source = pipeline.sources.get(name)
    if source is None or source.format == "table":
        return table_input(name, path)
    if source.format == "delta":
        if (delta := DeltaSnapshot.at(path)) is None:
            raise MissingInputError(f"Source {name}: {path} is not a Delta table. Check the path.")
        return DeltaInput(
            name, path, delta.version, delta.fingerprint, sum(file.bytes for file in delta.files), source.columns
        )
    delivery = find_delivery(pipeline, name, day)
    if not delivery.present:
        raise missing_delivery(name, delivery)
    return FileInput(name, source, {WHOLE_INPUT: delivery}, {WHOLE_INPUT: day})


def table_input(name: str, path: str) -> TableInput:
    state = Journal(path).open()
    if state.description is None:
        raise MissingInputError(f"No pipeline has written the table {path} yet. Run the step that writes it first.")
    return TableInput(name, path, state, state.description)


def missing_delivery(name: str, delivery: Delivery) -> MissingInputError:
    return MissingInputError(
        f"Source {name}: no file matches {delivery.pattern}. Check the path and the day. "
        "If a delivery may be absent, say optional: true; an empty file clears a batch."
    )
