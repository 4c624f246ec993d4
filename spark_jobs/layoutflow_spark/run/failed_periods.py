"""The failures that a run over several periods goes around, and the error that lists them."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from layoutflow.errors import DataError, MissingInputError
from layoutflow.model.periods import key_of, label
from layoutflow.submit.job import Job
from layoutflow_spark.run.failures import describe_failure

DETAILED_FAILURES = 20


class Failed(NamedTuple):
    step: str
    error: Exception
    start: date | None = None
    """None: the step failed as a whole, since it does not take its input period by period."""


def is_of_a_period(error: Exception) -> bool:
    """Whether other periods may well pass. A wrong query, or a store that is down, fails them all."""
    cause = describe_failure(error, quietly=True).error
    return isinstance(cause, DataError | MissingInputError) or cause.code == "unclear_delivery"


def in_order(failures: Sequence[Failed]) -> list[Failed]:
    return sorted(failures, key=lambda failed: (failed.start is None, key_of(failed.start) if failed.start else ""))


def all_of(job: Job, failures: Sequence[Failed], is_cut_short: bool = False) -> Exception:
    lines = []
    for number, failed in enumerate(in_order(failures)):
        failure = describe_failure(failed.error, quietly=True)
        detail = failure.message if number < DETAILED_FAILURES or not failed.start else failed.step
        lines.append(f"  {label(failed.start) if failed.start else 'as a whole'} [{failure.code}] {detail}")
    count, name = len({failed.start for failed in failures} - {None}), job.pipeline.batch_period.name
    head = [f"{count:,} of {len(job.periods):,} {name}(s) failed."] if count else []
    if behind := dict.fromkeys(failed.step for failed in failures if not failed.start):
        head.append(f"Not up to date, like the tables that read them: {', '.join(behind)}.")
    head.append("The last error ended the run." if is_cut_short else "The rest is done.")
    return DataError("\n".join([" ".join(head), *lines]), code="periods_failed")
