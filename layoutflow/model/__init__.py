"""The frozen, typed description of a pipeline."""

from layoutflow.model.layout import AuditLimits, Distribute, Layout
from layoutflow.model.pipeline import AirflowSettings, Compaction, Pipeline
from layoutflow.model.source import Source
from layoutflow.model.table import Merge, Metastore, SparkSettings, Table
from layoutflow.model.transforms import Aggregate, Clean, Dedupe, Join

__all__ = [
    "Aggregate",
    "AirflowSettings",
    "AuditLimits",
    "Clean",
    "Compaction",
    "Dedupe",
    "Distribute",
    "Join",
    "Layout",
    "Merge",
    "Metastore",
    "Pipeline",
    "Source",
    "SparkSettings",
    "Table",
]
