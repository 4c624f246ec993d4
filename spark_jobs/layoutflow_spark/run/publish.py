"""Checks staged files by the audit's rules, and commits them."""

import uuid
from collections.abc import Collection, Mapping, Sequence

from layoutflow.audit.inspection import expectation_for
from layoutflow.audit.listing import Listing
from layoutflow.audit.rules import check, graded
from layoutflow.errors import AuditError, ConflictError
from layoutflow.formats.records import Batch, Description, Record, TableState, Writer
from layoutflow.formats.staging import Staging
from layoutflow.layout.data_file import DataFile, by_folder
from layoutflow.model import locations
from layoutflow.model.rules import REJECTS_SUFFIX
from layoutflow.plan.change import Change
from layoutflow.plan.replacement import Replacement
from layoutflow.results import Finding
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import Tally
from layoutflow_spark.write.parquet_files import StagedFile


def audit_findings(change: Change, columns: Mapping[str, str], files: Sequence[DataFile]) -> tuple[Finding, ...]:
    """What the audit would say of a table of these files."""
    expected = expectation_for(describe(change, change.target.state, columns), None, change.table.audit)
    return graded(check(Listing(by_folder(files)), expected), change.table.audit)


def check_before_publishing(
    change: Change, columns: Mapping[str, str], staged: Sequence[StagedFile], replacement: Replacement
) -> None:
    removed = {file.path for file in replacement.removed}
    files = [*(file for file in change.target.files if file.path not in removed), *(done.file for done in staged)]
    if blocking := [found for found in audit_findings(change, columns, files) if found.blocking]:
        raise AuditError(
            "The new files would fail the audit, so nothing was published.\n" + "\n".join(map(str, blocking))
        )


def require_unchanged_inputs(change: Change) -> None:
    for read in change.inputs.values():
        if read.has_changed(change.pipeline):
            raise ConflictError(f"{read.name} changed while it was being read.")


def describe(change: Change, state: TableState, columns: Mapping[str, str]) -> Description:
    table = change.table
    table_id = state.description.table_id if state.description else uuid.uuid4().hex
    return Description(
        table_id=table_id, format=table.format, mode=table.write_mode, layout=table.layout, columns=columns
    )


def reject_files(change: Change, tally: Tally) -> list[tuple[str, str]]:
    return [
        (batch, f"{locations.name(change.target.path)}{REJECTS_SUFFIX}/{name}") for batch, name in tally.reject_files
    ]


def change_record(
    change: Change,
    staging: Staging,
    description: Description,
    rows_by_batch: Mapping[str, int],
    side_files: Collection[tuple[str, str]],
) -> Record:
    """Everything but the table's files. `side_files` pairs a batch with a path."""
    previous = change.previous
    batches = {
        key: Batch(
            fingerprint=fingerprint,
            rows=rows_by_batch.get(key, 0),
            side_files=tuple(path for batch, path in side_files if batch == key),
        )
        for key, fingerprint in change.batches.items()
    }
    replaced = [batch for key, batch in previous.batches.items() if change.replaces_all or key in batches]
    return Record(
        staging=staging.name,
        moves_files=change.table.format == "parquet",
        description=description,
        writer_name=change.writer_name,
        writer=Writer(
            definition=change.definition,
            scope=change.table.scope,
            consumed=change.consumed,
            day=max(previous.day, str(change.day)),
            batches=batches,
            delta_transaction=previous.delta_transaction,
        ),
        forgets_batches=change.replaces_all,
        side_remove=tuple(path for batch in replaced for path in batch.side_files),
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
    require_unchanged_inputs(change)
    live = {file.path for file in change.target.files}
    # Of a Delta table, also the files that other writers have removed since our last record.
    outdated = [file.path for file in change.target.state.files if file.path not in live]
    record = change_record(
        change, staging, describe(change, change.target.state, columns), rows_by_batch, side_files
    ).model_copy(
        update={
            "add": tuple(done.file for done in staged),
            "remove": (*(file.path for file in replacement.removed), *outdated),
            "changed_folders": tuple(sorted(replacement.changed_folders)),
        }
    )
    if change.table.format == "parquet":
        return staging.commit(record)
    from layoutflow_spark.formats.delta.commit import publish_change

    return publish_change(engine, change, staging, record, staged, replacement.removed)
