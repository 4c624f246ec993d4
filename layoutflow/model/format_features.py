"""What a pipeline file may ask of each table format."""

from collections.abc import Mapping

PLAIN_FORMAT = "parquet"
"""The format of a table that names none, and of any folder that has no other format's log."""

FORMAT_FEATURES: Mapping[str, frozenset[str]] = {
    "parquet": frozenset({"buckets"}),
    "delta": frozenset({"merge", "vacuum", "cluster_by", "zorder_by", "snapshots"}),
}


def formats_with(feature: str) -> list[str]:
    return [name for name, features in FORMAT_FEATURES.items() if feature in features]
