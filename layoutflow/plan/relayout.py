"""Plans the commit that gives a table its present definition without reading its inputs' rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

from layoutflow.errors import MissingInputError, TableError
from layoutflow.formats.records import Forward
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.column_types import is_widening
from layoutflow.model.expressions import TIME_PARAMETERS, clock_in, parameters_in
from layoutflow.model.periods import start_of
from layoutflow.model.sql_structure import columns_in
from layoutflow.plan.change import Change
from layoutflow.plan.differences import Comparison, advice
from layoutflow.plan.inputs import FileInput, Input, whole_input
from layoutflow.plan.ownership import comparison_of
from layoutflow.sizes import GIB

PART_BYTES = GIB
"""How much of the table is rewritten at a time. A crash undoes no more than that."""


@dataclass(frozen=True)
class Conversion:
    """The table goes over to its declared format."""

    change: Change


@dataclass(frozen=True)
class ColumnMap:
    """How the stored columns become the declared ones. One that comes from nowhere is null."""

    columns: Mapping[str, str]
    renames: Mapping[str, str]
    fills: Mapping[str, str]
    """The expression of each new column that follows from the stored ones."""
    dropped: Sequence[str] = ()


@dataclass(frozen=True)
class Relayout:
    change: Change
    """Its inputs are there only to tell their columns. It has none if some cannot."""
    comparison: Comparison

    @property
    def goes_forward(self) -> bool:
        is_of_rows = self.comparison.of_kind("columns", "derived", "transform") or self.comparison.has_new_columns
        return self.change.request.forward and bool(is_of_rows)

    @property
    def forwards(self) -> tuple[Forward, ...]:
        change, earlier = self.change, self.change.previous.forwards
        if not self.goes_forward:
            return earlier
        start = change.key_holding(change.periods[0])
        new = Forward(start=start, settings=tuple(key for key in self.comparison.changed if "layout." not in key))
        return (*(each for each in earlier if each.start < start), new)

    def column_map(self, produced: Mapping[str, str] | None) -> ColumnMap:
        """`produced` has the columns that the transform gives now, if they are known."""
        change, stored = self.change, self.change.target.state.description
        assert stored
        renames = {old: new for old, new in self.comparison.renames.items() if old in stored.columns}
        for old, new in self.comparison.inherited.items() if produced else ():
            if old in stored.columns and old not in (produced or ()) and new not in stored.columns:
                renames.setdefault(old, new)
        renames = {old: new for old, new in renames.items() if produced is None or new in produced}
        spelled = {name.lower(): name for name in produced or ()}
        renames |= {
            old: new for old in stored.columns.keys() - renames if (new := spelled.get(old.lower(), old)) != old
        }
        # The tables downstream follow a rename by the name that has gone.
        if clash := stored.columns.keys() & renames.values():
            raise _refusal(
                change,
                f"a column is renamed to {min(clash)!r}, which the table still has. Drop or rename that one first, in "
                "a relayout of its own.",
            )
        if reused := renames.keys() & (produced or {}).keys():
            raise _refusal(
                change,
                f"{min(reused)!r} is renamed, and a new column takes its name, so the tables downstream would mix the "
                "two. Rename it first, in a relayout of its own, and then add the new column.",
            )
        held = {renames.get(name, name): kind for name, kind in stored.columns.items()}
        if produced is None:
            return ColumnMap(held, renames, {})
        for name in held.keys() & produced.keys():
            if not is_widening(held[name], produced[name]):
                problem = f"column {name!r} was {held[name]}, and {produced[name]} cannot hold all such values."
                raise _refusal(change, f"{problem} {advice('--rebuild')}")
        fills = fills_for(change, self.comparison.derived, held, produced)
        dropped = [name for name in held if name not in produced]
        self._require_meant(dropped, [name for name in produced if name not in {*held, *fills}])
        return ColumnMap(held if held == produced else produced, renames, fills, dropped)

    def _require_meant(self, dropped: Sequence[str], empty: Sequence[str]) -> None:
        change = self.change
        if late := [name for name in empty if name in change.table.layout.partition_by]:
            raise _refusal(
                change,
                f"the stored rows have no values for the partition column {late[0]!r}. Make it with clean.derive from "
                f"columns that the table has. Or: {advice('--rebuild')}",
            )
        for deletion in change.target.state.deletions if not change.request.force else ():
            names = set(map(str.lower, dropped)) & (columns_in(deletion.where) or set())
            if names and not deletion.is_followed:
                raise _refusal(
                    change,
                    f"rows were deleted where {deletion.where:.200}, and without {min(names)!r} no rerun or rebuild of "
                    "those periods could keep them out. Keep the column, or add --force.",
                )
        is_declared = not change.table.python and all(
            read.source.columns for read in change.inputs.values() if isinstance(read, FileInput)
        )
        if dropped and (empty or not is_declared) and not change.request.force:
            rename = f" If it is now called {empty[0]!r}, say so with clean.rename." if empty else ""
            raise _refusal(
                change, f"this would drop the column {dropped[0]!r} with its values.{rename} To drop it, add --force."
            )


def plan_relayout(change: Change) -> Relayout | None:
    """None for a table that is replaced whole, unless only its layout differs."""
    comparison, stored = comparison_of(change), change.target.state.description
    assert stored
    if not stored.is_replaced_whole:
        return Relayout(with_input_columns(change), comparison)
    changed = comparison.changed
    is_layout = all(key.startswith("layout.") for key in changed)
    return Relayout(change, comparison) if change.request.relayout and change.is_redefined and is_layout else None


def with_input_columns(change: Change) -> Change:
    """A source that declares no columns shows them by a delivery: the run's, or the newest that the table holds."""
    starts = [change.periods[-1], *map(start_of, filter(None, [change.previous.day]))]
    inputs: dict[str, Input] = {}
    for name in change.table.reads:
        source = change.pipeline.sources.get(name)
        if source and source.columns and source.format != "table" and not source.is_snapshot:
            inputs[name] = FileInput(name, source, {})
        for start in starts:
            if name not in inputs:
                with suppress(MissingInputError):
                    inputs[name] = whole_input(change.pipeline, name, start, {})
    return replace(change, inputs=inputs if len(inputs) == len(change.table.reads) else {})


def fills_for(
    change: Change, derived: Mapping[str, str], held: Mapping[str, str], produced: Mapping[str, str]
) -> dict[str, str]:
    """Those of the `derived` columns that the table lacks, and that its own columns give the same values for."""
    table, fills = change.table, dict[str, str]()
    known = {name.lower() for name in held}
    order = [name.lower() for name in table.clean.derive] if table.clean and not table.aggregate else []
    for name, text in derived.items() if order else ():
        is_timeless = set(parameters_in(text)).isdisjoint(TIME_PARAMETERS) and not clock_in(text)
        needs, final = columns_in(text), known.difference(order[order.index(name.lower()) :])
        if name in produced and name.lower() not in known and is_timeless and needs is not None and needs <= final:
            fills[name] = text
            known.add(name.lower())
    return fills


def in_parts(
    files: Sequence[DataFile], partition_by: Sequence[str], renames: Mapping[str, str]
) -> list[list[DataFile]]:
    """Cuts the files so that no new partition takes rows from two parts."""

    def shared_values(file: DataFile) -> list[str]:
        values = partition_values(file.folder).items()
        return [value or "" for name, value in values if renames.get(name, name) in partition_by]

    parts: list[list[DataFile]] = []
    filled = PART_BYTES
    for _, group in groupby(sorted(files, key=lambda file: (shared_values(file), file.path)), shared_values):
        if filled >= PART_BYTES:
            parts.append([])
            filled = 0
        for file in group:
            parts[-1].append(file)
            filled += file.bytes
    return parts


def _refusal(change: Change, problem: str) -> TableError:
    return TableError(f"{change.target.path} cannot be relaid: {problem}", code="definition_changed")
