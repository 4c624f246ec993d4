"""What a table remembers of renames, and the marker of a move. Both lie beside its records, so they need no commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from layoutflow.errors import TableError, TransientError
from layoutflow.formats.parsing import parse_stored
from layoutflow.model.table_ref import TableRef
from layoutflow.results import Stored
from layoutflow.stores.registry import storage_for, table_storage_for


class Rename(Stored):
    """A new name for the table, or for one of its writers as `<pipeline>.<step>`."""

    format_version: int = 1
    of: Literal["table", "writer"]
    old: str
    new: str


@dataclass(frozen=True)
class Names:
    """A table's renames, oldest first.

    Records and a format's log know a writer by its first name for good. So a run that was planned before a rename
    and one that was planned after it are rivals like any two runs of one step.
    """

    renames: tuple[Rename, ...]

    @classmethod
    def of(cls, table: TableRef) -> Names:
        storage, folder = storage_for(table.location), _folder(table)
        paths = [f"{folder}/{name}" for name in sorted(storage.children(folder)) if name.endswith(".json")]
        return cls(tuple(parse_stored(Rename, content, path) for path in paths if (content := storage.read(path))))

    def add(self, table: TableRef, rename: Rename) -> bool:
        """Stores the rename that follows these. Returns False if someone else has stored one first."""
        path = f"{_folder(table)}/{len(self.renames) + 1:010d}.json"
        return table_storage_for(table.location).create(path, rename.model_dump_json().encode())

    def then(self, rename: Rename) -> Names:
        return Names((*self.renames, rename))

    @property
    def former_tables(self) -> list[str]:
        return [rename.old for rename in self.renames if rename.of == "table"]

    def current(self, name: str, of: str = "writer") -> str:
        """What became of a name."""
        for rename in self.renames:
            name = rename.new if (rename.of, rename.old) == (of, name) else name
        return name

    def stored(self, writer: str) -> str:
        """The first name of the writer that has this one now."""
        for rename in reversed(self.renames):
            writer = rename.old if (rename.of, rename.new) == ("writer", writer) else writer
        return writer


class Move(Stored):
    """The marker of a move. It stays under the old name, and lies under the new one until all files have come."""

    format_version: int = 1
    old: str
    new: str
    has_begun: bool = False
    """Whether the last writer of the old name has ended, so that files may be missing there."""


def marker_path(table: TableRef) -> str:
    return f"{table.private_folder}/renamed.json"


def move_of(table: TableRef) -> Move | None:
    content = storage_for(table.location).read(marker_path(table))
    return None if content is None else parse_stored(Move, content, marker_path(table))


def require_in_place(table: TableRef) -> None:
    """Raises if the table has left this name, or has not fully arrived under it."""
    if (move := move_of(table)) is None:
        return
    new = table.sibling(move.new)
    unfinished = f"Unless its run is still going, run {move.new} again with renamed_from: {move.old}."
    if table == new:
        raise TransientError(f"{table} is being moved here from {move.old}. {unfinished}", code="table_moving")
    is_arriving = (arrival := move_of(new)) and arrival.old == move.old
    advice = (
        f"Its files are still being moved. {unfinished}"
        if is_arriving
        else f"To free the old name for another table, delete {table.private_folder}."
    )
    raise TableError(f"{table} was renamed to {new}. Use that name. {advice}", code="table_renamed")


@contextmanager
def unless_moved(table: TableRef) -> Iterator[None]:
    """Files vanish under whoever uses a table while it moves. That is the error, whatever it looks like."""
    try:
        yield
    except Exception:
        if (move := move_of(table)) and move.old == table.name:
            require_in_place(table)
        raise


def _folder(table: TableRef) -> str:
    return f"{table.private_folder}/names"
