"""What a Spark job is asked to do, and the lines by which it answers."""

import uuid
from collections import deque
from collections.abc import Callable
from datetime import date

from pydantic import Field

from layoutflow.errors import LayoutflowError, PipelineError, TransientError
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import SparkSettings
from layoutflow.results import AuditResult, RunReport, Stored

EVENT_PREFIX = "@layoutflow "


def is_sql_setting(key: str) -> bool:
    return key.startswith(("spark.sql.", "spark.databricks."))


class Job(Stored):
    pipeline: Pipeline
    steps: tuple[str, ...]
    days: tuple[date, ...]
    rebuild: bool = False
    dry_run: bool = False
    audit: bool = False
    """Audit each step in the job itself, where no Airflow task does."""
    token: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Names the receipts that this job leaves, which its audits demand."""

    @property
    def spark(self) -> SparkSettings:
        """The settings of the session. A step's SQL settings are left out: they hold only while it runs."""
        settings = self.pipeline.spark
        for step in self.steps:
            own = self.pipeline.step(step).spark
            static = {key: value for key, value in own.conf.items() if len(self.steps) == 1 or not is_sql_setting(key)}
            settings = settings.overridden_by(own.model_copy(update={"conf": static}))
        return settings


class Failure(Stored):
    message: str
    retryable: bool
    exit_status: int = 1


class Event(Stored):
    """One of these is set."""

    progress: str | None = None
    report: RunReport | None = None
    audit: AuditResult | None = None
    failure: Failure | None = None

    def emit(self) -> None:
        print(EVENT_PREFIX + self.model_dump_json(exclude_none=True, ensure_ascii=True), flush=True)


class JobOutput:
    """Sorts spark-submit's output into events and noise. The noise is shown only to explain a failure."""

    def __init__(self, on_event: Callable[[Event], None]) -> None:
        self._on_event = on_event
        self._failure: Failure | None = None
        self._causes: list[str] = []
        self.noise: deque[str] = deque(maxlen=200)

    def feed(self, line: str) -> None:
        _, found, payload = line.partition(EVENT_PREFIX)
        if found:
            event = Event.model_validate_json(payload)
            self._failure = event.failure or self._failure
            self._on_event(event)
        elif line := line.rstrip():
            self.noise.append(line)
            if len(self._causes) < 3 and not line[0].isspace() and ("Exception" in line or "Error" in line):
                self._causes.append(line[:500])

    def error(self) -> LayoutflowError:
        """Why the job failed, the cause first."""
        if failure := self._failure:
            if failure.retryable:
                return TransientError(failure.message)
            return (PipelineError if failure.exit_status == 2 else LayoutflowError)(failure.message)
        lines = self._causes or list(self.noise)[-10:] or ["It printed nothing; it may have been killed."]
        return TransientError("spark-submit failed: " + "\n".join(lines))
