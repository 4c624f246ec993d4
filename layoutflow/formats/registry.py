"""Finds the format of a table, and opens it."""

from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.formats.parquet.snapshot import PARQUET
from layoutflow.formats.snapshot import Snapshot, TableFormat
from layoutflow.model.format_features import PLAIN_FORMAT

# Plain Parquet is last, since any folder passes for it.
FORMATS = {table_format.name: table_format for table_format in (DELTA, PARQUET)}


def format_at(path: str) -> TableFormat:
    return next(table_format for table_format in FORMATS.values() if table_format.is_at(path))


def open_table(path: str, declared: str = PLAIN_FORMAT, *, read_only: bool = False) -> Snapshot:
    """The table's latest snapshot, in the format that it is stored in; in the `declared` one if there is no table.

    Unless `read_only`, this first finishes a pending commit.
    """
    found = format_at(path).open(path, not read_only)
    stored = found.state.description
    name = stored.format if stored else found.format_name if found.exists else declared
    return found if name == found.format_name else FORMATS[name].open(path, not read_only)
