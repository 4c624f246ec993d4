"""Runs a prepared submission through the Spark provider's hook."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psutil
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.sdk import Connection

if TYPE_CHECKING:
    from layoutflow.submit.job import JobOutput
    from layoutflow.submit.submission import Submission


def cluster_of(connection: Connection | None) -> tuple[str | None, str | None]:
    """The master and deploy mode that the provider reads from a Spark connection."""
    if connection is None:
        return None, None
    resolved = SparkSubmitHook(conn_id=connection.conn_id)._connection
    return resolved["master"], resolved["deploy_mode"]


class SubmissionHook(SparkSubmitHook):
    """Keeps the provider's handling of queues, Kerberos and kills, and sends Spark's output to `output`."""

    def __init__(
        self, submission: Submission, connection: Connection | None, output: JobOutput, conf: dict[str, Any] | None
    ) -> None:
        self._output = output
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
        # `env_vars` would become --conf arguments on YARN and Kubernetes, for anyone to read.
        self._env = dict(submission.environment)

    @property
    def log(self) -> Any:
        """The provider logs every line of Spark's output as information."""
        quiet = logging.getLogger(__name__)
        quiet.setLevel(logging.WARNING)
        return quiet

    def get_connection(self, conn_id: str) -> Connection:  # type: ignore[override]
        return self._submission_connection

    def submit(self, application: str = "", **kwargs: Any) -> str | None:
        return super().submit(application, encoding="utf-8", errors="replace", **kwargs)

    def _process_spark_submit_log(self, itr: Iterator[Any]) -> None:
        def lines() -> Iterator[str]:
            for line in itr:
                self._output.feed(line)
                yield line

        super()._process_spark_submit_log(lines())

    def on_kill(self) -> None:
        # The provider kills only the JVM, and the Python driver beneath it would go on to commit.
        descendants = []
        if self._submit_sp and self._submit_sp.poll() is None:
            with suppress(psutil.NoSuchProcess):
                descendants = psutil.Process(self._submit_sp.pid).children(recursive=True)
        try:
            super().on_kill()
        finally:
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
