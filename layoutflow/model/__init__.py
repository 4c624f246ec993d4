"""The typed description of a pipeline. Its classes load on first use, because executors have no pydantic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layoutflow.model.layout import Layout
    from layoutflow.model.pipeline import Compaction, Pipeline
    from layoutflow.model.source import Source
    from layoutflow.model.table import SparkSettings, Table

__all__ = ["Compaction", "Layout", "Pipeline", "Source", "SparkSettings", "Table"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    home = {"Compaction": "pipeline", "SparkSettings": "table"}.get(name, name.lower())
    return getattr(import_module(f"{__name__}.{home}"), name)
