"""A private Airflow on this machine, for the demo, `make up`, tests and benchmarks."""

from layoutflow_airflow.local.client import AirflowClient, wait_for
from layoutflow_airflow.local.servers import LocalAirflow

__all__ = ["AirflowClient", "LocalAirflow", "wait_for"]
