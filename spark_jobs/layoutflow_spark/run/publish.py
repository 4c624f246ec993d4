"""Checks staged files by the audit's rules, and commits them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from layoutflow.audit.inspection import expectation_for
from layoutflow.audit.rules import check, graded
from layoutflow.errors import AuditError, ConflictError
from layoutflow.formats.listing import Listing
from layoutflow.formats.records import Batch, Record, Writer
from layoutflow.formats.staging import Staging
from layoutflow.formats.table_state import TableState
from layoutflow.layout.data_file import DataFile, by_folder
from layoutflow.layout.planner import FileTarget
from layoutflow.plan.change import Change, NothingToDo
from layoutflow.plan.inputs import TableInput
from layoutflow.plan.replacement import Replacement
from layoutflow.plan.taken_files import remember_deliveries
from layoutflow.results import Finding
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.read.scans import ReadCounts
from layoutflow_spark.write.parquet_files import StagedFile

_SIZE_CODES = ("small_files", "oversized_files")


@contextmanager
def staging_for(change: Change) -> Iterator[Staging]:
    target = change.target
    staging = target.staging()
    try:
        with staging:
            yield staging
    except ConflictError, NothingToDo:
        raise
    except Exception as error:
        # Files vanish under a reader when someone else commits; that is a conflict, whatever it looks like.
        is_overtaken = not staging.is_needed_by_record and target.has_later_commit()
        if is_overtaken or any(read.has_changed(change.pipeline) for read in change.inputs.values()):
            raise ConflictError(f"{target.path} or its input changed during the run.", code="conflict") from error
        raise


def audit_findings(change: Change, columns: Mapping[str, str], files: Sequence[DataFile]) -> tuple[Finding, ...]:
    """What the audit would say of a table of these files."""
    expected = expectation_for(change.target, change.description(columns), None, change.table.audit)
    return graded(check(Listing(by_folder(files)), expected), change.table.audit)


def check_before_publishing(
    change: Change, columns: Mapping[str, str], staged: Sequence[StagedFile], replacement: Replacement
) -> None:
    """Raises if the table would fail its audit after this write and the compaction that follows it."""
    removed, new = {file.path for file in replacement.removed}, [done.file for done in staged]
    kept = [file for file in change.target.files if file.path not in removed]
    if change.target.compacts_in_commit or change.table.layout.distribute:
        findings = audit_findings(change, columns, [*_trimmed(change, kept, replacement), *new])
    else:
        layout = change.table.layout
        target = FileTarget(layout.target_file_size, layout.max_rows_per_file)
        whole = audit_findings(change, columns, _compacted([*_trimmed(change, kept, replacement), *new], target))
        findings = (
            *(found for found in whole if found.code not in _SIZE_CODES),
            *(found for found in audit_findings(change, columns, new) if found.code in _SIZE_CODES),
        )
    if blocking := [found for found in findings if found.blocking]:
        raise AuditError(
            "The new files would fail the audit, so nothing was published.\n" + "\n".join(map(str, blocking)),
            code="audit_failed",
        )


def _trimmed(change: Change, files: Sequence[DataFile], replacement: Replacement) -> list[DataFile]:
    """These files, without the rows that the format's own writer is going to take out of them."""
    left = {file: change.target.rows_outside(file, change.batches) for file in replacement.trimmed}
    return [replace(file, rows=left[file]) if file in left else file for file in files]


def _compacted(files: Sequence[DataFile], target: FileTarget) -> list[DataFile]:
    """These files, with each partition's small ones joined into one."""
    folded = [file for file in files if not target.is_small(file)]
    for small in by_folder(filter(target.is_small, files)).values():
        folded.append(replace(small[0], bytes=sum(file.bytes for file in small), rows=sum(file.rows for file in small)))
    return folded


def vouch_for_inputs(change: Change) -> None:
    """Comes just before the commit: the inputs must be as they were planned, and the files taken in are noted."""
    for read in change.inputs.values():
        if read.has_changed(change.pipeline):
            raise ConflictError(f"{read.name} changed while it was being read.", code="conflict")
    remember_deliveries(change)


def reject_files(change: Change, read_counts: ReadCounts) -> list[tuple[str, str]]:
    folder = change.target.ref.in_warehouse(change.target.ref.rejects_folder)
    return [(batch, f"{folder}/{name}") for batch, name in read_counts.reject_files]


def change_record(
    change: Change,
    staging: Staging,
    columns: Mapping[str, str],
    rows_by_batch: Mapping[str, int],
    side_files: Collection[tuple[str, str]],
) -> Record:
    """Makes a change's commit record, without its data files yet. `side_files` pairs a batch with a path."""
    previous, beside = change.previous, defaultdict(list)
    for key, path in side_files:
        beside[key].append(path)
    batches = {
        key: batch.model_copy(update={"rows": rows_by_batch.get(key, 0), "side_files": tuple(beside[key])})
        for key, batch in change.batches.items()
    }
    replaced = [batch for key, batch in previous.batches.items() if change.replaces_all or key in batches]
    main = change.inputs.get(change.table.main_input)
    born_after = previous.born_after
    if isinstance(main, TableInput) and (change.replaces_all or not previous.day):
        born_after = tuple(deletion.id for deletion in main.state.deletions)
    kept = {path for _, path in side_files}
    return Record(
        staging=staging.name,
        description=change.description(columns),
        writer_name=change.writer_name,
        writer=Writer(
            definition=change.definition,
            scope=change.table.scope,
            consumed=change.consumed,
            day=max(previous.day, change.newest_key),
            batches=batches,
            forwards=() if change.replaces_all else previous.forwards,
            adopted_through=change.adopted_through,
            born_after=born_after,
        ),
        forgets_batches=change.replaces_all,
        keeps_definition=not change.is_redefined,
        side_remove=tuple(path for batch in replaced for path in batch.side_files if path not in kept),
    )


def altering_record(change: Change, staging: Staging, batches: Mapping[str, Batch] = {}) -> Record:
    """The record of a commit that takes in no input, and leaves the writer as it is but for `batches`."""
    previous = change.previous
    before = {path for key in batches for path in previous.batches[key].side_files}
    return Record(
        staging=staging.name,
        description=change.target.state.description,
        writer_name=change.writer_name,
        writer=previous.model_copy(update={"batches": batches}),
        keeps_definition=True,
        side_remove=tuple(sorted(before.difference(*(batch.side_files for batch in batches.values())))),
    )


def publish(
    engine: Engine,
    change: Change,
    staging: Staging,
    columns: Mapping[str, str],
    staged: Sequence[StagedFile],
    replacement: Replacement,
    rows_by_batch: Mapping[str, int],
    side_files: Collection[tuple[str, str]],
) -> TableState:
    vouch_for_inputs(change)
    record = change_record(change, staging, columns, rows_by_batch, side_files)
    return commit_files(engine, change, staging, record, staged, replacement)


def commit_files(
    engine: Engine,
    change: Change,
    staging: Staging,
    record: Record,
    staged: Sequence[StagedFile],
    replacement: Replacement,
) -> TableState:
    """Commits the staged files, or has the format's own writer take their rows where they cannot go in as they are."""
    assert record.description
    files = {
        "add": tuple(done.file for done in staged),
        "remove": tuple(file.path for file in replacement.removed),
        "changed_folders": tuple(sorted(replacement.changed_folders)),
    }
    target, columns, record = change.target, record.description.columns, record.model_copy(update=files)
    is_plain = target.takes_files(columns, change.table.layout.partition_by) and target.can_rewrite(replacement.removed)
    if is_plain and not replacement.trimmed:
        return staging.commit(record, {done.file.path: done.statistics for done in staged})
    return spark_format(target).write_rows(engine, change, staging, record, replacement)
