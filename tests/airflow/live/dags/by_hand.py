"""The audit operator alone, in an Airflow DAG that is not a pipeline."""

import os

from airflow.sdk import DAG

from layoutflow_airflow import LayoutAuditOperator

TABLE = os.environ["LAYOUTFLOW_DATA"] + "/{{ params.table }}"

with DAG("by_hand", params={"table": ""}, default_args={"retries": 3}):
    LayoutAuditOperator(task_id="whole", path=TABLE, limits={"warn": "small_files"})

with DAG("watched", params={"table": ""}):
    LayoutAuditOperator(
        task_id="one_day",
        path=TABLE,
        partitions={"date": "{{ macros.layoutflow.run_day(dag_run) }}"},
        limits={"max_file_growth": 2, "warn": "small_files"},
    )

with DAG("mapped"):
    LayoutAuditOperator.partial(task_id="each", limits={"max_file_growth": 2}).expand(
        path=[f"{os.environ['LAYOUTFLOW_DATA']}/clicks/country={country}" for country in ("de", "jp")]
    )
