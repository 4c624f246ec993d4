"""Receipts: files in the warehouse by which a job, wherever it ran, tells its write task how it ended.

The write task deletes the receipt and hands the report to its audit task, so receipts do not pile up.
"""

from typing import Self

from layoutflow import errors
from layoutflow.model.table_ref import TableRef
from layoutflow.results import CheckResult, RunReport, Stored
from layoutflow.stores.registry import table_storage_for

UNCLAIMED_AFTER_SECONDS = 7 * 24 * 3600


class CheckError(errors.DataError):
    """A run's rows have failed a check."""

    def __init__(self, message: str, checks: tuple[CheckResult, ...]) -> None:
        super().__init__(message, code="check_failed")
        self.checks = checks


class Failure(Stored):
    """An error on its way from one process to another."""

    kind: str
    """The name of its class in layoutflow.errors."""
    code: str
    message: str
    checks: tuple[CheckResult, ...] = ()

    @classmethod
    def of(cls, error: errors.LayoutflowError, prefix: str = "") -> Self:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        checks = error.checks if isinstance(error, CheckError) else ()
        return cls(kind=kind.__name__, code=error.code, message=f"{prefix}{error}", checks=checks)

    @property
    def error(self) -> errors.LayoutflowError:
        error: errors.LayoutflowError = getattr(errors, self.kind)(self.message, code=self.code)
        return error

    @property
    def retryable(self) -> bool:
        return self.error.retryable


class Receipt(Stored):
    """How a job ended: with a report, or with a failure."""

    report: RunReport | None = None
    failure: Failure | None = None


def write_receipt(table: TableRef, token: str, receipt: Receipt) -> None:
    table_storage_for(table.location).write(f"{_folder(table)}/{token}.json", receipt.model_dump_json().encode())


def take_receipt(table: TableRef, token: str) -> Receipt:
    """Reads and removes a job's receipt, which is empty if the job left none.

    Receipts that nobody took within a week go too. Their write task has died, and its retry has another token.
    """
    storage, path = table_storage_for(table.location), f"{_folder(table)}/{token}.json"
    if (content := storage.read(path)) is None:
        return Receipt()
    times = {file.path: file.modified for file in storage.walk(_folder(table))}
    # Measured against this receipt's time, so that only the store's own clock counts.
    limit = times.get(path, 0) - UNCLAIMED_AFTER_SECONDS
    storage.each(storage.delete, [path, *(other for other, modified in times.items() if modified < limit)])
    return Receipt.model_validate_json(content)


def read_receipt(table: TableRef, token: str) -> RunReport | None:
    """Reads a report that version 0.1 left for an audit task. These stay, since that task can be cleared any time."""
    path = f"{table.private_folder}/receipts/{token}.json"
    content = table_storage_for(table.location).read(path) if token.isalnum() else None
    return None if content is None else RunReport.model_validate_json(content)


def _folder(table: TableRef) -> str:
    return f"{table.private_folder}/receipts/unclaimed"
