"""A run's plan: what it reads, and what it replaces."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from layoutflow.formats.records import Writer
from layoutflow.formats.table_view import TableView
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.source import Source
from layoutflow.model.table import Table
from layoutflow.plan.inputs import Input
from layoutflow.results import RunReport


class NothingToDo(Exception):
    def __init__(self, message: str, version: int, exists: bool) -> None:
        super().__init__(message)
        self.version = version
        self.outcome: Literal["unchanged", "skipped"] = "unchanged" if exists else "skipped"

    def report(self, token: str, step: str, day: date) -> RunReport:
        return RunReport(token=token, step=step, day=day, outcome=self.outcome, message=str(self), version=self.version)


@dataclass(frozen=True)
class Change:
    pipeline: Pipeline
    step: str
    table: Table
    day: date
    target: TableView
    definition: Mapping[str, str]
    replaces_all: bool
    inputs: Mapping[str, Input] = field(default_factory=dict)
    """The main input first."""
    batches: Mapping[str, str] = field(default_factory=dict)
    """The batches to write anew, with their input's fingerprints."""
    partitions: frozenset[tuple[str | None, ...]] | None = None
    """The values of the partitions to recompute."""
    is_forecast: bool = False

    @property
    def writer_name(self) -> str:
        return f"{self.pipeline.name}.{self.step}"

    @property
    def previous(self) -> Writer:
        return self.target.writer(self.writer_name)

    @property
    def main(self) -> Input:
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
        fingerprints = {name: read.fingerprint for name, read in self.inputs.items()}
        return fingerprints | ({":date": str(self.day)} if self.sql_uses_day else {})

    def partition_of(self, folder: str) -> tuple[str | None, ...]:
        """The values that `folder`, of this table or its input, has in this table's partition columns."""
        values = partition_values(folder)
        return tuple(values.get(column) for column in self.table.layout.partition_by)

    def nothing(self, message: str) -> NothingToDo:
        return NothingToDo(message, self.target.state.version, exists=self.target.state.description is not None)
