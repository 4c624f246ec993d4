"""Finds the format of a table, and opens it."""

from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.formats.parquet.snapshot import PARQUET
from layoutflow.formats.snapshot import Snapshot, TableFormat
from layoutflow.model.format_features import PLAIN_FORMAT
from layoutflow.model.locations import private_folder
from layoutflow.stores.registry import storage_for

# Plain Parquet is last, since any folder passes for it.
FORMATS = {table_format.name: table_format for table_format in (DELTA, PARQUET)}


def format_at(path: str) -> TableFormat:
    return next(table_format for table_format in FORMATS.values() if table_format.is_at(path))


def table_behind(path: str) -> str:
    """Follows a link to a table's folder, since the table's records lie beside the name that it was written under."""
    storage = storage_for(path)
    target = storage.link_target(path)
    return target if target and set(storage.children(private_folder(path))) <= {"receipts"} else path


def open_table(path: str, declared: str | None = None, *, read_only: bool = False) -> Snapshot:
    """The table's latest snapshot, in the format that it is stored in; in the `declared` one if there is no table.

    Unless `read_only`, this first finishes a pending commit.
    """
    # A step writes its table under the name that the pipeline gives it.
    path = path if declared else table_behind(path)
    found = format_at(path).open(path, not read_only)
    stored = found.state.description
    name = stored.format if stored else found.format_name if found.exists else declared or PLAIN_FORMAT
    return found if name == found.format_name else FORMATS[name].open(path, not read_only)
