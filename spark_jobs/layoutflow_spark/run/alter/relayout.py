"""Rewrites a table from its own rows, a part at a time, and publishes all parts in one commit."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.conversion import convert, require_convertible
from layoutflow.formats.records import Description, Record, StoredLayout
from layoutflow.formats.registry import open_table
from layoutflow.formats.staging import Staging
from layoutflow.layout.data_file import DataFile
from layoutflow.model import locations
from layoutflow.model.table_ref import TableRef
from layoutflow.plan.change import Change
from layoutflow.plan.differences import Comparison, evolved_columns
from layoutflow.plan.relayout import ColumnMap, Relayout, in_parts
from layoutflow.plan.replacement import Replacement
from layoutflow.results import Outcome, RowCounts, WriteSummary
from layoutflow.sizes import format_size
from layoutflow.stores.registry import table_storage_for
from layoutflow_spark.engine import Engine
from layoutflow_spark.run.alter.produced_columns import produced_columns
from layoutflow_spark.run.alter.stored_rows import add_stored_rows
from layoutflow_spark.run.publish import altering_record, check_before_publishing, commit_files, staging_for
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import change_spec, require_fitting_layout
from layoutflow_spark.write.layout_write import LayoutWrite
from layoutflow_spark.write.parquet_files import StagedFile

_LIMITS = {"partition_limit", "file_limit"}
_PART = TypeAdapter(list[StagedFile])


def relayout(engine: Engine, plan: Relayout) -> tuple[str, Outcome] | None:
    """None if the table already is as it is declared."""
    produced, stored = produced_columns(engine, plan.change), plan.change.target.state.description
    change = replace(plan.change, inputs={}, replaces_all=False)
    assert stored
    if change.request.relayout:
        mapping = plan.column_map(produced)
        if _must_rewrite(change, stored, mapping):
            return _rewrite(engine, plan, replace(change, replaces_all=True), mapping)
    elif produced:
        evolved_columns(change.target.path, stored.columns, produced, "--forward")
    if not change.is_redefined:
        return None
    summary = "take the new definition" + _from_when(plan)
    if change.request.dry_run:
        return summary, Outcome()
    with staging_for(change) as staging:
        record = _record(plan, staging, stored)
        return summary, Outcome(version=commit_files(engine, change, staging, record, [], Replacement()).version)


def change_format(engine: Engine, change: Change) -> tuple[str, Outcome]:
    """Files that the new format's readers would misread, such as some of Delta's own, are written anew first."""
    target, name, stored = change.target, change.table.format, change.target.state.description
    assert stored
    summary, outcome = f"convert to {name}", Outcome()
    try:
        require_convertible(target, name)
    except TableError as error:
        if error.code != "files_need_rewrite":
            raise
        summary = f"rewrite, and {summary}"
        if not change.request.dry_run:
            table = change.table.model_copy(update={"layout": stored.layout, "format": stored.format})
            as_stored = replace(change, table=table, definition=change.previous.definition, replaces_all=True)
            plan = Relayout(as_stored, Comparison(as_stored.definition, as_stored.definition, {}))
            _, outcome = _rewrite(engine, plan, as_stored, ColumnMap(stored.columns, {}, {}))
            target = open_table(target.ref)
    if not change.request.dry_run:
        convert(target, name)
    return summary, outcome.model_copy(update={"version": open_table(target.ref).state.version})


def forget_parts(table: TableRef) -> None:
    table_storage_for(table.location).delete_folder(_parts_folder(table))


def _must_rewrite(change: Change, stored: Description, mapping: ColumnMap) -> bool:
    was, now = (
        each.model_dump(exclude=_LIMITS) for each in (stored.stored_layout, StoredLayout.of(change.table.layout))
    )
    return bool(was != now or stored.late_columns or mapping.renames or mapping.columns != stored.columns)


def _rewrite(engine: Engine, plan: Relayout, change: Change, mapping: ColumnMap) -> tuple[str, Outcome]:
    target, stored, columns = change.target, change.target.state.description, mapping.columns
    assert stored
    require_fitting_layout(change, columns, rebuild=True)
    changes = [
        *(f"rename {old} to {new}" for old, new in mapping.renames.items()),
        *(f"drop {name}" for name in mapping.dropped),
        *(f"compute {name}" for name in mapping.fills),
    ]
    summary = ", ".join(["relayout", *changes]) + _from_when(plan)
    if change.request.dry_run:
        count, size = len({file.folder for file in target.files}), sum(file.bytes for file in target.files)
        return f"{summary}: {format_size(size)} in {count:,} partition(s)", Outcome()
    *earlier, last = in_parts(target.files, change.table.layout.partition_by, mapping.renames) or [[]]
    parked = []
    for number, part in enumerate(earlier, 1):
        engine.progress(f"relayout: part {number:,} of {len(earlier) + 1:,}")
        parked += _parked(engine, change, part, mapping)
    with staging_for(change) as staging:
        staged = [*parked, *_write(engine, change, last, mapping, staging)]
        replacement = Replacement(dropped=list(target.files))
        check_before_publishing(change, columns, staged, replacement)
        _move(parked, _parts_folder(target.ref), staging.path)
        former = {old: mapping.renames.get(new, new) for old, new in stored.former_names.items()}
        update = {"stored_layout": StoredLayout.of(change.table.layout), "columns": columns, "late_columns": ()}
        description = stored.model_copy(update=update | {"former_names": {**former, **mapping.renames}})
        empty = columns.keys() - {*stored.columns, *mapping.renames.values(), *mapping.fills}
        details = {"renamed_columns": mapping.renames, "adds_empty_columns": bool(empty)}
        record = _record(plan, staging, description).model_copy(update=details)
        state = commit_files(engine, change, staging, record, staged, replacement)
    forget_parts(target.ref)
    count = sum(done.file.rows for done in staged)
    write = WriteSummary.between(target.files, [done.file for done in staged])
    return summary, Outcome(version=state.version, rows=RowCounts(read=count, kept=count, written=count), write=write)


def _from_when(plan: Relayout) -> str:
    return f", from {plan.change.label(plan.forwards[-1].start)} on" if plan.goes_forward else ""


def _record(plan: Relayout, staging: Staging, description: Description) -> Record:
    change = plan.change
    writer = {"definition": change.definition, "forwards": plan.forwards, "scope": change.table.scope}
    record = altering_record(change, staging)
    return record.model_copy(
        update={
            "description": description,
            "writer": record.writer.model_copy(update=writer),
            "keeps_batches": True,
            "keeps_definition": not plan.comparison.has_new_columns,
            "changes_rows": False,
        }
    )


def _write(
    engine: Engine, change: Change, files: Sequence[DataFile], mapping: ColumnMap, staging: Staging
) -> list[StagedFile]:
    exchange = exchange_for(engine, change_spec(change, mapping.columns, staging.path))
    if files:
        add_stored_rows(engine, change, files, mapping, exchange)
    staged = LayoutWrite(engine, exchange).write()
    before, after = (sum(file.rows for file in each) for each in (files, [done.file for done in staged]))
    if before != after and all(file.rows for file in files):
        raise TableError(
            f"{change.target.path}: {before:,} rows were to be rewritten, and {after:,} came out. Nothing was changed.",
            code="verification_failed",
        )
    return staged


def _parked(engine: Engine, change: Change, files: Sequence[DataFile], mapping: ColumnMap) -> list[StagedFile]:
    """The new files of one part. They wait outside any staging folder, so that they outlast a crash."""
    folder, storage = _parts_folder(change.target.ref), table_storage_for(change.target.path)
    described = ([file.path for file in files], change.table.layout, mapping, change.target.format_name)
    listing = f"{folder}/{hashlib.sha256(ascii(described).encode()).hexdigest()[:32]}.json"
    if content := storage.read(listing):
        staged = _PART.validate_json(content)
        if all(storage.each(storage.info, [f"{folder}/{locations.name(done.file.path)}" for done in staged])):
            return staged
    with staging_for(change) as staging:
        staged = _write(engine, change, files, mapping, staging)
        _move(staged, staging.path, folder)
    storage.write(listing, _PART.dump_json(staged))
    return staged


def _move(staged: Sequence[StagedFile], source: str, target: str) -> None:
    storage, names = table_storage_for(source), [locations.name(done.file.path) for done in staged]
    if not all(storage.each(lambda name: storage.move(f"{source}/{name}", f"{target}/{name}"), names)):
        raise ConflictError(f"Another run has taken files from {source}.", code="conflict")
    storage.sync([target] if names else [])


def _parts_folder(table: TableRef) -> str:
    return f"{table.private_folder}/relayout"
