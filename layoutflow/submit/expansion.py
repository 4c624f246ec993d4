"""Replaces ${VARIABLES} before a job leaves, since a driver elsewhere has other ones."""

from layoutflow.model.table import Metastore, SparkSettings
from layoutflow.model.variables import expand_setting
from layoutflow.submit.job import Job, is_sql_setting


def with_variables_expanded(job: Job) -> Job:
    pipeline = job.pipeline
    update: dict[str, object] = {"warehouse": pipeline.resolve(pipeline.warehouse), "spark": _expanded(pipeline.spark)}
    # The driver expands them once more, which must leave them as they are.
    update["params"] = {name: value.replace("${", "$${") for name, value in pipeline.param_values.items()}
    for section in ("sources", "tables", "compact"):
        update[section] = {
            name: part.model_copy(
                update=({} if section == "tables" else {"path": pipeline.path_of(name)})
                | ({"spark": _expanded(part.spark)} if section != "sources" and name in job.steps else {})
            )
            for name, part in getattr(pipeline, section).items()
        }
    return job.model_copy(update={"pipeline": pipeline.model_copy(update=update)})


def _expanded(settings: SparkSettings) -> SparkSettings:
    """Expands only what the driver reads itself. The rest may hold secrets, and goes in the properties file."""
    conf = {key: expand_setting(value) for key, value in settings.conf.items() if is_sql_setting(key)}
    metastore = settings.metastore and Metastore(**{key: expand_setting(value) for key, value in settings.metastore})
    return settings.model_copy(update={"conf": conf, "metastore": metastore})
