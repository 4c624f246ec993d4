"""Hands a pipeline's table from one format to another, in its folder and without rewriting a data file."""

from collections.abc import Iterator
from contextlib import contextmanager

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.conversion_records import Conversion, ConversionRecord, Conversions
from layoutflow.formats.names import require_in_place
from layoutflow.formats.records import TableState
from layoutflow.formats.registry import CONVERTERS, open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.model import locations
from layoutflow.stores.registry import table_storage_for


def require_convertible(table: Snapshot, format_name: str) -> None:
    """Raises what `convert` would refuse the table for. It changes nothing."""
    if format_name != table.format_name:
        with _unless_overtaken(table):
            _converted_state(table, format_name)


def convert(table: Snapshot, format_name: str) -> None:
    """Counts as one commit, which changes no data. Raises ConflictError if another commit follows `table` first."""
    if format_name == table.format_name:
        return
    source, storage = CONVERTERS[table.format_name], table_storage_for(table.path)
    with _unless_overtaken(table):
        state = _converted_state(table, format_name)
        conversion = Conversion.new(table.ref, state.version, table.format_name, format_name)
        opening = CONVERTERS[format_name].opening(conversion, state)
        record = ConversionRecord(
            state=state,
            closing_commit=source.next_commit(table),
            first_commit=opening.first_commit,
            publishes=tuple(opening.files),
        )
        storage.write(conversion.draft_path, record.model_dump_json().encode())
        for path, content in opening.files.items():
            storage.write(f"{conversion.folder}/{locations.name(path)}", content)
        storage.sync([conversion.folder, locations.parent(conversion.folder)])
        require_in_place(table.ref)
        source.close(table, conversion.name)
    open_table(table.ref, format_name)
    if conversion not in Conversions.of(table.ref).made:
        raise _overtaken(table)


def _converted_state(table: Snapshot, format_name: str) -> TableState:
    if table.is_pending:
        raise ConflictError(f"{table.path} has a pending commit.", code="conflict")
    if not (table.exists and table.state.description):
        raise TableError(
            f"{table.path} cannot become {format_name}: it holds no commit of a pipeline. Run its periods first.",
            code="cannot_convert",
        )
    state = CONVERTERS[table.format_name].hand_over(table)
    assert state.description
    version, description = state.version + 1, state.description.model_copy(update={"format": format_name})
    state = state.model_copy(update={"version": version, "arranged_in": version, "description": description})
    CONVERTERS[format_name].require_fit(state)
    return state


@contextmanager
def _unless_overtaken(table: Snapshot) -> Iterator[None]:
    """After a later commit, files that seem stray or missing may just be that commit's doing."""
    try:
        yield
    except (TableError, FileNotFoundError) as error:
        if table.has_later_commit():
            raise _overtaken(table) from error
        raise


def _overtaken(table: Snapshot) -> ConflictError:
    return ConflictError(f"{table.path}: another writer committed before its conversion.", code="conflict")
