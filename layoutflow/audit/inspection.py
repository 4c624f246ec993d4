"""Audits a table: any table by its path, or a pipeline's step against its own commit."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from layoutflow.audit.coverage import coverage_of_step, coverage_of_table
from layoutflow.audit.rules import Expectation, check, finding, graded
from layoutflow.audit.summary import summarize
from layoutflow.errors import ConflictError, TransientError
from layoutflow.formats.listing import Listing
from layoutflow.formats.names import require_in_place, unless_moved
from layoutflow.formats.records import WHOLE_INPUT, Description
from layoutflow.formats.registry import open_table
from layoutflow.formats.retry import retry_on_conflict
from layoutflow.formats.snapshot import Snapshot
from layoutflow.layout.planner import FileTarget
from layoutflow.model.layout import AuditLimits, Layout
from layoutflow.model.pipeline import Compaction, Pipeline
from layoutflow.model.table_ref import TableRef, parse_table_ref
from layoutflow.plan.retention import overdue_files
from layoutflow.results import AuditResult, Coverage, Finding, RunReport

PENDING_COMMIT_ATTEMPTS = 8
"""How often an audit looks again at a pending commit, over a second or two, before it reports it."""
MOST_SPANS = 50
"""Of each kind, so that a result stays small."""


def expectation_for(
    snapshot: Snapshot, description: Description | None, target_file_bytes: int | None, limits: AuditLimits
) -> Expectation:
    """The sizes and limits that a table must meet. `description` is None if no pipeline writes the table."""
    layout = description.layout if description else Layout()
    return Expectation(
        FileTarget(target_file_bytes or layout.target_file_size, layout.max_rows_per_file),
        limits,
        least_partition_bytes=snapshot.least_partition_bytes,
        sizes_block=description is None or (description.has_planned_sizes and snapshot.has_plain_files),
        can_split=snapshot.can_rewrite(snapshot.files),
    )


def audit_table(
    path: str | Path,
    *,
    target_file_bytes: int | None = None,
    limits: AuditLimits | None = None,
    partitions: Mapping[str, str] | None = None,
    previous_file_count: int | None = None,
) -> AuditResult:
    """Audits any Parquet or Delta table, or those of its partitions that have the values in `partitions`.

    It writes nothing.
    """
    return _audit(
        parse_table_ref(path),
        target_file_bytes,
        limits or AuditLimits(),
        partitions or {},
        previous_file_count,
    )


def audit_run(
    pipeline: Pipeline, step: str, run: RunReport | None, previous_file_count: int | None = None
) -> AuditResult:
    """Audits a step's table against its declared layout. It fails unless the commit of `run` is in the table."""
    declared = pipeline.step(step)
    target_file_bytes = declared.target_file_size if isinstance(declared, Compaction) else None
    table, coverage = pipeline.table_ref(step), partial(coverage_of_step, pipeline, step)
    return _audit(
        table,
        target_file_bytes,
        declared.audit,
        {},
        previous_file_count,
        run,
        coverage,
        partial(overdue_files, pipeline, step),
        needs_run=True,
    )


def _audit(
    table: TableRef,
    target_file_bytes: int | None,
    limits: AuditLimits,
    wanted: Mapping[str, str],
    previous_file_count: int | None,
    run: RunReport | None = None,
    coverage_of: Callable[[Snapshot], Coverage | None] = coverage_of_table,
    overdue_in: Callable[[Snapshot], Collection[str]] = lambda _: (),
    needs_run: bool = False,
) -> AuditResult:
    def look() -> tuple[Snapshot, Listing]:
        # A step has just written the table, so it may also finish another run's commit.
        snapshot = _open_after_pending_commit(table) if not needs_run else open_table(table)
        written_in = None if run is None else run.version if run.outcome == "committed" else 0
        with unless_moved(snapshot.ref):
            listing = snapshot.listing({column: [str(value)] for column, value in wanted.items()}, written_in)
        require_in_place(snapshot.ref)  # Files that have moved to a new name are not missing.
        return snapshot, listing

    snapshot, listing = retry_on_conflict(look)
    state = snapshot.state
    if listing.recorded and (overdue := set(overdue_in(snapshot))):
        gone = overdue.difference(file.path for files in listing.partitions.values() for file in files)
        listing = replace(listing, recorded=[file for file in listing.recorded if file.path not in gone])
    expected = expectation_for(snapshot, state.description, target_file_bytes, limits)
    expected = replace(expected, previous_file_count=previous_file_count)
    is_overtaken = run and not snapshot.compacts_in_commit and state.version > run.version
    if is_overtaken or (run and not state.description):
        # Files that came after the step's plan are for the next compaction. In another job's table, any may have.
        expected = replace(expected, sizes_block=False)
    findings: list[Finding] = [*check(listing, expected), *(run.findings if run else ()), *_lost_batches(snapshot)]
    if state.description and (late := state.description.late_columns):
        findings = [found for found in findings if found.code != "mixed_schemas"]
        message = f"Older files lack {len(late):,} column(s) that were added later."
        remedy = "Read with schema merging (in DuckDB, union_by_name), or run once with --relayout."
        findings.append(finding("mixed_schemas", message, len(late), 0, remedy, late))
    if run and run.waiting:
        message = (
            f"{run.waiting_count:,} batch(es) or date partition(s) wait for input, and are missing or out of date."
        )
        remedy = "Deliver it, and run those periods. What was made of expired rows stays as it is."
        findings.append(finding("waiting", message, run.waiting_count, 0, remedy, run.waiting))
    if snapshot.is_pending:
        # Old and new files lie together, so the other findings would mislead.
        message = "A commit is recorded but not yet in place. Until it is, readers can see rows twice."
        remedy = f"Unless its job is still running, finish it with: layoutflow recover {shlex.quote(str(table))}"
        findings = [finding("pending_commit", message, 1, 0, remedy)]
    elif needs_run and (run is None or run.version > state.version):
        remedy = "Clear the write task, so that it really runs."
        findings.append(finding("no_commit", "This run's write left no commit.", 0, 1, remedy))
    elif not listing.partitions and (wanted or not snapshot.exists) and not (run and run.outcome == "skipped"):
        message = f"There are no data files in {f'{table} with {dict(wanted)}' if wanted else table}."
        findings.append(finding("missing_table", message, 0, 1, "Check the path; it must be a table's folder."))
    result = summarize(str(table), snapshot.format_name, listing, expected, graded(findings, limits), run)
    coverage = coverage_of(snapshot)
    return result.model_copy(update={"periods": coverage and coverage.newest(MOST_SPANS)})


def _open_after_pending_commit(table: TableRef) -> Snapshot:
    """Opens a table read-only, and gives a live writer a moment to put its commit in place."""

    def attempt() -> Snapshot:
        if (snapshot := open_table(table, read_only=True)).is_pending:
            raise ConflictError(f"{table} has a pending commit.", code="conflict")
        return snapshot

    try:
        return retry_on_conflict(attempt, attempts=PENDING_COMMIT_ATTEMPTS)
    except TransientError:
        return open_table(table, read_only=True)


def _lost_batches(snapshot: Snapshot) -> Iterator[Finding]:
    if lost := [key for key in snapshot.state.lost_batches if key != WHOLE_INPUT]:
        message = f"{len(lost):,} batch(es) were undone by a RESTORE, or lost with the table's log."
        yield finding("lost_batches", message, len(lost), 0, "Run those periods again.", lost)
