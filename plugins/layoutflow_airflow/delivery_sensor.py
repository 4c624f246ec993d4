"""The task that waits for a source's files."""

from datetime import timedelta
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowSensorTimeout

from layoutflow.model.pipeline import Pipeline
from layoutflow_airflow.task_scope import task_scope
from layoutflow_airflow.trigger_form import run_request

# Queued again before the scheduler has heard of its last look, a sensor is taken for killed and fails.
SHORTEST_PAUSE, LONGEST_PAUSE = timedelta(seconds=10), timedelta(minutes=1)


class DeliverySensor(BaseSensorOperator):
    """Waits for the day's delivery, and frees its worker slot between checks."""

    def __init__(self, *, pipeline: Pipeline, source: str, wait: timedelta, **kwargs: Any) -> None:
        pause = max(SHORTEST_PAUSE, min(LONGEST_PAUSE, wait / 10))
        super().__init__(mode="reschedule", timeout=wait, poke_interval=pause, **kwargs)
        self.pipeline = pipeline
        self.source = source

    def poke(self, context: Context) -> bool:
        from layoutflow.plan.deliveries import find_delivery

        with task_scope(self.pipeline.spark.storage_connection):
            delivery = find_delivery(self.pipeline, self.source, run_request(context, self.pipeline).day)
        self.log.info("%s %s.", "Found" if delivery.present else "Waiting for", delivery.pattern)
        return delivery.present

    def execute(self, context: Context) -> None:
        try:
            super().execute(context)
        except AirflowSensorTimeout:
            if not self.pipeline.sources[self.source].optional:
                raise
            self.log.info("Going on without %s, which is optional.", self.source)
