"""A merge's delete markers: the keys that are gone, and as of which change, so that no older one brings them back."""

import uuid
from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.formats.staging import Staging
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.plan.change import Change
from layoutflow.stores.registry import for_spark
from layoutflow_spark.formats.interface import OUTDATED
from layoutflow_spark.read.parquet_frame import parquet_frame
from layoutflow_spark.sql_text import column, resolve_columns

_KEY = "_layoutflow_key"
_MARKERS = "delete-markers"


def stage_markers(change: Change, staging: Staging, deleted: DataFrame) -> str:
    """Returns the path that the file is to have, relative to the warehouse."""
    settings, table = change.table.merge, change.target.ref
    assert settings
    names = resolve_columns(deleted, [*settings.keys, *settings.latest_by, BATCH_COLUMN], "merge")
    name = stage_frame(deleted.select(*map(column, dict.fromkeys(names))), staging)
    return table.in_warehouse(f"{table.private_folder}/{_MARKERS}/{name}")


def stage_frame(frame: DataFrame, staging: Staging) -> str:
    name, storage = f"{uuid.uuid4().hex}.parquet", staging.storage
    folder = f"{staging.path}/{name}.parts"
    frame.coalesce(1).write.parquet(for_spark(folder))
    (part,) = (file.path for file in storage.walk(folder) if file.path.endswith(".parquet"))
    storage.move(part, f"{staging.path}/{name}")
    return name


def stored_markers(change: Change) -> list[tuple[str, str]]:
    """Each file of deleted keys, with its batch. It stays until a rebuild, or until someone undoes its deletes."""
    batches = {} if change.replaces_all else change.previous.batches
    return [
        (key, path)
        for key, batch in batches.items()
        for path in batch.side_files
        if f"/{_MARKERS}/" in path and not batch.is_lost
    ]


def with_outdated(
    latest: DataFrame, paths: list[str], change: Change, columns: Mapping[str, str], keys: list[str], order: list[str]
) -> DataFrame:
    """Marks the changes that are older than their key's delete marker, and so must not bring the key back."""
    if not paths:
        return latest.withColumn(OUTDATED, F.lit(False))
    # A relayout leaves the markers as they are, so the older ones may have a column's former name.
    former = change.target.state.description.former_names if change.target.state.description else {}
    spellings = {
        name: [name, *(old for old, new in former.items() if new == name and old not in columns)]
        for name in [*keys, *order]
    }
    markers = parquet_frame(
        latest.sparkSession,
        [f"{change.target.ref.warehouse}/{path}" for path in paths],
        {spelled: columns[name] for name, names in spellings.items() for spelled in names},
    ).withColumns({name: F.coalesce(*map(column, names)) for name, names in spellings.items()})
    key, place = (F.struct(*map(column, names)) for names in (keys, order))
    deletions = markers.groupBy(key.alias(_KEY)).agg(F.max(place).alias(OUTDATED))
    marked = latest.join(deletions, key == F.col(_KEY), "left").drop(_KEY)
    return marked.withColumn(OUTDATED, F.coalesce(F.col(OUTDATED) > place, F.lit(False)))
