"""The tasks that audit a table's files."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from airflow.sdk import Asset, BaseOperator, Context, Variable
from airflow.sdk.exceptions import AirflowSkipException

from layoutflow.errors import AuditError
from layoutflow.model.layout import AuditLimits, Layout
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table_ref import TableRef
from layoutflow.results import AuditResult, RunReport
from layoutflow_airflow.run_periods import event_extra
from layoutflow_airflow.task_scope import task_scope
from layoutflow_airflow.trigger_form import run_request
from layoutflow_airflow.ui import RESULT_KEY
from layoutflow_airflow.ui.link import LayoutLink


def table_asset(table: TableRef) -> Asset:
    """Returns a table's Asset. It is named by the table alone, so that its writer and its readers agree."""
    return Asset(quote(table.uri, safe=":/@="))


class LayoutAuditOperator(BaseOperator):
    """Audits any Parquet or Delta table without Spark. A blocking finding fails the task, with no retry.

    :param path: The table's folder or URI. Templated.
    :param partitions: Audit only the partitions with these values. Templated.
    :param target_file_size: Bytes, or text like "128MiB". None: the table's own target, or 256MiB.
    :param limits: An `AuditLimits`, or its keys and values.
    :param storage_connection: The Airflow connection with the S3 endpoint and keys. None: the environment.
    """

    template_fields: Sequence[str] = ("path", "partitions")
    operator_extra_links = (LayoutLink(),)
    ui_color = "#dcfce7"

    def __init__(
        self,
        *,
        path: str,
        partitions: Mapping[str, str] | None = None,
        target_file_size: int | str | None = None,
        limits: AuditLimits | Mapping[str, Any] | None = None,
        storage_connection: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path = path
        self.partitions = partitions
        self.target_file_bytes = None
        if target_file_size is not None:
            self.target_file_bytes = Layout.model_validate({"target_file_size": target_file_size}).target_file_size
        self.limits = AuditLimits.model_validate(limits or {})
        self.storage_connection = storage_connection

    def execute(self, context: Context) -> dict[str, Any]:
        # Storage libraries are imported here, not when the DAG is parsed.
        from layoutflow.audit.text import failure_message, summary_lines

        # A Variable, because XCom cannot look back from a run that has no logical date.
        baseline = f"layoutflow.file_count.{self.dag_id}.{self.task_id}"
        if (map_index := context["ti"].map_index) not in (None, -1):
            baseline += f".{map_index}"
        previous = Variable.get(baseline, None) if self.limits.max_file_growth else None
        with task_scope(self.storage_connection):
            result = self._audit(context, None if previous is None else int(previous))
            self.log.info("%s", "\n".join(summary_lines(result)))
            context["ti"].xcom_push(RESULT_KEY, result.model_dump(mode="json"))
            if not result.passed:
                raise AuditError(failure_message(result), code="audit_failed")
            periods = self._periods(context)
        if self.limits.max_file_growth:
            Variable.set(baseline, str(result.file_count), "Files at the last passed audit. Delete to accept growth.")
        counts = periods | result.model_dump(include={"file_count", "byte_count", "row_count", "partition_count"})
        counts["findings"] = [finding.code for finding in result.findings]
        for outlet in self.outlets:
            if isinstance(outlet, Asset):
                context["outlet_events"][outlet].extra = counts
        return counts

    def _periods(self, context: Context) -> dict[str, Any]:
        """What the Asset event says of the periods that were written."""
        return {}

    def _audit(self, context: Context, previous_file_count: int | None) -> AuditResult:
        from layoutflow.audit.inspection import audit_table

        if not str(self.path).strip():
            raise AuditError("The path is empty. Check its template.", code="bad_argument")
        return audit_table(
            str(self.path),
            target_file_bytes=self.target_file_bytes,
            limits=self.limits,
            partitions=self.partitions and {column: str(value) for column, value in self.partitions.items()},
            previous_file_count=previous_file_count,
        )


class StepAuditOperator(LayoutAuditOperator):
    """Audits a step against its declared layout, and demands the commit of this run's write task."""

    template_fields: Sequence[str] = ()
    custom_operator_name = "LayoutAuditOperator"

    def __init__(self, *, pipeline: Pipeline, step: str, write_task_id: str, **kwargs: Any) -> None:
        table = pipeline.table_ref(step)
        super().__init__(
            path=str(table),
            limits=pipeline.step(step).audit,
            storage_connection=pipeline.spark_of(step).storage_connection,
            outlets=[table_asset(table)],
            **kwargs,
        )
        self.pipeline = pipeline
        self.step = step
        self.write_task_id = write_task_id

    def _periods(self, context: Context) -> dict[str, Any]:
        return event_extra(self.pipeline.batch_period, run_request(context, self.pipeline).periods)

    def _audit(self, context: Context, previous_file_count: int | None) -> AuditResult:
        from layoutflow.audit.inspection import audit_run
        from layoutflow.audit.receipts import read_receipt

        written = context["ti"].xcom_pull(task_ids=self.write_task_id)
        # A write task of version 0.1 has stored the token of a receipt, not the report.
        if isinstance(written, str):
            report = read_receipt(self.pipeline.table_ref(self.step), written)
        else:
            report = RunReport.model_validate(written) if written else None
        result = audit_run(self.pipeline, self.step, report, previous_file_count)
        if result.run and result.run.outcome == "skipped":
            raise AirflowSkipException(result.run.message)
        return result
