"""Decides which partitions a run of a replace_partitions table recomputes, where that does not depend on a date."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from layoutflow.layout.hive_paths import partition_values
from layoutflow.plan.change import Change
from layoutflow.plan.dates import date_columns
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.ownership import require_none_frozen
from layoutflow.plan.slices import NO_DATE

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
    live = {read.name: {file.folder for file in read.snapshot.files} for read in followed}
    forward = change.forward
    if change.replaces_all or len(folders) < len(changed) or (others_changed and not forward):
        has_expired = any(read.state.expired for read in followed) and not (change.rebuild and change.request.force)
        if not has_expired:
            return replace(change, replaces_all=True)
        change, folders = replace(change, clears_others=True), live
    elif forward and (others_changed or change.awaits_forward):
        for read in followed:
            folders[read.name] |= _folders_from(forward.start, read, live[read.name])
    if not (any(folders.values()) or change.clears_others):
        raise change.nothing("no partition of its input has changed")
    change = replace(change, changed_folders=folders)
    return change if change.table.cleaned_partitions else with_partitions(change, change.partition_of)


def _folders_from(day: str, read: TableInput, live: set[str]) -> set[str]:
    """Without a date partition, no partition is from before a day."""
    columns = date_columns(read)[:1]
    return {folder for folder in live if all((partition_values(folder)[name] or day) >= day for name in columns)}


def with_partitions(change: Change, partition_of_main: Callable[[str], Partition]) -> Change:
    """Narrows the change to the partitions that its `changed_folders` reach, and its inputs to what those need."""
    changed = change.changed_folders or {}
    reads = {name: read for name, read in change.inputs.items() if name in changed and isinstance(read, TableInput)}
    reached = {name: partition_of_main if name == change.main.name else change.partition_of for name in reads}
    wanted = {reached[name](folder) for name, folders in changed.items() for folder in folders}
    frozen = {reached[name](folder) for name, read in reads.items() for folder in thinned_folders(read)}
    held = {change.partition_of(file.folder) for file in change.target.files}
    if change.replaces_all:
        require_none_frozen(change, {_label(partition) for partition in held & frozen})
    waiting = dict.fromkeys(sorted(map(_label, wanted & frozen)), "rows of its input for it have expired")
    partitions = frozenset((wanted | held if change.clears_others else wanted) - frozen)
    change = replace(change, waiting=waiting, partitions=partitions, changed_folders=None)
    if not partitions and change.target.exists and not change.replaces_all:
        raise change.nothing("no partition of its input has changed that it can compute")
    inputs = dict(change.inputs)
    for name, read in reads.items():
        folders = {file.folder for file in read.snapshot.files}
        inputs[name] = replace(read, folders={folder for folder in folders if reached[name](folder) in partitions})
    return replace(change, inputs=inputs)


def thinned_folders(read: TableInput) -> set[str]:
    """The partitions that `retain` has dropped rows of, also those that took their place in a relayout."""
    columns, expired = read.description.layout.partition_by, read.state.expired_folders
    reshaped: dict[tuple[str, ...], set[Partition]] = defaultdict(set)
    for values in map(partition_values, expired):
        if tuple(values) != columns:
            shared = tuple(name for name in columns if name in values)
            reshaped[shared].add(tuple(values[name] for name in shared))
    live = {file.folder for file in read.snapshot.files} if reshaped else ()
    return expired | {
        folder
        for folder in live
        if any(tuple(map(partition_values(folder).get, names)) in gone for names, gone in reshaped.items())
    }


def _label(partition: Partition) -> str:
    return "/".join(value or NO_DATE for value in partition)


def _changed_folders(change: Change, read: TableInput) -> set[str] | None:
    """The input's partitions that changed since the last run. None where all of them may have."""
    table_id, _, version = change.previous.consumed.get(read.name, ":0").partition(":")
    if table_id != read.description.table_id or int(version) > read.state.data_version:
        return None
    folders = {folder for folder, changed_in in read.state.folder_versions.items() if changed_in > int(version)}
    columns = set(read.description.layout.partition_by)
    was_repartitioned = any(partition_values(folder).keys() != columns for folder in folders)
    return None if was_repartitioned else folders
