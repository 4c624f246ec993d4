"""Declare tables and their layouts; layoutflow writes and audits them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layoutflow.audit.inspection import audit_table
    from layoutflow.errors import LayoutflowError
    from layoutflow.model import Layout, Pipeline, Source, Table
    from layoutflow.model.pipeline_file import load_pipeline
    from layoutflow.submit.launch import run_pipeline

__all__ = ["Layout", "LayoutflowError", "Pipeline", "Source", "Table", "audit_table", "load_pipeline", "run_pipeline"]

_MODULES = {
    "LayoutflowError": "errors",
    "audit_table": "audit.inspection",
    **dict.fromkeys(("Layout", "Pipeline", "Source", "Table"), "model"),
    "load_pipeline": "model.pipeline_file",
    "run_pipeline": "submit.launch",
}


def __getattr__(name: str) -> Any:
    # Lazy, because executors import this package and have only pyarrow and numpy.
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"layoutflow.{_MODULES[name]}"), name)
