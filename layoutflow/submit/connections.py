"""Finds the Airflow connections that a pipeline names, for commands that run outside Airflow."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from layoutflow.errors import SetupError
from layoutflow.model.table import SparkSettings
from layoutflow.model.variables import expand_setting
from layoutflow.submit.environment import temporary_environment

ANSWER_PREFIX = "@connections "


@contextmanager
def connected(settings: SparkSettings) -> Iterator[SparkSettings]:
    """Within it, S3 is the storage connection's. Yields the settings with the Spark connection's master and queue."""
    names = [expand_setting(settings.connection), expand_setting(settings.storage_connection)]
    if not any(names):
        yield settings
        return
    # In a process of its own, because importing Airflow takes over logging. The answer comes through a pipe.
    done = subprocess.run(
        [sys.executable, "-m", "layoutflow_airflow.connection_lookup", *names],
        env=os.environ | {"_AIRFLOW_PROCESS_CONTEXT": "server"},  # Only a server may ask Airflow's database.
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise SetupError(
            f"spark: {cause} This command looks in AIRFLOW_CONN_<NAME> and in the Airflow that AIRFLOW_HOME points at."
        )
    answer = json.loads(done.stdout.rpartition(ANSWER_PREFIX)[2].partition("\n")[0])
    with temporary_environment(answer["environment"]):
        yield settings.overridden_by(SparkSettings(master=answer["master"], conf=answer["conf"]))
