"""What `layoutflow status --json` prints."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from layoutflow.results import Coverage, Stored


class Wait(Stored):
    """Something that a run would do, or that would stop it."""

    kind: Literal["pending_commit", "stop", "rename", "definition", "delete", "rewrite", "input", "blocked", "upstream"]
    message: str
    code: str | None = None
    """Of a stop: the error's."""
    inputs: tuple[str, ...] = ()
    periods: tuple[str, ...] = ()
    """The batches or date partitions that it concerns, oldest first."""


class Commit(Stored):
    version: int
    at: datetime | None
    """By the storage's clock."""


class ForwardChange(Stored):
    start: str
    settings: tuple[str, ...]


class TableStatus(Stored):
    step: str
    path: str
    format: str | None = None
    """None if there is no table, or it cannot be opened."""
    mode: str | None = None
    columns: Mapping[str, str] = {}
    partition_by: tuple[str, ...] = ()
    file_count: int = 0
    byte_count: int = 0
    last_commit: Commit | None = None
    newest_run: str | None = None
    """The newest period for which a run has written it."""
    periods: Coverage | None = None
    forwards: tuple[ForwardChange, ...] = ()
    waits: tuple[Wait, ...] = ()
    deliveries_compared: tuple[str, str] | None = None
    """The first and last period whose deliveries were looked at, if others were left out."""


class PipelineStatus(Stored):
    pipeline: str
    tables: tuple[TableStatus, ...]
