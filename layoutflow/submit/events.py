"""How a job tells the process that submitted it what it does, and why it failed."""

import signal
from collections import deque
from collections.abc import Callable
from pathlib import Path

from layoutflow.audit.receipts import Failure
from layoutflow.errors import LayoutflowError, TransientError
from layoutflow.results import AuditResult, RunReport, Stored

MEMORY_ADVICE = (
    "The usual cause is a lack of memory. Give the machine or the executors more, or run fewer tasks at once."
)


class Event(Stored):
    """One message from a job. Exactly one field is set."""

    progress: str | None = None
    report: RunReport | None = None
    audit: AuditResult | None = None
    failure: Failure | None = None
    finished_share: float | None = None
    """How much of a job with several periods is done, from 0 to 1."""


def append_event(events_file: Path, event: Event) -> None:
    """Sends an event from the job. Events have a file of their own, since its output may quote any data."""
    with events_file.open("ab") as file:
        file.write(event.model_dump_json().encode() + b"\n")
    print(flush=True)  # The submitter looks at the file after each line of output.


class JobMonitor:
    """Passes a job's events on as they come, and keeps its last output to explain a death that it could not report."""

    def __init__(self, events_file: Path, on_event: Callable[[Event], None]) -> None:
        self._events_file, self._offset = events_file, 0
        self._on_event = on_event
        self._causes: list[str] = []
        self.failure: Failure | None = None
        self.output: deque[str] = deque(maxlen=200)

    def feed(self, line: str) -> None:
        """Takes one line of spark-submit's output."""
        if line := line.rstrip():
            self.output.append(line)
            if len(self._causes) < 3 and not line[0].isspace() and ("Exception" in line or "Error" in line):
                self._causes.append(line[:500])
        self.read_events()

    def read_events(self) -> None:
        with self._events_file.open("rb") as file:
            file.seek(self._offset)
            whole_lines = [line for line in file if line.endswith(b"\n")]
        for line in whole_lines:
            self._offset += len(line)
            event = Event.model_validate_json(line)
            self.failure = event.failure or self.failure
            self._on_event(event)

    def error(self, exit_status: int) -> LayoutflowError:
        """Returns the reason why the job failed, given spark-submit's exit status."""
        # The JVM is spark-submit's own process. It ends with 128 and the signal if it, or its Python driver, got one.
        if exit_status < 0:
            return _killed("Spark's JVM", -exit_status)
        if exit_status - 128 in signal.valid_signals():
            return _killed("Spark's JVM or its Python driver", exit_status - 128)
        if self.failure:
            return self.failure.error
        lines = self._causes or list(self.output)[-10:] or [f"It printed nothing, and ended with {exit_status}."]
        return TransientError("spark-submit failed: " + "\n".join(lines), code="spark_failed")


def _killed(process: str, number: int) -> TransientError:
    return TransientError(f"{process} was killed by signal {number}. {MEMORY_ADVICE}", code="process_killed")
