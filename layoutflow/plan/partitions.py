"""Decides which partitions a run of a replace_partitions table recomputes."""

from dataclasses import replace

from layoutflow.errors import PipelineError
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.rules import partition_problem
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import TableInput


def plan_partitions(change: Change) -> Change:
    main = change.main
    assert isinstance(main, TableInput)
    partition_by = main.description.layout.partition_by
    if problem := partition_problem(change.table, partition_by):
        raise PipelineError(f"tables.{change.step}: {problem}", code="invalid_pipeline")
    folders = _changed_folders(change, main)
    if folders is None:
        return replace(change, replaces_all=True)
    partitions = frozenset(map(change.partition_of, folders))
    if not partitions:
        raise change.nothing("no partition of its input has changed")
    if len(change.table.layout.partition_by) < len(partition_by):
        folders = {
            file.folder for file in main.snapshot.files if change.partition_of(file.folder) in partitions
        } | folders
    return replace(change, inputs={**change.inputs, main.name: replace(main, folders=folders)}, partitions=partitions)


def _changed_folders(change: Change, main: TableInput) -> set[str] | None:
    """The input's partitions that changed since the last run. None where all of this table may be out of date."""
    consumed = change.previous.consumed
    table_id, _, version = consumed.get(main.name, ":0").partition(":")
    is_same_history = table_id == main.description.table_id and int(version) <= main.state.data_version
    others_changed = any(consumed.get(name) != now for name, now in change.consumed.items() if name != main.name)
    if change.replaces_all or change.is_redefined or others_changed or not is_same_history:
        return None
    folders = {folder for folder, changed_in in main.state.folder_versions.items() if changed_in > int(version)}
    columns = set(main.description.layout.partition_by)
    was_repartitioned = any(partition_values(folder).keys() != columns for folder in folders)
    return None if was_repartitioned else folders
