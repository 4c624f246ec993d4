"""The task that writes one step of a pipeline."""

from collections.abc import Sequence
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import Connection, Context
from airflow.sdk.exceptions import AirflowException

from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import SparkSettings
from layoutflow.submit.job import Event, Job, JobOutput
from layoutflow_airflow.submission_hook import SubmissionHook, cluster_of
from layoutflow_airflow.task_scope import find_connection, task_scope
from layoutflow_airflow.trigger_form import run_request


def spark_settings(pipeline: Pipeline, step: str) -> SparkSettings:
    return pipeline.spark.overridden_by(pipeline.step(step).spark)


class LayoutWriteOperator(SparkSubmitOperator):
    """Submits one step for the run's day, and returns the token by which its audit finds the commit."""

    # Nothing is rendered: {{ in a user's SQL or path is text.
    template_fields: Sequence[str] = ()
    ui_color = "#dbeafe"

    def __init__(self, *, pipeline: Pipeline, step: str, **kwargs: Any) -> None:
        # A retry plans again from the table's records; there is no job to reconnect to.
        super().__init__(durable=False, **kwargs)
        self.pipeline = pipeline
        self.step = step

    def execute(self, context: Context) -> str:  # type: ignore[override]
        # Storage libraries are imported here, not when the DAG is parsed.
        from layoutflow.submit.launch import settle_without_spark

        settings = spark_settings(self.pipeline, self.step)
        with task_scope(settings.storage_connection):
            request = run_request(context, self.pipeline)
            self.log.info("Processing %s for %s (%s).", self.step, request.day, self.pipeline.timezone)
            connection = find_connection(settings.connection)
            job = Job(pipeline=self.pipeline, steps=(self.step,), days=(request.day,), rebuild=request.rebuild)
            if report := settle_without_spark(job):
                self._log_event(Event(report=report))
            else:
                self._submit(job, connection, context)
        return job.token

    def _submit(self, job: Job, connection: Connection | None, context: Context) -> None:
        from layoutflow.submit.submission import prepare_submission

        master, deploy_mode = cluster_of(connection)
        output = JobOutput(self._log_event)
        with prepare_submission(job, master=master, deploy_mode=deploy_mode) as submission:
            self.application = submission.application
            self._prepared = submission, connection, output
            self._hook = None
            self.log.info("Submitting to %s.", submission.master)
            try:
                super().execute(context)
            except AirflowException:
                error = output.error()
                self.log.error("%s", error)
                self.log.info("::group::Spark's last output")
                self.log.info("%s", "\n".join(output.noise))
                self.log.info("::endgroup::")
                raise error from None

    def _get_hook(self) -> SparkSubmitHook:
        return SubmissionHook(*self._prepared, self.conf)

    def on_kill(self) -> None:
        if self._hook:
            self._hook.on_kill()

    def _log_event(self, event: Event) -> None:
        from layoutflow.audit.text import report_line

        if event.progress:
            self.log.info("%s", event.progress)
        if event.report:
            self.log.info("%s", report_line(event.report))
