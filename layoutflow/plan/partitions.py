"""Decides which partitions a run of a replace_partitions table recomputes, where that does not depend on a date."""

from collections.abc import Callable
from dataclasses import replace

from layoutflow.layout.hive_paths import partition_values
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import TableInput

Partition = tuple[str | None, ...]


def plan_partitions(change: Change) -> Change:
    followed = [
        read
        for name, read in change.inputs.items()
        if isinstance(read, TableInput) and change.slicing.slice_of(name) == "partition"
    ]
    changed = {read.name: _changed_folders(change, read) for read in followed}
    others_changed = any(
        change.previous.consumed.get(name) != now for name, now in change.consumed.items() if name not in changed
    )
    folders = {name: found for name, found in changed.items() if found is not None}
    if change.replaces_all or change.is_redefined or others_changed or len(folders) < len(changed):
        return replace(change, replaces_all=True)
    if not any(folders.values()):
        raise change.nothing("no partition of its input has changed")
    change = replace(change, changed_folders=folders)
    return change if change.table.cleaned_partitions else with_partitions(change, change.partition_of)


def with_partitions(change: Change, partition_of_main: Callable[[str], Partition]) -> Change:
    """Narrows the change to the partitions that its `changed_folders` reach, and its inputs to what those need."""
    changed = change.changed_folders or {}
    reached = {name: partition_of_main if name == change.main.name else change.partition_of for name in changed}
    partitions = frozenset(reached[name](folder) for name, folders in changed.items() for folder in folders)
    inputs = dict(change.inputs)
    for name in changed:
        read = inputs[name]
        assert isinstance(read, TableInput)
        folders = {file.folder for file in read.snapshot.files}
        inputs[name] = replace(read, folders={folder for folder in folders if reached[name](folder) in partitions})
    return replace(change, inputs=inputs, partitions=partitions, changed_folders=None)


def _changed_folders(change: Change, read: TableInput) -> set[str] | None:
    """The input's partitions that changed since the last run. None where all of them may have."""
    table_id, _, version = change.previous.consumed.get(read.name, ":0").partition(":")
    if table_id != read.description.table_id or int(version) > read.state.data_version:
        return None
    folders = {folder for folder, changed_in in read.state.folder_versions.items() if changed_in > int(version)}
    columns = set(read.description.layout.partition_by)
    was_repartitioned = any(partition_values(folder).keys() != columns for folder in folders)
    return None if was_repartitioned else folders
