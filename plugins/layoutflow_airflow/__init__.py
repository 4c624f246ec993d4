"""layoutflow in Airflow: DAGs from pipelines, the audit operator and the Layout tab."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layoutflow_airflow import testing
    from layoutflow_airflow.audit_operator import LayoutAuditOperator
    from layoutflow_airflow.dag_builder import build_dag
    from layoutflow_airflow.loader import load_dags

__all__ = ["LayoutAuditOperator", "build_dag", "load_dags", "testing"]

_MODULES = {"LayoutAuditOperator": "audit_operator", "build_dag": "dag_builder", "load_dags": "loader"}


def __getattr__(name: str) -> Any:
    # Lazy, because every Airflow process imports this package for its plugin.
    if name == "testing":
        return import_module(f"{__name__}.testing")
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
