"""Whether this step may write to the table that it finds."""

from layoutflow.errors import TableError
from layoutflow.formats.delta.log import OWNER_PROPERTY
from layoutflow.model.locations import is_hidden
from layoutflow.model.rules import REJECTS_SUFFIX
from layoutflow.model.table import scopes_are_disjoint
from layoutflow.plan.change import Change
from layoutflow.plan.definition import PERIOD_KEY, REBUILD_ADVICE, require_compatible


def require_ownership(change: Change) -> None:
    target = change.target
    for folder in (target.path, target.path + REJECTS_SUFFIX):
        # If the journal has moved, the files may be those of a rival's first commit, and this plan will lose anyway.
        if (name := _foreign_file(change, folder)) and not target.journal.has_moved(target.state):
            raise TableError(
                f"{folder} holds files that layoutflow did not write, such as {name}. "
                "Move them, or name the table differently."
            )
    for name, other in target.state.writers.items():
        if name != change.writer_name and not scopes_are_disjoint(other.scope, change.table.scope):
            raise TableError(
                f"{target.path} belongs to {name}. Only merges with disjoint scopes can share a table; "
                "name this one differently."
            )


def _foreign_file(change: Change, folder: str) -> str | None:
    target = change.target
    if target.state.description or (target.delta and OWNER_PROPERTY in target.delta.properties):
        return None
    names = (file.path[len(folder) + 1 :] for file in target.journal.storage.walk(folder))
    found = next((name for name in names if target.delta or not is_hidden(name)), None)
    is_own_first_commit = change.table.format == "delta" and not target.delta and target.journal.has_claim()
    return None if is_own_first_commit else found


def require_folder(change: Change) -> None:
    target = change.target
    is_gone = target.state.files and not target.journal.storage.is_folder(target.path)
    if is_gone and not change.replaces_all and not target.journal.has_moved(target.state):
        raise TableError(f"{target.path} was deleted. Restore it, or run with --rebuild. {afresh_advice(change)}")


def require_same_definition(change: Change, rebuild: bool) -> None:
    path, stored, table = change.target.path, change.target.state.description, change.table
    if stored is None:
        return
    if stored.format != table.format:
        raise TableError(
            f"{path} is stored as {stored.format}. Give the {table.format} table a new name, "
            "and delete the old one when done."
        )
    was, now = change.previous.definition.get(PERIOD_KEY), change.definition.get(PERIOD_KEY)
    if was and now and was != now:
        # Even a rebuild looks for one delivery for each batch, and would miss or repeat the others.
        raise TableError(
            f"{path} holds a batch for each {was}, and the path of {table.input[0]} now changes each {now}. "
            f"Undo the change, or backfill a new table. {afresh_advice(change)}"
        )
    if rebuild or stored.mode == table.write_mode == "replace":
        return
    if change.writer_name in change.target.state.writers:
        require_compatible(path, change.previous.definition, change.definition)
    elif stored.layout.partition_by != table.layout.partition_by:
        raise TableError(f"{path} is partitioned by {list(stored.layout.partition_by)}. {REBUILD_ADVICE}")


def afresh_advice(change: Change) -> str:
    return f"To start afresh, delete the table, its rejects table and {change.target.journal.folder}."
