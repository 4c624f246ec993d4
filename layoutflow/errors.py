"""Errors that say where, what was found and what to do. The type says whether a retry can help."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class LayoutflowError(Exception):
    """Every error has a stable `code`, which docs/errors.md lists. Its message may be reworded."""

    retryable = False
    exit_status = 1

    def __init__(self, message: str, *, code: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        # Executors send errors back pickled, and by default unpickling calls __init__ with the message alone.
        return type(self).__new__, (type(self), *self.args), vars(self)


class PipelineError(LayoutflowError):
    """The pipeline, or the call, is wrong."""

    exit_status = 2


class DataError(LayoutflowError):
    """The input cannot be taken in as it is."""


class TableError(LayoutflowError):
    """The stored table forbids this run."""


class SetupError(LayoutflowError):
    """The machine lacks something."""


class AuditError(LayoutflowError):
    """The files break a blocking rule."""


class TransientError(LayoutflowError):
    """The same run may succeed later."""

    retryable = True


class MissingInputError(TransientError):
    """A delivery or an input table is not there yet."""


class ConflictError(TransientError):
    """Another writer came first; the plan must be made again."""


def with_code(error: Exception) -> str:
    """The message as the CLI and Airflow show it: after the code in brackets, if the error is ours."""
    return f"[{error.code}] {error}" if isinstance(error, LayoutflowError) else str(error)


def cannot_compact(path: str, reason: str, *, code: str) -> TableError:
    return TableError(f"{path} cannot be compacted: {reason}. Nothing was changed.", code=code)


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that suggests the valid name closest to `name`, or else lists the valid ones."""
    names = sorted(valid)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    if close := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Choose from: {', '.join(names[:30])}." if names else "There is nothing to choose from."
