"""Runs a prepared submission through the Spark provider. All uses of the provider's internals are here."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import Connection, Context
from airflow.sdk.exceptions import AirflowException

from layoutflow.errors import TransientError

if TYPE_CHECKING:
    from layoutflow.submit.events import JobMonitor
    from layoutflow.submit.submission import Submission


class SubmissionHook(SparkSubmitHook):
    """Keeps the provider's handling of queues, Kerberos and kills, and sends Spark's output to `monitor`."""

    def __init__(
        self, submission: Submission, connection: Connection | None, monitor: JobMonitor, conf: dict[str, Any] | None
    ) -> None:
        self._submission, self._monitor = submission, monitor
        # With no connection to find, the provider would submit to YARN.
        self._submission_connection = Connection(
            conn_id="layoutflow",
            conn_type="spark",
            host=submission.master,
            extra=connection.extra if connection else None,
        )
        super().__init__(
            conf=conf,
            name=submission.name,
            application_args=submission.arguments,
            properties_file=submission.properties_file,
            deploy_mode=submission.deploy_mode,
            spark_binary=submission.binary,
        )

    @property
    def log(self) -> Any:
        """A logger for warnings only, because the provider logs every line of Spark's output as information."""
        quiet = logging.getLogger(__name__)
        quiet.setLevel(logging.WARNING)
        return quiet

    def get_connection(self, conn_id: str) -> Connection:  # type: ignore[override]
        return self._submission_connection

    def submit(self, application: str = "", **kwargs: Any) -> str | None:
        try:
            # Not through `env_vars`, which become --conf arguments on YARN and Kubernetes, for anyone to read.
            return super().submit(application, **self._submission.process_options, **kwargs)
        finally:
            self.on_kill()

    # Private: the provider has no public way to follow spark-submit's output.
    def _process_spark_submit_log(self, itr: Iterator[Any]) -> None:
        def lines() -> Iterator[str]:
            for line in itr:
                self._monitor.feed(line)
                yield line

        super()._process_spark_submit_log(lines())

    # Private, here and below: only `_submit_sp` tells which process the provider started, and how it ended.
    @property
    def exit_status(self) -> int:
        return int((self._submit_sp and self._submit_sp.returncode) or 0)

    def on_kill(self) -> None:
        from layoutflow.submit.processes import end_session

        try:
            # The provider ends a driver in the cluster. Here it would kill only the JVM, and leave Python to commit.
            if self._submission.deploy_mode == "cluster":
                super().on_kill()
        finally:
            if self._submit_sp:
                end_session(self._submit_sp.pid)


class SubmissionOperator(SparkSubmitOperator):
    """A SparkSubmitOperator whose submission is prepared when the task runs."""

    def run_submission(
        self, submission: Submission, connection: Connection | None, monitor: JobMonitor, context: Context
    ) -> int | None:
        """Returns None if the job succeeded, and otherwise spark-submit's exit status."""
        self.application, self._prepared = submission.application, (submission, connection, monitor)
        # Private: the operator keeps its hook in `_hook`, makes it with `_get_hook`, and takes no other from outside.
        self._hook, self._was_stopped = None, False
        try:
            super().execute(context)
        except AirflowException:
            if self._was_stopped:
                raise TransientError("Airflow stopped the task, and its job with it.", code="stopped") from None
            if not isinstance(self._hook, SubmissionHook):
                raise
            return self._hook.exit_status
        return None

    def _get_hook(self) -> SparkSubmitHook:
        return SubmissionHook(*self._prepared, self.conf)

    def on_kill(self) -> None:
        self._was_stopped = True
        if self._hook:
            self._hook.on_kill()
