"""Finds the format of a table, and opens it."""

from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.formats.parquet.snapshot import PARQUET
from layoutflow.formats.snapshot import Snapshot, TableFormat
from layoutflow.model.format_features import PLAIN_FORMAT
from layoutflow.model.table_ref import PathRef, TableRef
from layoutflow.stores.registry import storage_for

# Plain Parquet is last, since any folder passes for it.
FORMATS = {table_format.name: table_format for table_format in (DELTA, PARQUET)}


def format_of(table: TableRef) -> TableFormat:
    return next(table_format for table_format in FORMATS.values() if table_format.holds(table))


def table_behind(table: TableRef) -> TableRef:
    """Follows a link to a table's folder, since the table's records lie beside the name that it was written under."""
    storage = storage_for(table.location)
    target = storage.link_target(table.location)
    return PathRef(target) if target and set(storage.children(table.private_folder)) <= {"receipts"} else table


def open_table(table: TableRef, declared: str | None = None, *, read_only: bool = False) -> Snapshot:
    """The table's latest snapshot, in the format that it is stored in; in the `declared` one if there is no table.

    Unless `read_only`, this first finishes a pending commit.
    """
    # A step writes its table under the name that the pipeline gives it.
    table = table if declared else table_behind(table)
    found = format_of(table).open(table, not read_only)
    stored = found.state.description
    name = stored.format if stored else found.format_name if found.exists else declared or PLAIN_FORMAT
    return found if name == found.format_name else FORMATS[name].open(table, not read_only)
