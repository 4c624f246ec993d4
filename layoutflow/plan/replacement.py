"""Decides which stored files a change replaces."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from layoutflow.layout.data_file import DataFile
from layoutflow.layout.planner import FileTarget
from layoutflow.plan.change import Change


@dataclass(frozen=True)
class Replacement:
    dropped: Sequence[DataFile] = ()
    """Files all of whose rows are replaced."""
    rewritten: Sequence[DataFile] = ()
    """Files whose surviving rows are copied into the new files: those shared with other batches, and small ones."""
    trimmed: Sequence[DataFile] = ()
    """Files that lose some rows, where only the format's own writer can take them out."""
    changed_folders: Collection[str] = ()

    @property
    def removed(self) -> list[DataFile]:
        return [*self.dropped, *self.rewritten]


def plan_replacement(change: Change, new_folders: Collection[str], columns: Mapping[str, str]) -> Replacement:
    target, layout = change.target, change.table.layout
    shared: set[DataFile] = set()
    if change.replaces_all:
        dropped = set(target.files)
    elif change.partitions is not None:
        dropped = {file for file in target.files if change.partition_of(file.folder) in change.partitions}
    else:
        dropped, shared = target.files_of(change.batches)
    rewritten = set(shared) if target.can_copy_rows(shared, columns) else set()
    if target.compacts_in_commit:
        written_folders = {*new_folders, *(file.folder for file in shared)}
        size = FileTarget(layout.target_file_size, layout.max_rows_per_file)
        rewritten |= {
            file
            for file in target.files
            if not layout.distribute and file.folder in written_folders and size.is_small(file)
        } - dropped
    return Replacement(
        dropped=[file for file in target.files if file in dropped],
        rewritten=[file for file in target.files if file in rewritten],
        trimmed=list(shared - rewritten),
        changed_folders={*new_folders, *(file.folder for file in dropped | shared)},
    )
