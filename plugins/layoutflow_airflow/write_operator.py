"""The tasks that submit a job for one step of a pipeline."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow.sdk import Connection, Context
from airflow.sdk.exceptions import AirflowSkipException

from layoutflow.errors import LayoutflowError, with_code
from layoutflow.model.pipeline import Pipeline
from layoutflow.results import RunReport
from layoutflow.submit.job import Job
from layoutflow_airflow.connections import connection_master
from layoutflow_airflow.private_spark_provider import SubmissionOperator
from layoutflow_airflow.run_periods import periods_text
from layoutflow_airflow.task_scope import find_connection, task_scope
from layoutflow_airflow.trigger_form import RunRequest, run_request
from layoutflow_airflow.ui import RESULT_KEY

if TYPE_CHECKING:
    from layoutflow.submit.events import Event
    from layoutflow.submit.planning import Plans


class StepOperator(SubmissionOperator):
    """Submits a job for one step, unless it has nothing to do. Its XCom is the job's report."""

    # Nothing is rendered: {{ in a user's SQL or path is text.
    template_fields: Sequence[str] = ()

    def __init__(self, *, pipeline: Pipeline, step: str, **kwargs: Any) -> None:
        # A retry plans again from the table's records; there is no job to reconnect to.
        super().__init__(durable=False, **kwargs)
        self.pipeline = pipeline
        self.step = step

    def job_for(self, request: RunRequest, context: Context) -> Job:
        raise NotImplementedError

    def execute(self, context: Context) -> dict[str, Any] | None:  # type: ignore[override]
        # Storage libraries are imported here, not when the DAG is parsed.
        from layoutflow.audit.text import report_line
        from layoutflow.submit.planning import plan_ahead, report_without_spark

        settings = self.pipeline.spark_of(self.step)
        with task_scope(settings.storage_connection):
            request = run_request(context, self.pipeline)
            request.skip_without([self.step])
            job = self.job_for(request, context)
            self.log.info(
                "Processing %s for %s (%s).", self.step, periods_text(request.periods), self.pipeline.timezone
            )
            connection = find_connection(settings.connection)
            plans = plan_ahead(job)
            if report := report_without_spark(job, plans) or self._submit(job, plans, connection, context):
                self.log.info("%s", report_line(report))
        return report.model_dump(mode="json") if report else None

    def _submit(self, job: Job, plans: Plans, connection: Connection | None, context: Context) -> RunReport | None:
        from layoutflow.audit.receipts import Receipt, take_receipt
        from layoutflow.audit.refusal import audit_refusal
        from layoutflow.submit.events import JobMonitor
        from layoutflow.submit.submission import prepare_submission

        master = connection_master(connection) if connection else None
        deploy_mode = connection.extra_dejson.get("deploy-mode") if connection else None
        with prepare_submission(job, plans, master=master, deploy_mode=deploy_mode) as submission:
            self.log.info("Submitting to %s.", submission.master)
            monitor = JobMonitor(submission.events_file, self._log_progress)
            exit_status = self.run_submission(submission, connection, monitor, context)
            monitor.read_events()
        if exit_status is None:
            return take_receipt(self.pipeline.table_ref(self.step), job.token).report
        receipt = Receipt()
        with suppress(LayoutflowError, OSError):  # The warehouse may be what failed the job.
            receipt = take_receipt(self.pipeline.table_ref(self.step), job.token)
        monitor.failure = monitor.failure or receipt.failure
        error = monitor.error(exit_status)
        self.log.error("%s", with_code(error))
        self.log.info("::group::Spark's last output")
        self.log.info("%s", "\n".join(monitor.output))
        self.log.info("::endgroup::")
        if monitor.failure and monitor.failure.checks:
            with suppress(LayoutflowError, OSError):  # The failed check is the error to report.
                result = audit_refusal(self.pipeline, self.step, job.token, job.periods, monitor.failure.checks)
                context["ti"].xcom_push(RESULT_KEY, result.model_dump(mode="json"))
        raise error

    def _log_progress(self, event: Event) -> None:
        if event.progress:
            self.log.info("%s", event.progress)


class LayoutWriteOperator(StepOperator):
    """Runs one step for the run's periods. The audit task checks its report against the table."""

    ui_color = "#dbeafe"

    def __init__(self, *, pipeline: Pipeline, step: str, **kwargs: Any) -> None:
        # A trigger rule cannot tell a step that `table` left out from one without a table, so the task does that.
        is_first = pipeline.may_be_skipped(step) and not pipeline.upstream_of(step)
        super().__init__(
            pipeline=pipeline, step=step, trigger_rule="all_success" if is_first else "none_failed", **kwargs
        )

    def job_for(self, request: RunRequest, context: Context) -> Job:
        self._follow_skipped_upstream(request, context)
        return Job(
            pipeline=self.pipeline,
            steps=(self.step,),
            periods=request.periods,
            rebuild=request.rebuild,
            relayout=request.relayout,
            forward=request.forward,
            force=request.force,
        )

    def _follow_skipped_upstream(self, request: RunRequest, context: Context) -> None:
        upstream = self.pipeline.upstream_of(self.step)
        left_out = {f"{step}.audit" for step in upstream if step not in request.steps}
        if upstream and self.pipeline.may_be_skipped(self.step) and (others := self.upstream_task_ids - left_out):
            run_id = context["dag_run"].run_id
            states = context["ti"].get_task_states(self.dag_id, task_ids=sorted(others), run_ids=[run_id])
            if skipped := [task_id for task_id, state in states.get(run_id, {}).items() if state == "skipped"]:
                raise AirflowSkipException(f"{min(skipped)} was skipped.")
