"""Parquet's half of a conversion. Its records stay, so that their numbers stay taken."""

from contextlib import suppress

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.converter import Converter
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import Record
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.table_state import TableState
from layoutflow.model.table_ref import TableRef


class ParquetConverter(Converter):
    """It needs no opening, since the journal goes on from the conversion's own record."""

    def hand_over(self, table: Snapshot) -> TableState:
        if odd := sorted(file.path for file in {*table.listing({}, written_in=0).files} ^ {*table.files}):
            raise TableError(
                f"{table.path} cannot be converted: {odd[0]} disagrees with the table's commits. "
                "Run layoutflow audit on it.",
                code="damaged_table",
            )
        return table.state

    def next_commit(self, table: Snapshot) -> int:
        return table.state.version + 1

    def close(self, table: Snapshot, name: str) -> None:
        with suppress(ConflictError):
            Journal(table.path).commit(table.state, Record(staging=name))

    def name_in(self, table: TableRef, commit: int) -> str | None:
        record = Journal(table.location).record(commit)
        return record.staging if record else None
