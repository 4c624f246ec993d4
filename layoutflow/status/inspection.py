"""Gathers the status of a pipeline's tables."""

import shlex
from collections.abc import Collection
from datetime import UTC, date, datetime
from typing import Any

from layoutflow.audit.coverage import coverage_of_step
from layoutflow.errors import LayoutflowError, PipelineError
from layoutflow.formats.snapshot import Snapshot
from layoutflow.model.periods import label, start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import SparkSettings
from layoutflow.status.records import Commit, ForwardChange, PipelineStatus, TableStatus, Wait
from layoutflow.status.stored_step import StoredStep
from layoutflow.status.waits import Waits
from layoutflow.stores.registry import storage_for
from layoutflow.submit.connections import connected


def status_of(pipeline: Pipeline, names: Collection[str] = (), now: datetime | None = None) -> PipelineStatus:
    """The status of the named tables, or of all."""
    steps = [step for step in pipeline.steps_named(names) if step in pipeline.tables]
    if not steps:
        raise PipelineError(
            f"{', '.join(names) or pipeline.name} only compacts, and holds no periods. Use layoutflow audit PATH.",
            code="bad_argument",
        )
    tables: dict[str, TableStatus] = {}
    for step in steps:
        with connected(SparkSettings(storage_connection=pipeline.spark_of(step).storage_connection)):
            found = _table_status(pipeline, step, pipeline.batch_period.last_finished(now))
        if busy := [name for name in pipeline.upstream_of(step) if name in tables and _will_change(tables[name])]:
            wait = Wait(kind="upstream", message=f"It follows what waits for {', '.join(busy)}.", inputs=tuple(busy))
            # Where the input is yet to be made, that says it all.
            others = [other for other in found.waits if other.code != "missing_input" or other.periods]
            found = found.model_copy(update={"waits": (*others, wait)})
        tables[step] = found
    return PipelineStatus(pipeline=pipeline.name, tables=tuple(tables.values()))


def _will_change(table: TableStatus) -> bool:
    return any(wait.kind in ("stop", "definition", "delete", "input", "upstream") for wait in table.waits)


def _table_status(pipeline: Pipeline, step: str, last_finished: date) -> TableStatus:
    table = pipeline.table_ref(step)
    try:
        stored = StoredStep.open(pipeline, step)
    except LayoutflowError as error:
        # One table that cannot be opened must not hide the others.
        return TableStatus(step=step, path=str(table), waits=(Wait(kind="stop", code=error.code, message=str(error)),))
    snapshot, facts, waits = stored.snapshot, _stored_facts(stored, last_finished), []
    if snapshot.ref != table:
        waits.append(Wait(kind="rename", message=f"The next run moves it to {table}."))
    if snapshot.is_pending:
        # A plan would be made on files that are not in place yet.
        command = f"layoutflow recover {shlex.quote(str(snapshot.ref))}"
        message = f"A commit is recorded but not yet in place. Unless its job is still running, run: {command}"
        waits.append(Wait(kind="pending_commit", message=message))
    else:
        search = Waits(stored, last_finished)
        waits += search.find()
        facts["deliveries_compared"] = search.narrowed_to
    return TableStatus(step=step, path=str(snapshot.ref), waits=tuple(waits), **facts)


def _stored_facts(stored: StoredStep, last_finished: date) -> dict[str, Any]:
    pipeline, snapshot, writer = stored.pipeline, stored.snapshot, stored.writer
    if not (description := snapshot.state.description):
        return {}

    def named(key: str) -> str:
        return label(pipeline.batch_period.local(start_of(key)))

    return {
        "format": description.format,
        "mode": description.mode,
        "columns": description.columns,
        "partition_by": description.layout.partition_by,
        "file_count": len(snapshot.files),
        "byte_count": sum(file.bytes for file in snapshot.files),
        "last_commit": _last_commit(snapshot),
        "newest_run": named(writer.day) if writer.day else None,
        "periods": coverage_of_step(pipeline, stored.step, snapshot, last_finished if pipeline.schedule else None),
        "forwards": [ForwardChange(start=named(one.start), settings=one.settings) for one in writer.forwards],
    }


def _last_commit(snapshot: Snapshot) -> Commit:
    file = storage_for(snapshot.path).info(snapshot.commit_file)
    return Commit(version=snapshot.state.version, at=datetime.fromtimestamp(file.modified, UTC) if file else None)
