"""Decides what a run must read and replace. No data is read here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Literal

from layoutflow.days import days_between
from layoutflow.definition import REBUILD_ADVICE, definition_of, require_compatible
from layoutflow.deliveries import find_delivery
from layoutflow.delta_log import OWNER_PROPERTY
from layoutflow.errors import MissingInputError, PipelineError, TableError
from layoutflow.hive_paths import partition_values
from layoutflow.inputs import FileInput, Input, TableInput, missing_delivery, whole_input
from layoutflow.model import Pipeline, Table
from layoutflow.model.rules import partition_problem
from layoutflow.model.table import scopes_are_disjoint
from layoutflow.records import WHOLE_INPUT, Writer
from layoutflow.results import RunReport
from layoutflow.storage_paths import is_hidden
from layoutflow.table_view import TableView, open_table


class NothingToDo(Exception):
    def __init__(self, message: str, version: int, exists: bool) -> None:
        super().__init__(message)
        self.version = version
        self.outcome: Literal["unchanged", "skipped"] = "unchanged" if exists else "skipped"

    def report(self, token: str, step: str, day: date) -> RunReport:
        return RunReport(token=token, step=step, day=day, outcome=self.outcome, message=str(self), version=self.version)


@dataclass(frozen=True)
class Change:
    pipeline: Pipeline
    step: str
    table: Table
    day: date
    target: TableView
    definition: Mapping[str, str]
    replaces_all: bool
    inputs: Mapping[str, Input] = field(default_factory=dict)
    """The main input first."""
    batches: Mapping[str, str] = field(default_factory=dict)
    """The batches to write anew, with their input's fingerprints."""
    partitions: frozenset[tuple[str | None, ...]] | None = None
    """The values of the partitions to recompute."""

    @property
    def writer_name(self) -> str:
        return writer_name(self.pipeline, self.step)

    @property
    def previous(self) -> Writer:
        return self.target.writer(self.writer_name)

    @property
    def main(self) -> Input:
        return self.inputs[self.table.input[0]]

    @property
    def consumed(self) -> dict[str, str]:
        uses_day = self.table.sql and re.search(r"(?<![:\w]):date\b", self.table.sql)
        return {name: read.fingerprint for name, read in self.inputs.items()} | (
            {":date": str(self.day)} if uses_day else {}
        )

    def partition_of(self, folder: str) -> tuple[str | None, ...]:
        """The values that `folder`, of this table or its input, has in this table's partition columns."""
        values = partition_values(folder)
        return tuple(values.get(column) for column in self.table.layout.partition_by)

    def nothing(self, message: str) -> NothingToDo:
        return NothingToDo(message, self.target.state.version, exists=self.target.state.description is not None)


def writer_name(pipeline: Pipeline, step: str) -> str:
    return f"{pipeline.name}.{step}"


def plan_change(pipeline: Pipeline, step: str, day: date, rebuild: bool, moved: Mapping[str, str] = {}) -> Change:
    """Raises NothingToDo. `moved` gives tables other paths, for a dry run."""
    table = pipeline.tables[step]

    def path_of(name: str) -> str:
        return moved.get(pipeline.path_of(name), pipeline.path_of(name))

    # The table is opened before its input is listed: a commit made since then makes this plan lose.
    target = open_table(path_of(step), writer_name(pipeline, step))
    change = Change(
        pipeline, step, table, day, target, definition_of(pipeline, step), rebuild or table.write_mode == "replace"
    )
    _require_ownership(change, rebuild)

    def read(name: str) -> Input:
        try:
            return whole_input(pipeline, name, change.day, path_of(name))
        except MissingInputError:
            if name in pipeline.sources and pipeline.sources[name].optional:
                raise change.nothing(f"{name} is optional and absent") from None
            raise

    source = pipeline.sources.get(table.input[0])
    if table.write_mode == "replace":
        change = _never_older(change, rebuild)
    by_day = table.takes_batches and source is not None and source.is_dated
    main = _changed_deliveries(change) if by_day else read(table.input[0])
    change = replace(change, inputs={main.name: main} | {name: read(name) for name in table.reads[1:]})
    if table.takes_batches:
        return _plan_batches(change)
    if not rebuild and (change.consumed, change.definition) == (change.previous.consumed, change.previous.definition):
        raise change.nothing("its inputs and definition are unchanged")
    change = replace(change, batches={WHOLE_INPUT: main.fingerprint})
    return change if table.write_mode == "replace" else _plan_partitions(change)


def _require_ownership(change: Change, rebuild: bool) -> None:
    target, stored, table = change.target, change.target.state.description, change.table
    if stored is None and not (target.delta and OWNER_PROPERTY in target.delta.properties):
        for file in target.journal.storage.walk(target.path):
            name = file.path[len(target.path) + 1 :]
            is_own_first_commit = table.format == "delta" and not target.delta and target.journal.has_claim()
            if (
                (target.delta or not is_hidden(name))
                and not is_own_first_commit
                and not target.journal.has_moved(target.state)
            ):
                raise TableError(
                    f"{target.path} holds files that layoutflow did not write, such as {name}. Move them, or name the table differently."
                )
    for name, other in target.state.writers.items():
        if name != change.writer_name and not scopes_are_disjoint(other.scope, table.scope):
            raise TableError(
                f"{target.path} belongs to {name}. Only merges with disjoint scopes can share a table; name this one differently."
            )
    if stored and stored.format != table.format:
        raise TableError(
            f"{target.path} is stored as {stored.format}. Give the {table.format} table a new name, and delete the old one when done."
        )
    if stored and not rebuild and not (stored.mode == table.write_mode == "replace"):
        if change.writer_name in target.state.writers:
            require_compatible(target.path, change.previous.definition, change.definition)
        elif stored.layout.partition_by != table.layout.partition_by:
            raise TableError(f"{target.path} is partitioned by {list(stored.layout.partition_by)}. {REBUILD_ADVICE}")


def _never_older(change: Change, rebuild: bool) -> Change:
    sources, newest = change.pipeline.sources, change.previous.day
    depends_on_day = (
        any(sources[name].is_dated for name in change.table.reads if name in sources)
        or ":date" in change.previous.consumed
    )
    if not depends_on_day or str(change.day) >= newest:
        return change
    if rebuild:
        return replace(change, day=date.fromisoformat(newest))
    raise change.nothing(f"it holds {newest}, and an older day never replaces a newer")


def _changed_deliveries(change: Change) -> FileInput:
    name, known = change.table.input[0], change.previous.batches
    source = change.pipeline.sources[name]
    days = {str(day): day for day in days_between(change.day - timedelta(days=source.lookback), change.day)}
    if change.replaces_all:
        days |= {key: date.fromisoformat(key) for key in known if key != WHOLE_INPUT}
    found = {key: find_delivery(change.pipeline, name, days[key]) for key in sorted(days)}
    today = found[str(change.day)]
    is_rebuilding = change.replaces_all and bool(known)
    if not today.present and not source.optional and not is_rebuilding:
        raise missing_delivery(name, today)
    # With a path like {date:%Y-%m}, several days name one delivery, which must not be taken in twice.
    first_days = {key: _first_day_of_delivery(change, days[key]) for key in found}
    found = {str(first_days[key]): delivery for key, delivery in found.items()}
    if change.replaces_all:
        _require_held(change, {key for key, delivery in found.items() if delivery.present})
    wanted = {
        key: delivery
        for key, delivery in found.items()
        if (key in known and change.replaces_all)
        or (delivery.present and (key not in known or known[key].fingerprint != delivery.fingerprint))
    }
    if not wanted:
        raise change.nothing("its delivery is unchanged" if today.present else f"{name} is optional and absent")
    return FileInput(name, source, wanted, {key: date.fromisoformat(key) for key in wanted})


def _first_day_of_delivery(change: Change, day: date) -> date:
    source = change.pipeline.sources[change.table.input[0]]
    path = source.path_on(day)
    for earlier in range(367):
        if source.path_on(day - timedelta(days=earlier + 1)) != path:
            return day - timedelta(days=earlier)
    return day


def _require_held(change: Change, held: set[str]) -> None:
    stored = change.target.state.description
    needed = set(change.previous.batches) - {WHOLE_INPUT}
    if stored and stored.mode == "append":
        needed &= {batch for file in change.target.files for batch in file.batches}
    if lost := sorted(needed - held):
        raise TableError(
            f"Rebuilding {change.target.path} would lose {len(lost)} batch(es) that {change.table.input[0]} no longer "
            f"holds: {', '.join(lost[:5])}. Restore them; or, to start afresh, delete the table and {change.target.journal.folder}."
        )


def _plan_batches(change: Change) -> Change:
    main, known = change.main, change.previous.batches
    if isinstance(main, FileInput) and main.source.is_dated:
        return replace(change, batches={key: delivery.fingerprint for key, delivery in main.deliveries.items()})
    if isinstance(main, TableInput) and main.description.mode == "append":
        (upstream,) = main.state.writers.values()
        offered = {key: main.state.fingerprint_at(batch.version) for key, batch in upstream.batches.items()}
        if change.replaces_all:
            _require_held(change, set(offered))
        wanted = {
            key: made
            for key, made in offered.items()
            if change.replaces_all or key not in known or known[key].fingerprint != made
        }
        main = replace(main, batches=set(wanted))
    elif change.table.mode == "append":
        raise PipelineError(f"tables.{change.step}: append needs an append table as input, and {main.name} is none.")
    else:
        # A merge of an input that has no batches takes each new state of it as the newest one.
        if change.replaces_all:
            _require_held(change, {key for key, batch in known.items() if batch.fingerprint == main.fingerprint})
        is_new = change.replaces_all or change.previous.consumed.get(main.name) != main.fingerprint
        wanted = {max(str(change.day), change.previous.day): main.fingerprint} if is_new else {}
    if not wanted:
        raise change.nothing("it has taken in every batch of its input")
    return replace(change, inputs={**change.inputs, main.name: main}, batches=wanted)


def _plan_partitions(change: Change) -> Change:
    main = change.main
    assert isinstance(main, TableInput)
    if problem := partition_problem(change.table, main.description.layout.partition_by):
        raise PipelineError(f"tables.{change.step}: {problem}")
    table_id, _, version = change.previous.consumed.get(main.name, ":0").partition(":")
    others_changed = any(
        change.previous.consumed.get(name) != made for name, made in change.consumed.items() if name != main.name
    )
    if (
        change.replaces_all
        or others_changed
        or table_id != main.description.table_id
        or change.definition != change.previous.definition
    ):
        return replace(change, replaces_all=True)
    versions = main.state.folder_versions
    changed = [folder for folder, changed_in in versions.items() if changed_in > int(version)]
    if any(partition_values(folder).keys() != set(main.description.layout.partition_by) for folder in changed):
        return replace(change, replaces_all=True)  # The input was rebuilt with other partition columns.
    partitions = frozenset(map(change.partition_of, changed))
    if not partitions:
        raise change.nothing("no partition of its input has changed")
    folders = set(changed)
    if len(change.table.layout.partition_by) < len(main.description.layout.partition_by):
        folders = {folder for folder in versions if change.partition_of(folder) in partitions}
    return replace(change, inputs={**change.inputs, main.name: replace(main, folders=folders)}, partitions=partitions)
