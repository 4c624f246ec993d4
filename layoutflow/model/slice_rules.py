"""Decides which slice of each input a table reads, and refuses forms that have two readings.

Validation applies these rules to what the file declares. A run applies them again, once it has also seen the tables
of other pipelines.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from layoutflow.model.base import Problems
from layoutflow.model.expressions import TIME_PARAMETERS, parameters_in
from layoutflow.model.periods import Period
from layoutflow.model.slices import Slice, Window
from layoutflow.model.sql_structure import columns_in, union_branches
from layoutflow.model.table import Table


class Shape(NamedTuple):
    """How an input can be sliced."""

    period: Period | None = None
    """What each delivery of a dated source, or each batch of an append table, covers."""
    partition_by: tuple[str, ...] | None = None
    """None unless it is a pipeline's table."""

    @property
    def is_dated_source(self) -> bool:
        return self.period is not None and self.partition_by is None


@dataclass(frozen=True)
class Slicing:
    table: Table
    shapes: Mapping[str, Shape]
    """An input of which nothing is known yet is left out."""
    run_period: Period

    @cached_property
    def period(self) -> Period:
        """What one batch covers: a delivery or batch of the main input, or the run's period if that holds several."""
        main = self.shapes.get(self.table.main_input, Shape())
        if main.period is None or not self.table.takes_batches:
            return self.run_period
        holds_several = main.is_dated_source and main.period.name in self.run_period.made_of
        return self.run_period if holds_several else main.period

    def slice_of(self, name: str) -> Slice:
        """The declared slice, or else the usual one. A dated source's is always its period's delivery: `batch`."""
        table, shape = self.table, self.shapes.get(name, Shape())
        if declared := table.input.get(name):
            return declared
        if shape.is_dated_source or (name == table.main_input and table.takes_batches and shape.period):
            return "batch"
        return "partition" if name == table.main_input and table.mode == "replace_partitions" else "all"

    @cached_property
    def spread(self) -> list[str]:
        """The inputs each of whose rows belongs to one batch or partition. Rows of the others are seen repeatedly."""

        def is_spread(name: str) -> bool:
            period = self.shapes.get(name, Shape()).period
            if self.slice_of(name) != "batch":
                return self.slice_of(name) != "all"
            return self.table.takes_batches and (period is None or self.period.holds(period))

        return [name for name in self.table.row_inputs if is_spread(name)] if is_spread(self.table.main_input) else []

    def problems(self) -> Problems:
        for name in self.table.reads:
            if problem := self._slice_problem(name):
                yield ("input",), problem
        if (main := self.shapes.get(self.table.main_input)) is None or self.table.write_mode == "replace":
            return
        if self.table.mode == "append" and self.slice_of(self.table.main_input) == "all":
            yield ("mode",), "append needs a source with {date} in its path, or an append table. Use mode: replace."
        elif self.table.mode == "replace_partitions" and main.partition_by is None:
            yield ("mode",), "replace_partitions follows a partitioned table. Take the source in with append first."
        elif self.table.mode == "replace_partitions":
            yield from ((("layout", "partition_by"), problem) for problem in self._partition_problems())
        if self.table.sql and set(self.table.input) - set(self.spread):
            try:
                problem = self.union_problem(union_branches(self.table.sql))
            except ValueError as error:
                problem = f"This query's UNION cannot be checked ({error}). Correct it, or give the UNION a table."
            if problem:
                yield ("sql",), problem

    def union_problem(self, unions: Iterable[list[set[str]]]) -> str | None:
        """Each union is given as the names, in lower case, of the inputs that each of its sides reads."""
        spread = {name.lower() for name in self.spread}
        for sides in unions:
            alone = [side for side in sides if not side & spread]
            repeated = [name for name in self.table.input if any(name.lower() in side for side in alone)]
            if repeated and len(alone) < len(sides):
                return self._repetition(repeated[0])
        return None

    def _repetition(self, name: str) -> str:
        unit, shape = "batch" if self.table.takes_batches else "partition", self.shapes.get(name, Shape())
        if self.slice_of(name) != "batch":
            advice = f"Say {name}: {unit} under input if it has them, or use mode: replace."
        elif self.table.takes_batches and shape.period and shape.period.holds(self.period):
            advice = f"One delivery or batch of it can span several {self.period.name}s: list it first under input."
        elif self.table.takes_batches:
            advice = "Its periods and the first input's overlap. Unite them in replace or replace_partitions."
        else:
            advice = "Take it in with append first."
        return f"The union would add the rows of {name} again for every {unit}. {advice}"

    def _slice_problem(self, name: str) -> str | None:
        table, declared, shape = self.table, self.table.input.get(name), self.shapes.get(name)
        if shape and shape.is_dated_source:
            if declared in (None, "batch"):
                return None
            return f"{name} has a {{date}} path, so its slice is batch. For more of it, take it in with append first."
        if declared == "batch" and not table.takes_batches:
            advice = f"Say {name}: partition." if table.mode == "replace_partitions" else "Name the mode."
            return f"{name}: batch needs mode: append or merge. {advice}"
        if declared == "batch" and shape and not shape.period:
            return f"{name} has no batches: it is neither a dated source nor an append table. Say {name}: all."
        if declared not in (None, "batch", "all") and table.mode != "replace_partitions":
            return f"The slice of {name} needs mode: replace_partitions. Name that mode, or say batch or all."
        if declared not in (None, "batch", "all") and shape and not shape.partition_by:
            return f"{name} is no partitioned table. Say {name}: all."
        is_further = name in table.row_inputs and name != table.main_input
        if declared is None and is_further and table.takes_batches and shape and shape.period:
            slices = ", ".join(
                f"{other}: {'batch' if other == name else self.slice_of(other)}" for other in table.input
            )
            return (
                f"{name} is an append table, which can be read batch by batch or whole. "
                f"Say which, as in input: {{{slices}}}, or with {name}: all."
            )
        if name == table.main_input and declared == "all" and table.mode == "replace_partitions":
            return f"With {name}: all, no input says which partitions to recompute. Use mode: replace."
        return None

    def _partition_problems(self) -> Iterable[str]:
        table = self.table
        for name in table.reads:
            theirs, kind = self.shapes.get(name, Shape()).partition_by, self.slice_of(name)
            if theirs is None or kind in ("batch", "all"):
                continue
            own = set(table.layout.partition_by) - set(theirs)
            if table.has_window:
                own = own if len(own) > 1 else set()  # One may be the date, under another name.
            elif name == table.main_input:
                own = {column for column in own | table.cleaned_partitions if not self._follows_from(column, theirs)}
            if own:
                made = (
                    "or made from those alone by clean.derive. Partition the two alike, or use mode: replace or append"
                )
                yield (
                    f"replace_partitions needs {min(own)} to be among the partition columns of {name} "
                    f"({', '.join(theirs) or 'none'}), "
                    f"{made if name == table.main_input else f'to read it by partition. Or say {name}: all'}."
                )

    def _follows_from(self, column: str, partition_by: Collection[str]) -> bool:
        """Whether `clean` makes the column from these alone."""
        if not (clean := self.table.clean):
            return False
        known = {clean.rename.get(name, name).lower() for name in partition_by}
        for name, expression in clean.derive.items():
            is_timeless = set(parameters_in(expression)).isdisjoint(TIME_PARAMETERS)
            follows = is_timeless and (columns_in(expression) or set()) <= known
            known = known | {name.lower()} if follows else known - {name.lower()}
        return column.lower() in known


def window_of(kind: Slice) -> Window:
    return kind if isinstance(kind, Window) else Window()
