"""Plans a run of a replace_partitions table that is computed date by date."""

from collections.abc import Mapping
from dataclasses import replace

from layoutflow.errors import PipelineError
from layoutflow.formats.records import Batch
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.expressions import shifts_time
from layoutflow.model.periods import is_date_key
from layoutflow.model.slice_rules import window_of
from layoutflow.plan.batches import require_held
from layoutflow.plan.change import Change
from layoutflow.plan.inputs import Input, TableInput
from layoutflow.plan.ownership import require_none_frozen
from layoutflow.plan.slices import NO_DATE, SlicedDates, SlicedInput, SlicedSource
from layoutflow.plan.units import UnitPlanner


def date_column_of(change: Change, opened: Mapping[str, Input]) -> str | None:
    """The partition column that says which date is being computed, if the table's rows depend on that."""
    table, main = change.table, opened.get(change.table.main_input)
    reads_dated = len(opened) < len(table.reads)
    if not (isinstance(main, TableInput) and (table.has_window or change.uses_time or reads_dated)):
        return None
    own, theirs = table.layout.partition_by, date_columns(main)
    if table.has_window:
        found = [name for name in own if name not in main.description.layout.partition_by]
        found = found or [name for name in own if name in theirs]
    elif table.cleaned_partitions & {*theirs, *set(own).difference(main.description.layout.partition_by)} and theirs:
        raise _refusal(change, "A derived partition has no one date for :date or a dated source. Use those upstream.")
    else:
        found = [name for name in own if name in theirs]
    if len(found) > 1:
        raise _refusal(change, f"It is partitioned by {len(found)} dates, {' and '.join(found)}. Keep one.")
    if not (found or change.rebuild) and change.stored_keys:
        raise _refusal(change, f"It is computed date by date, and {main.name} now has a partition that is no date.")
    if table.has_window and not found:
        raise _refusal(change, f"A window needs a date in partition_by, here and in {main.name}.")
    if found and table.input[main.name] is None and any(map(shifts_time, table.expressions.values())):
        raise _refusal(
            change,
            f"This counts from :date, and each date's partition sees only that date of {main.name}. Say which days "
            f"it needs, as in input: {{{main.name}: {{before: 6}}}}, or {main.name}: partition for no others.",
        )
    return found[0] if found else None


def plan_dates(change: Change, opened: Mapping[str, Input]) -> Change:
    """`opened` has every input but the dated sources. Raises NothingToDo if no date is out of date."""
    sliced: list[SlicedInput] = []
    whole = {}
    for name in dict.fromkeys((change.table.main_input, *change.table.reads)):
        read, kind = opened.get(name), change.slicing.slice_of(name)
        if read is None:
            sliced.append(SlicedSource(change.pipeline, name, change.period, change.own_periods))
        elif isinstance(read, TableInput) and kind != "all":
            sliced.append(SlicedDates(read, _their_column(change, read), window_of(kind)))
        else:
            whole[name] = read
    planner = UnitPlanner(change, change.period, sliced, whole)
    change = planner.plan()
    held = {change.partition_of(file.folder)[0] or NO_DATE for file in change.target.files}
    frozen = set(filter(planner.has_expired, held))
    if change.replaces_all:
        require_none_frozen(change, frozen)
        require_held(change, held & change.waiting.keys(), "its inputs no longer all hold")
        return change
    # Only dates that we wrote, or that an input had: the others are someone else's rows.
    ours = change.stored_keys.union(*(read.versions for read in sliced if isinstance(read, SlicedDates)))
    cleared = ((held & ours) | set(change.target.state.lost_batches) & change.stored_keys) - planner.offered - frozen
    batches = {**change.batches, **dict.fromkeys(cleared, Batch(fingerprint=""))}
    if not batches and (change.target.exists or change.waiting):
        raise change.nothing("no partition of its input has changed")
    if not batches:
        return replace(change, replaces_all=True)
    return replace(change, batches=batches, partitions=frozenset((None if key == NO_DATE else key,) for key in batches))


def _their_column(change: Change, read: TableInput) -> str:
    columns = date_columns(read)
    if change.date_column in columns or len(columns) == 1:
        return change.date_column if change.date_column in columns else columns[0]
    raise _refusal(
        change, f"{read.name} must be partitioned by one date, to be read date by date. Or say {read.name}: all."
    )


def date_columns(read: TableInput) -> list[str]:
    """The partition columns that hold dates: by their type, or as text like 2026-01-31."""
    kinds, folders = read.description.columns, {file.folder for file in read.snapshot.files}

    def is_date_text(column: str) -> bool:
        values = {partition_values(folder).get(column) for folder in {*folders, *read.state.folder_versions}} - {None}
        return bool(values) and all(map(is_date_key, values))

    by_type = [name for name in read.description.layout.partition_by if kinds[name] == "date"]
    return by_type or [
        name for name in read.description.layout.partition_by if kinds[name] == "string" and is_date_text(name)
    ]


def _refusal(change: Change, message: str) -> PipelineError:
    return PipelineError(f"tables.{change.step}: {message}", code="invalid_pipeline")
