"""Checks that a step may write to the table that it finds."""

from layoutflow.errors import TableError
from layoutflow.formats.names import Names
from layoutflow.formats.snapshot import first_data_file
from layoutflow.model.table import scopes_are_disjoint
from layoutflow.plan.change import Change
from layoutflow.plan.definition import PERIOD_KEY, REBUILD_ADVICE, require_compatible
from layoutflow.stores.registry import storage_for


def require_ownership(change: Change) -> None:
    """Raises if the folder holds another job's files, or another step's table."""
    target = change.target
    rejects = target.ref.rejects_folder
    for folder, name in (
        (target.path, target.foreign_file(change.writer_name)),
        (rejects, None if target.state.description or target.exists else first_data_file(rejects)),
    ):
        # After a later commit, the files may be those of a rival's first one, and this plan will lose anyway.
        if name and (target.exists or not target.has_later_commit()):
            raise TableError(
                f"{folder} holds files that layoutflow did not write, such as {name}. "
                "Move them, or name the table differently.",
                code="foreign_files",
            )
    for name, other in target.state.writers.items():
        if name != change.writer_name and not scopes_are_disjoint(other.scope, change.table.scope):
            raise TableError(
                f"{target.path} belongs to {Names.of(target.ref).current(name)}. If that is this step's former name, "
                "say so with renamed_from. Only merges with disjoint scopes can share a table; "
                "name any other differently.",
                code="table_taken",
            )


def require_folder(change: Change) -> None:
    """Raises if someone has deleted the table's folder, unless this run replaces it all."""
    target = change.target
    is_gone = target.files and not storage_for(target.path).is_folder(target.path)
    if is_gone and not change.replaces_all and not target.has_later_commit():
        raise TableError(
            f"{target.path} was deleted. Restore it, or run with --rebuild. {afresh_advice(change)}",
            code="damaged_table",
        )


def require_same_definition(change: Change, rebuild: bool) -> None:
    """Raises if this run's rows could not be mixed with the stored ones."""
    path, stored, table = change.target.path, change.target.state.description, change.table
    if stored is None:
        return
    if stored.format != table.format:
        raise TableError(
            f"{path} is stored as {stored.format}. Give the {table.format} table a new name, "
            "and delete the old one when done.",
            code="definition_changed",
        )
    was, now = change.previous.definition.get(PERIOD_KEY), change.definition.get(PERIOD_KEY)
    if was and now and was != now:
        # Even a rebuild looks for one delivery for each batch, and would miss or repeat the others.
        raise TableError(
            f"{path} holds a batch for each {was}, and {table.main_input} now changes each {now}. "
            f"Undo the change, or backfill a new table. {afresh_advice(change)}",
            code="definition_changed",
        )
    if rebuild or (stored.is_replaced_whole and table.write_mode == "replace"):
        return
    if change.writer_name in change.target.state.writers:
        require_compatible(path, change.previous.definition, change.definition)
    elif stored.layout.partition_by != table.layout.partition_by:
        raise TableError(
            f"{path} is partitioned by {list(stored.layout.partition_by)}. {REBUILD_ADVICE}", code="definition_changed"
        )


def afresh_advice(change: Change) -> str:
    return f"To start afresh, delete the table, its rejects table and {change.target.ref.private_folder}."
