"""What someone who triggers a pipeline can ask for."""

from collections.abc import Collection
from datetime import date
from typing import NamedTuple

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowSkipException

from layoutflow.errors import PipelineError, nearest
from layoutflow.model.pipeline import Pipeline
from layoutflow_airflow.run_periods import run_periods

_SWITCHES = {
    "relayout": "Bring the stored rows into the declared layout, format and columns. It needs no landing files.",
    "forward": "Let a changed transform or source hold from this run's first period on. Earlier rows stay as they are.",
    "rebuild": "Write the tables again from their inputs, which must all still be there.",
    "force": "Take this run's deliveries as they stand, even where that loses rows.",
}


class RunRequest(NamedTuple):
    periods: tuple[date, ...]
    steps: tuple[str, ...]
    relayout: bool
    forward: bool
    rebuild: bool
    force: bool

    def skip_without(self, steps: Collection[str]) -> None:
        """Skips a task that serves only these steps, if the run leaves all of them out."""
        if steps and set(steps).isdisjoint(self.steps):
            raise AirflowSkipException(f"This run is only for {', '.join(self.steps)}.")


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
        # Text too, so that --conf takes one name as the CLI does.
        "table": Param(
            None,
            type=["null", "array", "string"],
            examples=pipeline.steps,
            title="Tables",
            description="Run only these, and skip the others. Empty: all.",
        ),
        **{
            name: Param(False, type="boolean", title=name.title(), description=description)
            for name, description in _SWITCHES.items()
        },
    }


def run_request(context: Context, pipeline: Pipeline) -> RunRequest:
    dag_run = context["dag_run"]
    given, known = dag_run.conf or {}, list(context["dag"].params)
    # Airflow takes any key, so a misspelled `date` would quietly process another day.
    if unknown := [key for key in given if key not in known]:
        raise PipelineError(
            f"{unknown[0]!r} is not a parameter of this DAG. {nearest(unknown[0], known)}", code="bad_argument"
        )
    tables = given.get("table") or ()
    return RunRequest(
        run_periods(dag_run, pipeline.batch_period),
        pipeline.steps_named([tables] if isinstance(tables, str) else list(map(str, tables))),
        **{name: given.get(name) is True for name in _SWITCHES},
    )
