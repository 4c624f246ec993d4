"""The task that waits for a source's files."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from layoutflow.errors import MissingInputError, with_code
from layoutflow.model.periods import label
from layoutflow.model.pipeline import Pipeline
from layoutflow_airflow.task_scope import task_scope
from layoutflow_airflow.timetable import PeriodTimetable
from layoutflow_airflow.trigger_form import run_request

if TYPE_CHECKING:
    from airflow.sdk.types import DagRunProtocol

# Queued again before the scheduler has heard of its last look, a sensor is taken for killed and fails.
SHORTEST_PAUSE, LONGEST_PAUSE = timedelta(seconds=10), timedelta(minutes=1)
# Airflow's timeout counts from the first look. The deliveries' own deadlines end the task instead.
NO_TIMEOUT = timedelta(days=36_500)


class _Awaited(NamedTuple):
    start: date
    deadline: datetime
    reason: MissingInputError
    is_unfinished: bool


class DeliverySensor(BaseSensorOperator):
    """Waits for the delivery of each of the run's periods, and frees its worker slot between checks."""

    def __init__(self, *, pipeline: Pipeline, source: str, wait: timedelta, **kwargs: Any) -> None:
        pause = max(SHORTEST_PAUSE, min(LONGEST_PAUSE, wait / 10))
        super().__init__(mode="reschedule", timeout=NO_TIMEOUT, poke_interval=pause, **kwargs)
        self.pipeline = pipeline
        self.source = source
        self.wait = wait

    def poke(self, context: Context) -> bool:
        with task_scope(self.pipeline.spark.storage_connection):
            request = run_request(context, self.pipeline)
            readers = [step for step, table in self.pipeline.tables.items() if self.source in table.reads]
            request.skip_without(readers)
            if request.relayout:
                self.log.info("A relayout reads the tables' own rows, so it does not wait for %s.", self.source)
                return True
            awaited = list(self._awaited(context["dag_run"], request.periods))
            awaited = self._not_taken(awaited, [step for step in readers if step in request.steps])
        now = datetime.now(UTC)
        overdue = [one for one in awaited if one.deadline <= now]
        if failed := [one for one in overdue if one.is_unfinished or not self.pipeline.sources[self.source].optional]:
            first = failed[0]
            message = (
                f"The wait for {self._periods(failed)} ended at {self._clock(first.deadline)}. {first.reason} "
                "Once the delivery is there, clear this task."
            )
            # Not retried: the deadline would be the same.
            error = MissingInputError(message, code=first.reason.code)
            raise AirflowFailException(f"{type(error).__name__}: {with_code(error)}")
        if pending := [one for one in awaited if one.deadline > now]:
            first = min(pending, key=lambda one: one.deadline)
            self.log.info(
                "Waiting until %s for %s. %s", self._clock(first.deadline), self._periods(pending), first.reason
            )
        elif overdue:
            self.log.info("Going on without %s for %s, as it is optional.", self.source, self._periods(overdue))
        else:
            self.log.info("%s has been delivered, or taken in before.", self.source)
        return not pending

    def _awaited(self, dag_run: DagRunProtocol, periods: tuple[date, ...]) -> Iterator[_Awaited]:
        # Storage libraries are imported here, not when the DAG is parsed.
        from layoutflow.plan.deliveries import deliveries_of, find_delivery, not_delivered
        from layoutflow.stores.registry import storage_for

        pipeline, name = self.pipeline, self.source
        is_dated = pipeline.sources[name].is_dated
        for start in periods if is_dated else periods[-1:]:
            found = (
                deliveries_of(pipeline, name, start).values() if is_dated else [find_delivery(pipeline, name, start)]
            )
            if not (reason := not_delivered(name, found)):
                continue
            deadline = self._due(dag_run, start) + self.wait
            if unfinished := next((delivery.unfinished for delivery in found if delivery.unfinished), None):
                # A writer that is at work gets the wait once more. One that died long ago holds up nothing.
                active = max(deadline, dag_run.start_date or dag_run.run_after)
                if file := storage_for(unfinished).info(unfinished):
                    active = min(active, datetime.fromtimestamp(file.modified, UTC))
                deadline = max(deadline, active + self.wait)
            yield _Awaited(start, deadline, reason, unfinished is not None)

    def _not_taken(self, awaited: list[_Awaited], readers: list[str]) -> list[_Awaited]:
        """Leaves out the periods that all readers hold. Their files may have expired, and will not come again."""
        from layoutflow.status.stored_step import StoredStep

        if not (awaited and readers and self.pipeline.sources[self.source].is_dated):
            return awaited
        tables = [StoredStep.open(self.pipeline, step) for step in readers]
        return [
            one
            for one in awaited
            if one.is_unfinished or not all(table.has_taken(self.source, one.start) for table in tables)
        ]

    def _due(self, dag_run: DagRunProtocol, start: date) -> datetime:
        end = self.pipeline.batch_period.interval(start).end
        # Files without a date, or of a period that is not over, are due because this run asks for them.
        if not self.pipeline.sources[self.source].is_dated or dag_run.run_after < end:
            return dag_run.run_after
        timetable = PeriodTimetable.of(self.pipeline)
        return timetable.due(start) if timetable else end

    def _clock(self, moment: datetime) -> str:
        return f"{moment.astimezone(self.pipeline.batch_period.zone):%Y-%m-%d %H:%M:%S %Z}"

    @staticmethod
    def _periods(awaited: list[_Awaited]) -> str:
        return label(awaited[0].start) + (f" and {len(awaited) - 1:,} more" if awaited[1:] else "")
