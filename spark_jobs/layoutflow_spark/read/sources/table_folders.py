"""Notices that Parquet files belong to a table whose log says which of them count."""

import re
from collections.abc import Iterable
from contextlib import suppress

from layoutflow.errors import DataError, SetupError
from layoutflow.model.locations import parent
from layoutflow.stores.registry import storage_for

_ICEBERG_DATA = re.compile(r"(.*[^/:])/data(/|$)")
_PARTITION_FOLDERS = re.compile(r"(/[^/]*=[^/]*)+$")


def require_plain_folder(root: str, paths: Iterable[str]) -> None:
    """Raises if the files below `root` are those of a Delta, Iceberg or Hudi table."""
    folders = {_PARTITION_FOLDERS.sub("", folder) for folder in {root, *map(parent, paths)}}
    folders |= {table[1] for folder in folders if (table := _ICEBERG_DATA.match(folder))}
    list(storage_for(root).each(_require_no_table, sorted(filter(None, folders))))


def _require_no_table(folder: str) -> None:
    # The right to read a delivery need not reach the folders around it.
    with suppress(PermissionError, SetupError):
        if found := _table_in(folder):
            raise DataError(
                f"{folder} is {found[0]} table, whose files also hold deleted and replaced rows. {found[1]}.",
                code="wrong_format",
            )


def _table_in(folder: str) -> tuple[str, str] | None:
    storage, export = storage_for(folder), "Export its rows with an engine that reads its log"
    if storage.is_folder(f"{folder}/_delta_log"):
        return "a Delta", "Set format: delta, with that folder as the path"
    if storage.is_folder(f"{folder}/.hoodie"):
        return "a Hudi", export
    metadata = f"{folder}/metadata"
    if storage.is_folder(metadata) and any(name.endswith(".metadata.json") for name in storage.children(metadata)):
        return "an Iceberg", export
    return None
