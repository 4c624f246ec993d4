"""Answers layoutflow.submit.connections, which starts this module with a Spark and a storage connection's name."""

import json
import sys

from layoutflow.errors import LayoutflowError
from layoutflow.submit.connections import ANSWER_PREFIX
from layoutflow_airflow.submission_hook import cluster_of
from layoutflow_airflow.task_scope import aws_variables, find_connection

_SETTING_OF_EXTRA = {"queue": "spark.yarn.queue", "namespace": "spark.kubernetes.namespace"}


def look_up(spark_name: str, storage_name: str) -> dict[str, object]:
    spark, storage = find_connection(spark_name), find_connection(storage_name)
    extra = spark.extra_dejson if spark else {}
    return {
        "master": cluster_of(spark)[0],
        "conf": {setting: extra[key] for key, setting in _SETTING_OF_EXTRA.items() if extra.get(key)},
        "environment": aws_variables(storage) if storage else {},
    }


if __name__ == "__main__":
    try:
        # Not through sys.stdout, where Airflow would mask the keys.
        print(ANSWER_PREFIX + json.dumps(look_up(*sys.argv[1:])), file=sys.__stdout__)
    except LayoutflowError as error:
        sys.exit(str(error))
