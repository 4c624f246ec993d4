import atexit
import os
import shutil
import tempfile
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from layoutflow.model.pipeline import Pipeline

# Before Airflow is imported, so that it neither reads nor writes the developer's own home.
os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="airflow-home-")
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "false"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)


@pytest.fixture
def make_pipeline(tmp_path):
    def make(**settings):
        defaults = {
            "name": "example",
            "folder": tmp_path,
            "warehouse": "warehouse",
            "sources": {"raw": {"path": "raw.csv", "format": "csv", "columns": {"id": "int"}}},
            "tables": {"copy": {"input": "raw"}},
        }
        return Pipeline.model_validate(defaults | settings)

    return make


@pytest.fixture
def make_run():
    """A DAG run as a task sees it. By default: triggered from the CLI on 20 December at noon."""

    def make(**fields):
        defaults = {
            "run_type": "manual",
            "conf": {},
            "logical_date": None,
            "data_interval_start": None,
            "data_interval_end": None,
            "start_date": None,
            "run_after": datetime(2026, 12, 20, 12, tzinfo=UTC),
            "consumed_asset_events": [],
        }
        return SimpleNamespace(**(defaults | fields))

    return make
