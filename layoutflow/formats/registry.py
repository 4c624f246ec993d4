"""Finds the format of a table, and opens it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from layoutflow.formats import handover
from layoutflow.formats.conversion_records import Conversion, Conversions
from layoutflow.formats.converter import Converter
from layoutflow.formats.delta.converter import DeltaConverter
from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.formats.names import require_in_place, unless_moved
from layoutflow.formats.parquet.converter import ParquetConverter
from layoutflow.formats.parquet.snapshot import PARQUET, ParquetSnapshot
from layoutflow.formats.snapshot import Snapshot, TableFormat
from layoutflow.model.format_features import PLAIN_FORMAT
from layoutflow.model.table_ref import PathRef, TableRef
from layoutflow.stores.registry import storage_for

# Plain Parquet is last, since any folder passes for it.
FORMATS = {table_format.name: table_format for table_format in (DELTA, PARQUET)}
CONVERTERS: dict[str, Converter] = {DELTA.name: DeltaConverter(), PARQUET.name: ParquetConverter()}
_only_reading = ContextVar("only_reading", default=False)


@contextmanager
def only_reading() -> Iterator[None]:
    """Within this, every table is opened read-only, also by code that would finish a pending commit."""
    token = _only_reading.set(True)
    try:
        yield
    finally:
        _only_reading.reset(token)


def format_of(table: TableRef) -> TableFormat:
    return _format_after(table, Conversions.of(table).last)


def _format_after(table: TableRef, conversion: Conversion | None) -> TableFormat:
    if conversion:
        return FORMATS[conversion.target]
    return next(table_format for table_format in FORMATS.values() if table_format.holds(table))


def table_behind(table: TableRef) -> TableRef:
    """Follows a link to a table's folder, since the table's records lie beside the name that it was written under."""
    storage = storage_for(table.location)
    target = storage.link_target(table.location)
    return PathRef(target) if target and set(storage.children(table.private_folder)) <= {"receipts"} else table


def open_table(table: TableRef, declared: str | None = None, *, read_only: bool = False) -> Snapshot:
    """The table's latest snapshot, in the format that it is stored in; in the `declared` one if there is no table.

    Unless `read_only`, this first finishes a pending commit or conversion.
    """
    # A step writes its table under the name that the pipeline gives it.
    table = table if declared else table_behind(table)
    require_in_place(table)
    with unless_moved(table):
        snapshot = open_in_folder(table, declared, read_only=read_only)
    if snapshot.state.description is None:
        require_in_place(table)  # A table that has just left must not pass for a new one.
    return snapshot


def open_in_folder(table: TableRef, declared: str | None = None, *, read_only: bool = False) -> Snapshot:
    """Like `open_table`, but also where the name is closed for a move."""
    found, read_only = Conversions.of(table), read_only or _only_reading.get()
    while True:
        if pending := handover.pending_conversion(found, CONVERTERS, not read_only):
            conversion, record = pending
            if read_only:
                # Neither format is whole, but the files are there.
                return ParquetSnapshot(table, record.state, is_pending=True)
            handover.finish(conversion, record, CONVERTERS[conversion.source])
            found = Conversions.of(table)
            continue
        # What was read counts only if no conversion began or went on meanwhile.
        try:
            snapshot = _open(table, found.last, declared, not read_only)
        except Exception:
            if found == (found := Conversions.of(table)):
                raise
            continue
        before, found = found, Conversions.of(table)
        if before == found and not handover.pending_conversion(found, CONVERTERS, may_write=False):
            return snapshot


def _open(table: TableRef, conversion: Conversion | None, declared: str | None, may_write: bool) -> Snapshot:
    if conversion and may_write:
        CONVERTERS[conversion.source].clear_late_commits(conversion)
    found = _format_after(table, conversion).open(table, may_write)
    stored = found.state.description
    name = stored.format if stored else found.format_name if found.exists else declared or PLAIN_FORMAT
    return found if name == found.format_name else FORMATS[name].open(table, may_write)
