"""Audits a table: any table by its path, or a pipeline's step against its own commit."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from layoutflow.audit.listing import Listing, is_selected, list_delta, list_parquet
from layoutflow.audit.receipts import read_receipt
from layoutflow.audit.rules import Expectation, check, finding, graded
from layoutflow.audit.summary import summarize
from layoutflow.errors import TransientError
from layoutflow.formats.delta.log import DeltaSnapshot
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import Description
from layoutflow.layout.hive_paths import partition_values
from layoutflow.layout.planner import FileTarget
from layoutflow.model import locations
from layoutflow.model.layout import AuditLimits, Layout
from layoutflow.model.pipeline import Compaction, Pipeline
from layoutflow.results import AuditResult, Finding, RunReport

MAX_LISTINGS = 20


def expectation_for(description: Description | None, target_file_bytes: int | None, limits: AuditLimits) -> Expectation:
    layout = description.layout if description else Layout()
    return Expectation(
        FileTarget(target_file_bytes or layout.target_file_size, layout.max_rows_per_file),
        limits,
        is_delta=description is not None and description.format == "delta",
        sizes_block=layout.is_planned and not (description and description.mode == "merge"),
    )


def audit_table(
    path: str | Path,
    *,
    target_file_bytes: int | None = None,
    limits: AuditLimits | None = None,
    partitions: Mapping[str, str] | None = None,
    previous_file_count: int | None = None,
) -> AuditResult:
    """Audits any Parquet or Delta table, or those of its partitions that have the values in `partitions`."""
    return _audit(
        locations.absolute(str(path)),
        target_file_bytes,
        limits or AuditLimits(),
        partitions or {},
        previous_file_count,
    )


def audit_step(pipeline: Pipeline, step: str, token: str | None, previous_file_count: int | None = None) -> AuditResult:
    """Fails unless the job with this token has left its receipt."""
    return audit_run(
        pipeline, step, read_receipt(pipeline.path_of(step), token) if token else None, previous_file_count
    )


def audit_run(
    pipeline: Pipeline, step: str, run: RunReport | None, previous_file_count: int | None = None
) -> AuditResult:
    declared = pipeline.step(step)
    target_file_bytes = declared.target_file_size if isinstance(declared, Compaction) else None
    return _audit(
        pipeline.path_of(step), target_file_bytes, declared.audit, {}, previous_file_count, run, needs_run=True
    )


def _audit(
    path: str,
    target_file_bytes: int | None,
    limits: AuditLimits,
    wanted: Mapping[str, str],
    previous_file_count: int | None,
    run: RunReport | None = None,
    needs_run: bool = False,
) -> AuditResult:
    journal = Journal(path)
    for _ in range(MAX_LISTINGS):
        state, delta = journal.open(), DeltaSnapshot.at(path)
        expected = expectation_for(state.description, target_file_bytes, limits)
        expected = replace(expected, is_delta=delta is not None, previous_file_count=previous_file_count)
        if delta:
            listing = list_delta(delta, wanted)
            break
        # Earlier audits have read the older files' footers, so a daily audit reads only the day's.
        record = journal.record(run.version) if run and run.outcome == "committed" else None
        fresh = {file.path for file in record.add} if record else set()
        listing = list_parquet(
            path, wanted, {file.path: file for file in state.files if run and file.path not in fresh}
        )
        if state.description:
            recorded = [
                file for file in state.files if not wanted or is_selected(partition_values(file.folder), wanted)
            ]
            expected = replace(expected, recorded=recorded)
        if not journal.has_moved(state):
            break
    else:
        raise TransientError(f"{path} was being written during each of {MAX_LISTINGS} listings. Audit it again later.")

    findings: list[Finding] = [*check(listing, expected), *(run.findings if run else ())]
    if needs_run and (run is None or run.version > state.version):
        remedy = "Clear the write task, so that it really runs."
        findings.append(finding("no_commit", "This run's write left no commit.", 0, 1, remedy))
    elif _is_missing(listing, exists=bool(state.description or delta), wanted=wanted) and not (
        run and run.outcome == "skipped"
    ):
        where = f"{path} with {dict(wanted)}" if wanted else path
        findings.append(
            finding(
                "missing_table",
                f"There are no data files in {where}.",
                0,
                1,
                "Check the path; it must be a table's folder.",
            )
        )
    return summarize(path, listing, expected, graded(findings, limits), run)


def _is_missing(listing: Listing, exists: bool, wanted: Mapping[str, str]) -> bool:
    return not listing.partitions and (bool(wanted) or not exists)
