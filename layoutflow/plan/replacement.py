"""Which stored files a change replaces."""

from collections.abc import Collection
from dataclasses import dataclass

from layoutflow.layout.data_file import DataFile
from layoutflow.layout.planner import FileTarget
from layoutflow.plan.change import Change


@dataclass(frozen=True)
class Replacement:
    dropped: list[DataFile]
    carried: list[DataFile]
    """Rewritten together with the new rows, less those of the batches that are written anew."""
    changed_folders: set[str]

    @property
    def removed(self) -> list[DataFile]:
        return self.dropped + self.carried


def plan_replacement(change: Change, new_folders: Collection[str], has_new_columns: bool) -> Replacement:
    files, layout = change.target.files, change.table.layout
    if change.replaces_all:
        stale = dropped = set(files)
    elif change.partitions is not None:
        stale = dropped = {file for file in files if change.partition_of(file.folder) in change.partitions}
    else:
        stale = {file for file in files if any(batch in change.batches for batch in file.batches)}
        dropped = {file for file in stale if all(batch in change.batches for batch in file.batches)}
    written_folders = {*new_folders, *(file.folder for file in stale - dropped)}
    target = FileTarget(layout.target_file_size, layout.max_rows_per_file)
    # Polars and DuckDB refuse, by default, a folder whose files differ in columns.
    rewrites_all = has_new_columns and change.table.format == "parquet"

    def is_carried(file: DataFile) -> bool:
        is_folded = not layout.distribute and file.folder in written_folders and target.is_small(file)
        return file not in dropped and (file in stale or is_folded or rewrites_all)

    return Replacement(
        dropped=[file for file in files if file in dropped],
        carried=[file for file in files if is_carried(file)],
        changed_folders={*new_folders, *(file.folder for file in stale)},
    )
