"""Picks the files that a compaction rewrites."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from shlex import quote

from layoutflow.errors import PipelineError, cannot_compact
from layoutflow.formats.listing import is_selected
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.data_file import DataFile, by_folder
from layoutflow.layout.parquet.footer import FooterTemplate
from layoutflow.layout.parquet.row_groups import open_in_microseconds, require_readable
from layoutflow.layout.parquet.survey import Encoding, read_kinds
from layoutflow.layout.planner import FileTarget, Profile
from layoutflow.model.column_types import to_schema
from layoutflow.model.layout import Layout
from layoutflow.model.pipeline import Compaction
from layoutflow.model.table import Scope
from layoutflow.model.table_ref import TableRef
from layoutflow.plan.change import NothingToDo
from layoutflow.plan.rewrites import Rewrite, Surveyed, in_order, rewrites_as_stored, rewrites_in_schema
from layoutflow.results import WriteSummary
from layoutflow.sizes import GIB
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo

DRY_RUN_READ_BYTES = GIB
"""A dry run has one process, so it reads the values of no more than this. It reads every footer."""


@dataclass(frozen=True)
class CompactionPlan:
    table: Snapshot
    layout: Layout
    partitions: Mapping[str, Sequence[DataFile]]
    """The files to rewrite. In another job's Parquet table, their rows are not counted yet."""
    listed: Mapping[str, FileInfo]
    """In another job's Parquet table, how storage listed those files when they were picked."""
    first_kept: Sequence[DataFile]
    """In each of those partitions, the first by name of the files that stay."""

    @property
    def files(self) -> list[DataFile]:
        return [file for files in self.partitions.values() for file in files]

    def rewrites(self, survey: Callable[[Sequence[DataFile]], Surveyed] | None = None) -> list[Rewrite] | None:
        """Reads the files' footers, and raises if they cannot be replaced without loss.

        None if the format's own compaction must do it. A run passes a `survey` that shares `read_kinds` among tasks.
        """
        table, layout, survey = self.table, self.layout, survey or partial(read_kinds, self.table.path)
        found: list[Rewrite] | None
        if _is_ordered_by_format(layout) or not table.can_rewrite(self.files):
            found = None
        elif table.schema is not None:
            found = rewrites_in_schema(table.schema, survey(self.files))
        elif own := table.state.description:
            columns = {name: kind for name, kind in own.columns.items() if name not in layout.partition_by}
            found = [Rewrite(self.files, to_schema(columns), Encoding(layout.compression, (), frozenset()))]
        else:
            found = rewrites_as_stored(table.path, survey(self.files), survey(self.first_kept))
        if found is None and layout.sort_by and not table.state.description:
            reason = "only its format's own compaction can rewrite its files, and that does not sort. Leave sort_by out"
            raise cannot_compact(table.path, reason, code="cannot_keep_schema")
        return found and in_order(found, layout.row_order)

    @property
    def forecast(self) -> WriteSummary:
        """What a dry run shows, at today's bytes: small files usually shrink when joined. It refuses as a run would."""
        self._try_reading(self.rewrites() or ())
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

    def _try_reading(self, rewrites: Sequence[Rewrite]) -> None:
        """Damaged pages show only when they are read. Small files go first, so that the limit covers the most."""
        files = sorted(((file, each.template) for each in rewrites for file in each.files), key=lambda f: f[0].bytes)
        count = bisect_right(list(accumulate(file.bytes for file, _ in files)), DRY_RUN_READ_BYTES)

        def read(entry: tuple[DataFile, FooterTemplate | None]) -> None:
            file, template = entry
            require_readable(f"{self.table.path}/{file.path}", template.open if template else open_in_microseconds)

        storage_for(self.table.path).each(read, files[:count])


def plan_compaction(ref: TableRef, step: Compaction, dry_run: bool = False) -> CompactionPlan:
    """Raises NothingToDo when every partition passes the audit's size rules. It reads no footer.

    A pending commit is finished first, except in a dry run, which writes nothing.
    """
    table = open_table(ref, read_only=dry_run)
    if table.is_pending:
        message = f"a commit is pending, which a run would finish first; so does layoutflow recover {quote(str(ref))}"
        raise NothingToDo(message, table.state.version, exists=True)
    return plan_compaction_of(table, step, {})


def plan_compaction_of(table: Snapshot, step: Compaction, scope: Scope) -> CompactionPlan:
    """Like `plan_compaction`, for a table that is open already and for the partitions in `scope`."""
    layout = _layout_to_keep(table, step)
    candidates, listed = table.files_to_compact()
    files = [file for file in candidates if not layout.buckets and is_selected(file.folder, scope)]
    target = FileTarget(layout.target_file_size, layout.max_rows_per_file)

    def is_picked(file: DataFile) -> bool:
        return target.is_small(file) or target.is_oversized(file)

    broken = _broken_partitions(files, target)
    picks = [file for files in broken.values() for file in files if is_picked(file)]
    if not (_is_ordered_by_format(layout) or table.can_rewrite(picks)):
        # The format's own compaction splits no file.
        broken = _broken_partitions([file for file in files if not target.is_oversized(file)], target)
    if not broken:
        raise NothingToDo("no partition needs compaction", table.state.version, exists=True)
    table.require_replaceable([file for files in broken.values() for file in files], step.not_bucketed)
    picked = {name: sorted(filter(is_picked, broken[name]), key=lambda file: file.path) for name in sorted(broken)}
    originals = {file.path: listed[file.path] for files in picked.values() for file in files if listed}
    kept = (set(files).difference(picked[name]) for name, files in broken.items())
    first_kept = [min(files, key=lambda file: file.path) for files in kept if files]
    return CompactionPlan(table, layout, picked, originals, first_kept)


def _is_ordered_by_format(layout: Layout) -> bool:
    """Our writer orders by columns only."""
    return bool(layout.zorder_by or layout.cluster_by)


def _broken_partitions(files: Sequence[DataFile], target: FileTarget) -> dict[str, list[DataFile]]:
    return {name: files for name, files in by_folder(files).items() if target.is_broken_by(files)}


def _layout_to_keep(table: Snapshot, step: Compaction) -> Layout:
    own = table.state.description
    if own is None:
        return Layout(target_file_size=step.target_file_size or Layout().target_file_size, sort_by=step.sort_by)
    size = step.target_file_size or own.layout.target_file_size
    if step.sort_by or (own.layout.is_planned and size != own.layout.target_file_size):
        raise PipelineError(
            f"{table.path} has a declared layout. Change its size or order in the pipeline file, "
            "and run with --rebuild.",
            code="definition_changed",
        )
    return own.layout.model_copy(update={"target_file_size": size, "distribute": None})
