"""Plans the takeover of a table that another job wrote, whose rows become one batch."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.records import Batch
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.column_types import is_widening
from layoutflow.model.format_features import PLAIN_FORMAT
from layoutflow.model.locations import is_hidden
from layoutflow.model.periods import Day, is_date_key, key_of, start_of
from layoutflow.model.source import Source
from layoutflow.plan.change import Change
from layoutflow.plan.deliveries import Delivery
from layoutflow.plan.inputs import FileInput
from layoutflow.plan.relayout import ColumnMap, fills_for
from layoutflow.plan.slices import ABSENT
from layoutflow.stores.storage import FileInfo


@dataclass(frozen=True)
class Adoption:
    change: Change
    """Its target has the other job's files, and its inputs are there only to tell their columns."""

    @property
    def through(self) -> str:
        return self.change.key_holding(self.change.periods[-1])

    def reading(self, columns: Mapping[str, str]) -> Change:
        """A change whose input is the other job's files, as a source with these columns."""
        change, path = self.change, self.change.target.path
        files = [
            FileInfo(f"{path}/{file.path}", file.bytes, 0) for file in change.target.files if not is_hidden(file.path)
        ]
        source = Source.model_construct(
            path=path, format=PLAIN_FORMAT, columns=columns, optional_columns=tuple(columns)
        )
        read = FileInput(change.table.main_input, source, {self.through: Delivery(path, path, files, True)})
        return replace(change, table=change.table.model_copy(update={"max_rejected": 0}), inputs={read.name: read})

    def column_map(self, found: Mapping[str, str], produced: Mapping[str, str]) -> ColumnMap:
        """`found` has the table's columns, with no type for those that only folder names hold."""
        spelled = {name.lower(): name for name in produced}
        found = {name: kind for name, kind in found.items() if name != BATCH_COLUMN}
        if extra := [name for name in found if name.lower() not in spelled]:
            raise self.refusal(
                f"it has the column {extra[0]!r}, which the step does not write. Declare it, as an optional column or "
                "with clean.derive. Once the table is adopted, --relayout can drop it"
            )
        renames = {name: spelled[name.lower()] for name in found}
        for name, kind in found.items():
            if kind and not is_widening(kind, wanted := produced[renames[name]]):
                raise self.refusal(f"column {name!r} is {kind} there, and the step writes {wanted}. Declare {kind}")
        table = self.change.table
        fills = fills_for(self.change, table.clean.derive if table.clean else {}, found, produced)
        for name in (*table.layout.partition_by, *(table.merge.keys if table.merge else ())):
            if spelled.get(name.lower()) not in {*renames.values(), *fills, None}:
                raise self.refusal(f"it has no column {name!r}. Make it with clean.derive from columns that it has")
        return ColumnMap(produced, renames, fills)

    def require_no_later_date(self, folders: Collection[str]) -> None:
        change = self.change
        end = change.slicing.period.interval(start_of(self.through)).end - timedelta(seconds=1)
        dates = (value for folder in folders for value in partition_values(folder).values() if is_date_key(value))
        latest = max(filter(None, dates), default="")
        if latest > key_of(Day(change.pipeline.timezone).containing(end)) and not change.request.force:
            raise self.refusal(
                f"it has rows of {latest}, which the run for that day would add again. Give the last period that the "
                "other job has loaded as --through. If that date does not say when rows were loaded, add --force"
            )

    def refusal(self, problem: str) -> TableError:
        path = self.change.target.path
        return TableError(f"{path} cannot be adopted: {problem}. Nothing was changed.", code="cannot_adopt")


def plan_adoption(change: Change) -> Adoption:
    """`change` has inputs that tell their columns. Raises NothingToDo if this adoption has been made."""
    plan, target, table = Adoption(change), change.target, change.table
    if change.previous.adopted_through == plan.through:
        raise change.nothing("it has been adopted")
    if target.state.description:
        raise plan.refusal("a pipeline writes it already")
    if not table.takes_batches:
        raise plan.refusal(
            f"under mode: {table.write_mode} its rows are computed from its input. Move the folder away and run the "
            "pipeline, or make it an append or merge table"
        )
    if target.exists and target.format_name != table.format:
        raise plan.refusal(f"it is a {target.format_name} table. Say format: {target.format_name}")
    if not change.inputs:
        raise plan.refusal(
            "the columns of its input are not known yet. Declare the source's columns, or adopt the input table first"
        )
    try:
        target = target.with_other_files()
    finally:
        if target.has_later_commit():
            raise ConflictError(f"{target.path} was written while it was being listed.", code="conflict")
    if not (target.files or target.exists):
        raise plan.refusal("there are no files. Check the warehouse, and that the table is named like its folder")
    return Adoption(
        replace(change, target=target, replaces_all=True, batches={plan.through: Batch(fingerprint=ABSENT)})
    )
