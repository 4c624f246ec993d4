"""Describes a Delta table as plain files in Hive folders, or says what that would lose."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from layoutflow.errors import TableError
from layoutflow.formats.delta.fields import has_comment
from layoutflow.formats.delta.leftovers import delta_files
from layoutflow.formats.delta.log import DeltaFile, DeltaLog
from layoutflow.formats.records import Description
from layoutflow.formats.table_state import TableState
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.layout.parquet.row_groups import open_in_microseconds
from layoutflow.layout.parquet.survey import FileKind, read_kinds
from layoutflow.layout.parquet.table_schema import shared_schema
from layoutflow.model import locations
from layoutflow.model.column_types import type_name
from layoutflow.model.table_ref import PathRef
from layoutflow.stores.registry import storage_for

_CLUSTERING = {"clustering", "domainMetadata"}
"""These only say how the rows are spread over files, and Delta cannot drop the second."""


def plain_state(log: DeltaLog, state: TableState) -> TableState:
    description, storage = state.description, storage_for(log.path)
    assert description
    if found := next(_additions(log, description), None):
        raise TableError(f"{log.path} cannot leave Delta: {found}, or keep format: delta.", code="cannot_convert")
    for file in log.files:
        is_in_place = locations.parent(file.path) == file.folder and not locations.is_hidden(file.path)
        if not is_in_place or "" in partition_values(file.folder).values():
            raise _needs_rewrite(log, file.path, "is not in a Hive folder that names its partition as layoutflow would")
    _require_no_strays(log)
    counted = read_kinds(log.path, log.files)
    examples = {kind: file.path for file, kind in counted}
    late = {name for kind, example in examples.items() for name in _missing_columns(log, kind, example)}
    batches = storage.each(lambda file: _batches(log, file) if description.keeps_batches else (), log.files)
    files = (DataFile(file.path, file.bytes, file.rows, keys) for (file, _), keys in zip(counted, batches, strict=True))
    late_columns = tuple(name for name in description.columns if name in late)
    return state.model_copy(
        update={
            "files": tuple(files),
            "description": description.model_copy(update={"late_columns": late_columns}),
            # A later log counts its transactions anew.
            "writers": {
                name: writer.model_copy(update={"delta_transaction": None}) for name, writer in state.writers.items()
            },
        }
    )


def _additions(log: DeltaLog, description: Description) -> Iterator[str]:
    """What only the log holds, each with the way to give it up."""
    ours, metadata = description.columns, log.table.metadata()
    for name in log.columns:
        if name not in ours:
            yield f"someone has added the column {name!r}. Have the pipeline write it, drop it"
    for name, kind in ours.items():
        if log.columns.get(name) != kind:
            yield f"someone has dropped, renamed or retyped the column {name!r}. Undo that"
    if log.partition_by != description.layout.partition_by:
        yield f"someone has partitioned it by {list(log.partition_by)}. Undo that"
    if log.has_rules:
        yield "it has a CHECK, NOT NULL, generated column, default or delta.appendOnly. Drop that"
    if metadata.description or any(map(has_comment, log.fields.values())):
        yield "it or one of its columns has a comment. Remove that"
    for key in log.properties:
        if not key.startswith(("delta.", "layoutflow.")):
            yield f"it has the property {key!r}. Remove that with ALTER TABLE ... UNSET TBLPROPERTIES"
    if (features := log.special_features - _CLUSTERING) or log.has_column_mapping:
        yield f"it uses {', '.join(sorted(features)) or 'columnMapping'}. Remove that with ALTER TABLE ... DROP FEATURE"
    if any(file.deleted_rows for file in log.files):
        yield "deletion vectors hide some of its rows. Run REORG TABLE ... APPLY (PURGE)"


def _require_no_strays(log: DeltaLog) -> None:
    names = {file.path[len(log.path) + 1 :] for file in storage_for(log.path).walk(log.path)}
    for name in sorted(names - {file.path for file in log.files} - delta_files(PathRef(log.path), names)):
        if name.endswith(".parquet") or not locations.is_hidden(name):
            raise TableError(
                f"{log.path} cannot leave Delta: {name} is no part of the table, and plain readers would take it "
                "for one. Move it out of the folder.",
                code="cannot_convert",
            )


def _missing_columns(log: DeltaLog, kind: FileKind, example: str) -> set[str]:
    """Raises unless the columns that such a file does have are the table's, type for type."""
    wanted = {name: column for name, column in log.columns.items() if name not in log.partition_by}
    with storage_for(log.path).open(f"{log.path}/{example}") as source:
        stored = open_in_microseconds(source).schema_arrow
    for field in stored:
        if field.name not in wanted:
            raise _needs_rewrite(log, example, f"holds {field.name!r}, which only Delta's readers leave out")
        if _type_name(field.type) != wanted[field.name]:
            raise _needs_rewrite(log, example, f"holds {field.name!r} as {field.type}, not {wanted[field.name]}")
    if shared_schema([kind], log.schema, log.partition_by) is None:
        raise _needs_rewrite(log, example, "has a calendar or a type that readers take differently")
    return wanted.keys() - set(stored.names)


def _type_name(kind: pa.DataType) -> str | None:
    with suppress(ValueError):
        return type_name(kind)
    return None


def _batches(log: DeltaLog, file: DeltaFile) -> tuple[str, ...]:
    if file.batch_range and file.batch_range[0] == file.batch_range[1]:
        return file.batch_range[:1]
    if None in (counts := log.rows_by_batch(file.path)):
        raise TableError(
            f"{log.path} cannot leave Delta: it has rows whose {BATCH_COLUMN} is null, in {file.path}. "
            f"Set their {BATCH_COLUMN} to a period's start, or delete them.",
            code="rows_without_batch",
        )
    return tuple(sorted(key for key in counts if key))


def _needs_rewrite(log: DeltaLog, path: str, reason: str) -> TableError:
    return TableError(
        f"{log.path} cannot leave Delta: {path} {reason}. Keep format: delta.",
        code="files_need_rewrite",
    )
