"""Airflow makes a DAG of each pipeline file in this folder."""

from pathlib import Path

from layoutflow_airflow import load_dags

load_dags(Path(__file__).parent)
