"""Checks that a step may write to the table that it finds."""

from collections.abc import Collection
from dataclasses import replace

from layoutflow.errors import TableError
from layoutflow.formats.names import Names
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import first_data_file
from layoutflow.model.sql_structure import columns_in
from layoutflow.model.table import scopes_are_disjoint
from layoutflow.plan.change import Change
from layoutflow.plan.definition import PERIOD_KEY, whole_module_setting
from layoutflow.plan.differences import Comparison, advice, require_accepted
from layoutflow.stores.registry import storage_for

LOSSLESS_ADVICE = (
    "A rebuild would lose them. --relayout changes the layout and columns without the inputs, and --forward applies a "
    "new transform from a date on. Or restore the inputs, limit the rebuild with --table, or give them up with --force."
)


def require_ownership(change: Change) -> None:
    """Raises if the folder holds another job's files, or another step's table."""
    target = change.target
    rejects = target.ref.rejects_folder
    for folder, name in (
        (target.path, None if change.request.adopts else target.foreign_file(change.writer_name)),
        (rejects, None if target.state.description or target.exists else first_data_file(rejects)),
    ):
        # After a later commit, the files may be those of a rival's first one, and this plan will lose anyway.
        if name and (target.exists or not target.has_later_commit()):
            raise TableError(
                f"{folder} holds files that layoutflow did not write, such as {name}. "
                "Move them, name the table differently, or take it over with layoutflow adopt.",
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


def require_same_definition(change: Change) -> None:
    """Raises if this run's rows could not be mixed with the stored ones."""
    path, stored, table = change.target.path, change.target.state.description, change.table
    if stored is None:
        return
    request = change.request
    if stored.format != table.format and not (request.relayout or request.rebuild or request.adopts):
        raise TableError(
            f"{path} is stored as {stored.format}, and declared as {table.format}. {advice('--relayout')}",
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
    is_replaced = request.rebuild or (stored.is_replaced_whole and table.write_mode == "replace")
    if (is_replaced or request.forward) and change.is_redefined and not request.force:
        _require_deletions_hold(change)
    if is_replaced:
        return
    if change.writer_name in change.target.state.writers:
        require_accepted(path, comparison_of(change), request.relayout, request.forward)
    elif stored.layout.partition_by != table.layout.partition_by and not request.relayout:
        raise TableError(
            f"{path} is partitioned by {list(stored.layout.partition_by)}. {advice('--relayout')}",
            code="definition_changed",
        )


def _require_deletions_hold(change: Change) -> None:
    own = [deletion for deletion in change.target.state.deletions if not deletion.is_followed]
    recomputed = comparison_of(change).recomputed if own else set()
    for deletion in own:
        if names := recomputed & (columns_in(deletion.where) or set()):
            raise TableError(
                f"Rows were deleted from {change.target.path} where {deletion.where:.200}, and {min(names)} is "
                "computed otherwise now, so they could come back. Give the new values a column of their own. Or add "
                "--force, and delete the rows again by their new values.",
                code="definition_changed",
            )


def with_used_code(change: Change) -> Change:
    """While a stored digest of a transform's whole module still fits, it stands for that of the code in use."""
    previous, state, reference = change.previous, change.target.state, change.table.python
    if not reference or previous.definition.get("python") != whole_module_setting(change.pipeline, reference):
        return change
    writer = previous.model_copy(update={"definition": {**previous.definition, "python": change.definition["python"]}})
    state = state.model_copy(update={"writers": {**state.writers, change.writer_name: writer}})
    return replace(change, target=replace(change.target, state=state))


def comparison_of(change: Change) -> Comparison:
    pipeline, inherited = change.pipeline, dict[str, str]()
    for name in change.table.reads if change.is_redefined or change.request.relayout else ():
        is_table = name not in pipeline.sources or pipeline.sources[name].format == "table"
        if is_table and (stored := open_table(pipeline.table_ref(name), read_only=True).state.description):
            inherited |= stored.former_names
    own = change.target.state.description
    definitions = change.previous.definition or change.definition, change.definition
    return Comparison(*definitions, inherited, own.columns if own else ())


def require_none_frozen(change: Change, partitions: Collection[str]) -> None:
    """`partitions` are those that a rebuild would replace, though rows of their input have expired."""
    if partitions:
        raise TableError(
            f"{change.target.path} has {len(partitions):,} partition(s) whose input has expired: "
            f"{', '.join(sorted(partitions)[:5])}. {LOSSLESS_ADVICE}",
            code="batches_gone",
        )


def afresh_advice(change: Change) -> str:
    return f"To start afresh, delete the table, its rejects table and {change.target.ref.private_folder}."
