"""Hands a pipeline's table from one format to another, in its folder and without rewriting a data file."""

from collections.abc import Iterator
from contextlib import contextmanager

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.conversion_records import Conversion, ConversionRecord, Conversions
from layoutflow.formats.names import require_in_place
from layoutflow.formats.records import Description
from layoutflow.formats.registry import CONVERTERS, open_in_folder
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.table_state import TableState
from layoutflow.model import locations
from layoutflow.model.format_features import FORMAT_FEATURES
from layoutflow.stores.registry import table_storage_for

_WITHOUT_FEATURE: dict[str, dict[str, object]] = {
    "buckets": {"bucket_by": (), "buckets": None},
    "cluster_by": {"cluster_by": ()},
    "zorder_by": {"zorder_by": ()},
}


def require_convertible(table: Snapshot, format_name: str) -> None:
    """Raises what `convert` would refuse the table for. It changes nothing."""
    if format_name != table.format_name:
        with _unless_overtaken(table):
            _converted_state(table, format_name)


def convert(table: Snapshot, format_name: str) -> None:
    """Counts as one commit, which changes no data. Raises ConflictError if another commit follows `table` first."""
    if format_name == table.format_name:
        return
    # Nothing is staged. But as a writer, this keeps the table from being renamed under it.
    with table.staging():
        with _unless_overtaken(table):
            conversion = _draft(table, format_name)
        require_in_place(table.ref)
        CONVERTERS[table.format_name].close(table, conversion.name)
        open_in_folder(table.ref)
        if conversion not in Conversions.of(table.ref).made:
            raise _overtaken(table)


def _draft(table: Snapshot, format_name: str) -> Conversion:
    """Stores all that anyone needs to finish the conversion. It counts for nothing until the old format is closed."""
    state, storage = _converted_state(table, format_name), table_storage_for(table.path)
    conversion = Conversion.new(table.ref, state.version, table.format_name, format_name)
    opening = CONVERTERS[format_name].opening(conversion, state)
    record = ConversionRecord(
        state=state,
        closing_commit=CONVERTERS[table.format_name].next_commit(table),
        first_commit=opening.first_commit,
        publishes=tuple(opening.files),
    )
    storage.write(conversion.draft_path, record.model_dump_json().encode())
    for path, content in opening.files.items():
        storage.write(f"{conversion.folder}/{locations.name(path)}", content)
    storage.sync([conversion.folder, locations.parent(conversion.folder)])
    return conversion


def _converted_state(table: Snapshot, format_name: str) -> TableState:
    if table.is_pending:
        raise ConflictError(f"{table.path} has a pending commit.", code="conflict")
    if not (table.exists and table.state.description):
        raise TableError(
            f"{table.path} cannot become {format_name}: it holds no commit of a pipeline. Run its periods first.",
            code="cannot_convert",
        )
    if table.state.description.mode == "merge" and "merge" not in FORMAT_FEATURES[format_name]:
        raise TableError(
            f"{table.path} cannot become {format_name}, which has no mode: merge. Keep format: {table.format_name}, "
            f"and have a new {format_name} table read this one.",
            code="cannot_convert",
        )
    state = CONVERTERS[table.format_name].hand_over(table)
    assert state.description
    version, description = state.version + 1, _described_as(state.description, format_name)
    state = state.model_copy(update={"version": version, "arranged_in": version, "description": description})
    CONVERTERS[format_name].require_fit(table.ref, state)
    return state


def _described_as(description: Description, format_name: str) -> Description:
    """The files stay as they are, but no reader may count on an arrangement that the new format does not keep up."""
    layout = description.stored_layout
    for feature in _WITHOUT_FEATURE.keys() - FORMAT_FEATURES[format_name]:
        layout = layout.model_copy(update=_WITHOUT_FEATURE[feature])
    return description.model_copy(update={"format": format_name, "stored_layout": layout})


@contextmanager
def _unless_overtaken(table: Snapshot) -> Iterator[None]:
    """After a later commit, files that seem stray or missing may just be that commit's doing."""
    try:
        yield
    except Exception as error:
        if table.has_later_commit():
            raise _overtaken(table) from error
        raise


def _overtaken(table: Snapshot) -> ConflictError:
    return ConflictError(f"{table.path}: another writer committed before its conversion.", code="conflict")
