"""What someone who triggers a pipeline can ask for."""

from datetime import date
from typing import NamedTuple

from airflow.sdk import Context, Param

from layoutflow.errors import PipelineError, nearest
from layoutflow.model.pipeline import Pipeline
from layoutflow_airflow.run_day import run_day


class RunRequest(NamedTuple):
    day: date
    rebuild: bool


def form_params(pipeline: Pipeline) -> dict[str, Param]:
    return {
        "date": Param(
            None,
            type=["null", "string"],
            format="date",
            title="Day",
            description=f"The day to process, in {pipeline.timezone}. "
            "Empty: the logical date's day if that is over, otherwise the last finished day.",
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
    return RunRequest(run_day(dag_run, pipeline.timezone, pipeline.batch_period), given.get("rebuild") is True)
