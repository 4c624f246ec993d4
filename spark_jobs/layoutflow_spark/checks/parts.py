"""The parts of a table that are judged each by itself: its batches, else its partitions, else the whole of it."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from functools import cached_property

from layoutflow.formats.records import WHOLE_INPUT
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.periods import is_date_key, start_of
from layoutflow.plan.change import Change
from layoutflow.plan.slices import NO_DATE
from layoutflow_spark.checks.spec import Part


def part_columns(change: Change) -> tuple[str, ...]:
    if change.stamps_batches:
        return (BATCH_COLUMN,)
    return () if change.table.write_mode == "replace" else change.replaced_by


class Parts:
    """The parts that a change computes, beside those that the table has. `brought` counts the new rows of each."""

    def __init__(self, change: Change, brought: Mapping[Part, int]) -> None:
        self._change, self._columns = change, part_columns(change)
        self.rows = dict(sorted({**dict.fromkeys(self._computed(), 0), **brought}.items(), key=str))
        """The new rows of each part, also of an empty one."""

    @cached_property
    def dated_by(self) -> str | None:
        """The column that puts the parts in the order of time, if just one does."""
        if self._change.stamps_batches or self._change.date_column:
            return self._columns[0]
        dated = [
            name
            for at, name in enumerate(self._columns)
            if (values := {part[at] for part in (*self.rows, *self._stored)} - {None}) and all(map(is_date_key, values))
        ]
        return dated[0] if len(dated) == 1 else None

    @property
    def starts(self) -> dict[str | None, date | None]:
        """The start of each period that the parts have in `dated_by`."""
        return {key: start_of(key) if key else None for key, _ in map(self._placed, self.rows)}

    def label(self, part: Part) -> str:
        if self._change.stamps_batches:
            return f"batch {self._change.label(part[0] or NO_DATE)}"
        values = (
            f"{name}={'null' if value is None else value}" for name, value in zip(self._columns, part, strict=True)
        )
        return "/".join(values) or "the table"

    def comparisons(self) -> Iterator[tuple[Part, Part, int]]:
        """Each computed part, the part before it, and that one's rows. Empty ones are no measure, and are passed over.

        Where parts have no order in time, the one before is the stored one that it replaces.
        """
        if not self.dated_by:
            yield from ((part, part, self._stored[part]) for part in self.rows if self._stored[part])
            return
        after = {part: count for part, count in self._stored.items() if self._is_kept(part)} | self.rows
        series: dict[Part, list[tuple[str, Part]]] = defaultdict(list)
        for part, count in after.items():
            key, others = self._placed(part)
            series[others] += [(key, part)] if key and count else []
        for members in series.values():
            members.sort()
        for part in self.rows:
            key, others = self._placed(part)
            if key and (at := bisect_left(series[others], key, key=lambda member: member[0])):
                before = series[others][at - 1][1]
                yield part, before, after[before]

    def _is_kept(self, part: Part) -> bool:
        change = self._change
        if change.stamps_batches:
            return not change.rebuild
        return change.partitions is not None and part not in change.partitions

    def _placed(self, part: Part) -> tuple[str | None, Part]:
        """The part's period, and its other values."""
        at = self._columns.index(self.dated_by)
        return part[at], part[:at] + part[at + 1 :]

    def _computed(self) -> list[Part]:
        change = self._change
        if change.units:
            return [(None if unit.key == NO_DATE else unit.key,) for unit in change.units]
        # A partition whose rows have all gone is no longer there to be judged.
        return [] if self._columns else [()]

    @cached_property
    def _stored(self) -> Counter[Part]:
        change, stored = self._change, Counter[Part]()
        if change.stamps_batches:
            batches = change.stored.writer(change.writer_name).batches
            return Counter({(key,): batch.rows for key, batch in batches.items() if key != WHOLE_INPUT})
        for file in change.stored.files:
            stored[change.partition_of(file.folder) if self._columns else ()] += file.rows
        return stored
