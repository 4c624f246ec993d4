"""The task that drops what is older than a table's `retain`."""

from airflow.sdk import Context

from layoutflow.plan.request import Action
from layoutflow.submit.job import Job
from layoutflow_airflow.trigger_form import RunRequest
from layoutflow_airflow.write_operator import StepOperator


class LayoutExpireOperator(StepOperator):
    """Runs after the audits of the table and of its readers, so that no row goes before they have taken it in."""

    ui_color = "#fef3c7"

    def job_for(self, request: RunRequest, context: Context) -> Job:
        return Job(
            pipeline=self.pipeline, steps=(self.step,), periods=request.periods[-1:], action=Action(kind="expire")
        )
