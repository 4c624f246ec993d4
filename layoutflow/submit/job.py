"""What a Spark job is asked to do."""

import uuid

from pydantic import Field

from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import SparkSettings
from layoutflow.plan.request import Action
from layoutflow.results import PeriodStart, Stored

# These lie beside the job's file, if the driver runs beside the submitter.
EVENTS_FILE = "events.jsonl"
PLANS_FILE = "plans.pickle"


def is_sql_setting(key: str) -> bool:
    return key.startswith(("spark.sql.", "spark.databricks."))


class Job(Stored):
    """Some steps of a pipeline, for some periods."""

    pipeline: Pipeline
    steps: tuple[str, ...]
    periods: tuple[PeriodStart, ...]
    """Their starts, oldest first."""
    rebuild: bool = False
    relayout: bool = False
    """Bring the stored rows into the declared layout, format and columns first."""
    forward: bool = False
    """Let a changed definition hold from the first period on."""
    force: bool = False
    """Take the periods' deliveries as they stand, also where that loses rows."""
    action: Action | None = None
    dry_run: bool = False
    keep_going: bool = False
    """Leave out a period that fails, and fail at the end."""
    audit: bool = False
    """Audit each step in the job itself, where no Airflow task does."""
    token: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Names the receipt that this job leaves for its write task."""

    @property
    def spark(self) -> SparkSettings:
        """The settings of the session. A step's SQL settings are left out: they hold only while it runs."""
        if len(self.steps) == 1:
            return self.pipeline.spark_of(self.steps[0])
        settings = self.pipeline.spark
        for step in self.steps:
            own = self.pipeline.step(step).spark
            static = {key: value for key, value in own.conf.items() if not is_sql_setting(key)}
            settings = settings.overridden_by(own.model_copy(update={"conf": static}))
        return settings
