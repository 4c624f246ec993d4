"""Picks the files that a compaction rewrites, and refuses tables that it could not keep whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from layoutflow.errors import PipelineError, TableError
from layoutflow.formats.listing import is_selected
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.data_file import DataFile, by_folder
from layoutflow.layout.hive_paths import bucket_of
from layoutflow.layout.planner import FileTarget, Profile
from layoutflow.model import locations
from layoutflow.model.layout import Layout
from layoutflow.model.pipeline import Compaction
from layoutflow.model.table import Scope
from layoutflow.plan.change import NothingToDo
from layoutflow.results import WriteSummary
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo

# What marks a folder as kept by something that tracks its files by name.
_OTHER_OWNERS = {
    "_spark_metadata": "a streaming sink's log",
    "_delta_log": "a Delta log",
    ".hoodie": "a Hudi table",
    "_symlink_format_manifest": "a manifest",
    "_metadata": "a Parquet summary file",
    "_orc_acid_version": "a Hive transactional table",
}


@dataclass(frozen=True)
class CompactionPlan:
    table: Snapshot
    layout: Layout
    partitions: Mapping[str, Sequence[DataFile]]
    """The files to rewrite. Of a foreign Parquet table, their rows are not counted yet."""
    listed: Mapping[str, FileInfo]
    """Of a foreign Parquet table: those files as they were when picked."""

    @property
    def files(self) -> list[DataFile]:
        return [file for files in self.partitions.values() for file in files]

    @property
    def needs_optimize(self) -> bool:
        """Whether the format's own compaction must do it. Our writer orders by columns only."""
        return bool(self.layout.zorder_by or self.layout.cluster_by) or not self.table.can_rewrite(self.files)

    @property
    def forecast(self) -> WriteSummary:
        """At today's bytes; small files usually shrink when joined."""
        sizes = {name: sum(file.bytes for file in files) for name, files in self.partitions.items()}
        counts = {
            name: len(Profile([0, size], [0, size]).cuts(FileTarget(self.layout.target_file_size))) - 1
            for name, size in sizes.items()
        }
        return WriteSummary(
            partitions=len(sizes),
            planned_files=sum(counts.values()),
            planned_bytes=sum(sizes.values()),
            largest=tuple(
                (name, counts[name], sizes[name]) for name in sorted(sizes, key=lambda name: -sizes[name])[:10]
            ),
        ).in_place_of(self.files)


def plan_compaction(path: str, step: Compaction) -> CompactionPlan:
    """Raises NothingToDo when every partition passes the audit's size rules."""
    return plan_compaction_of(open_table(path), step, {})


def plan_compaction_of(table: Snapshot, step: Compaction, scope: Scope) -> CompactionPlan:
    """Like `plan_compaction`, for a table that is open already and for the partitions in `scope`."""
    layout = _layout_to_keep(table, step)
    listed: dict[str, FileInfo] = {}
    partitions: Mapping[str, Sequence[DataFile]]
    if table.exists:
        partitions = (
            {} if layout.buckets else by_folder(file for file in table.files if is_selected(file.folder, scope))
        )
    else:
        listed = _list_foreign(table.path)
        partitions = by_folder(DataFile(name, file.size, 0) for name, file in listed.items())
    target = FileTarget(layout.target_file_size, layout.max_rows_per_file)
    picked = {
        name: sorted(
            (file for file in files if target.is_small(file) or target.is_oversized(file)), key=lambda file: file.path
        )
        for name, files in partitions.items()
        if target.is_broken_by(files)
    }
    if not picked:
        raise NothingToDo("no partition needs compaction", table.state.version, exists=True)
    return CompactionPlan(table, layout, picked, listed)


def _layout_to_keep(table: Snapshot, step: Compaction) -> Layout:
    own = table.state.description
    if own is None:
        return Layout(target_file_size=step.target_file_size or Layout().target_file_size, sort_by=step.sort_by)
    size = step.target_file_size or own.layout.target_file_size
    if step.sort_by or (own.layout.is_planned and size != own.layout.target_file_size):
        raise PipelineError(
            f"{table.path} has a declared layout. Change its size or order in the pipeline file, "
            "and run with --rebuild."
        )
    return own.layout.model_copy(update={"target_file_size": size, "distribute": None})


def _list_foreign(path: str) -> dict[str, FileInfo]:
    storage = storage_for(path)

    def refuse(reason: str) -> TableError:
        return TableError(f"{path} cannot be compacted: {reason}. Nothing was changed.")

    if "=" in locations.name(path):
        raise refuse("it is a partition; give the table's folder, and only the partitions that need it are rewritten")
    folder = locations.parent(path)
    for _ in range(4):
        if folder.rpartition(":/")[2].strip("/"):  # Not above the root, or the bucket.
            for marker in ("_delta_log", "_spark_metadata", ".hoodie"):
                if storage.is_folder(f"{folder}/{marker}"):
                    raise refuse(f"it lies within {folder}, which has {_OTHER_OWNERS[marker]}")
            folder = locations.parent(folder)
    listed = {}
    if locations.name(path) == "data" and any(
        name.endswith(".metadata.json") for name in storage.children(f"{locations.parent(path)}/metadata")
    ):
        raise refuse("it is an Iceberg table; use Iceberg's rewrite_data_files")
    for file in storage.walk(path):
        name = file.path[len(path) + 1 :]
        for part in name.split("/"):
            if part in _OTHER_OWNERS:
                raise refuse(f"it has {_OTHER_OWNERS[part]} ({part}) that names its files")
        if name.endswith(".metadata.json"):
            raise refuse("it is an Iceberg table; use Iceberg's rewrite_data_files")
        if not locations.is_hidden(name):
            if bucket_of(name) is not None:
                raise refuse(
                    f"{name} is a bucket's file, and the buckets' definition is not in the folder. "
                    "Declare it as a layoutflow table instead"
                )
            listed[name] = file
    if not listed:
        raise refuse("it has no data files; check the path")
    return listed
