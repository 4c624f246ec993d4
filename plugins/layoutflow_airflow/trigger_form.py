"""What someone who triggers a pipeline can ask for."""

from datetime import date
from typing import NamedTuple

from airflow.sdk import Context, Param

from layoutflow.errors import PipelineError, nearest
from layoutflow.model.pipeline import Pipeline
from layoutflow_airflow.run_periods import run_periods


class RunRequest(NamedTuple):
    periods: tuple[date, ...]
    rebuild: bool


def form_params(pipeline: Pipeline) -> dict[str, Param]:
    period = pipeline.batch_period
    return {
        # Text, because a browser's date field hands on a date that does not exist as an empty one.
        "date": Param(
            None,
            type=["null", "string"],
            title=period.name.title(),
            description=f"The {period.name} to process, like {period.example}, in {pipeline.timezone}. Empty: the data "
            f"interval if it is set, else the logical date's {period.name} if over, else the last finished one.",
        ),
        "rebuild": Param(
            False,
            type="boolean",
            title="Rebuild",
            description="Write the tables again from their inputs. Needed after changing a definition or layout.",
        ),
    }


def run_request(context: Context, pipeline: Pipeline) -> RunRequest:
    dag_run = context["dag_run"]
    given, known = dag_run.conf or {}, list(context["dag"].params)
    # Airflow takes any key, so a misspelled `date` would quietly process another day.
    if unknown := [key for key in given if key not in known]:
        raise PipelineError(
            f"{unknown[0]!r} is not a parameter of this DAG. {nearest(unknown[0], known)}", code="bad_argument"
        )
    return RunRequest(run_periods(dag_run, pipeline.batch_period), given.get("rebuild") is True)
