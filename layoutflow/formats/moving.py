"""Moves a table of any format, with its rejects table and its private folder, to another name in its warehouse.

1. A marker under each name keeps everyone else out of both.
2. A writer makes its staging folder first and looks for the marker then, and the move does the two the other way round.
   So either the writer sees the marker and gives up, or the move sees the writer and does not begin.
3. The files move, and the new name's marker goes.

Every step can be repeated, also by two processes at once.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from layoutflow.errors import TableError, TransientError
from layoutflow.formats.names import Move, Names, Rename, marker_path, move_of, require_in_place
from layoutflow.formats.registry import open_in_folder
from layoutflow.formats.staging import ABANDONED_AFTER_SECONDS, staged_path, staging_folders
from layoutflow.model import locations
from layoutflow.model.table_ref import TableRef
from layoutflow.stores.registry import table_storage_for

_SIDE_PATH_KEYS = ("side_files", "side_remove")
_LEFT_BY_ANY_RUN = ("receipts", "staging")


def _is_marker(table: TableRef, path: str) -> bool:
    """A hidden file beside the marker is another process's draft of it."""
    return path == marker_path(table) or path.startswith(f"{table.private_folder}/.")


class TableMove:
    def __init__(self, old: TableRef, new: TableRef) -> None:
        self.old, self.new = old, new
        self._storage = table_storage_for(new.location)
        self._marker = Move(old=old.name, new=new.name)

    @property
    def is_under_way(self) -> bool:
        return self._is_marked(self.new)

    @property
    def has_closed_old_name(self) -> bool:
        return self._is_marked(self.old)

    def file_at_new_name(self) -> str | None:
        """The path of some file which shows that the new name is in use."""
        new = self.new
        harmless = tuple(f"{new.private_folder}/{name}/" for name in _LEFT_BY_ANY_RUN)
        for folder in (new.location, new.rejects_folder, new.private_folder):
            for file in self._storage.walk(folder):
                if not (file.path.startswith(harmless) or _is_marker(new, file.path)):
                    return file.path
        return None

    def require_free_name(self) -> None:
        if found := self.file_at_new_name():
            new = self.new
            raise TableError(
                f"{self.old} cannot be renamed to {new.name}, which is in use: it has {found}. Take renamed_from out, "
                f"or delete {new.location}, its rejects table and {new.private_folder}.",
                code="table_taken",
            )

    def run(self) -> None:
        """Makes the move, or what is left of it."""
        if not self._has_begun():
            self._mark_new_name()
            with self._unless_overtaken():
                self._close_old_name()
                # This finishes a commit that a killed job has left pending.
                open_in_folder(self.old)
                self._require_no_writer(self.old)
            self._storage.write(marker_path(self.new), self._content(has_begun=True))
        self._storage.sync([self.old.private_folder, self.new.private_folder])
        self._storage.move_folder(self.old.location, self.new.location)
        self._storage.move_folder(self.old.rejects_folder, self.new.rejects_folder)
        self._move_private_folder()
        rename, names = Rename(of="table", old=self.old.name, new=self.new.name), Names.of(self.new)
        if rename not in [each for each in names.renames if each.of == "table"][-1:]:
            names.add(self.new, rename)
        self._storage.sync([self.new.warehouse, self.new.private_folder])
        self._storage.delete(marker_path(self.new))

    def _is_marked(self, table: TableRef) -> bool:
        return (move := move_of(table)) is not None and (move.old, move.new) == (self.old.name, self.new.name)

    def _has_begun(self) -> bool:
        move = move_of(self.new)
        return move is not None and move.has_begun and move.old == self.old.name

    def _content(self, has_begun: bool = False) -> bytes:
        return self._marker.model_copy(update={"has_begun": has_begun}).model_dump_json().encode()

    def _mark_new_name(self) -> None:
        if self._storage.create(marker_path(self.new), self._content()) or self.is_under_way:
            return
        left = move_of(self.new)
        if left and left.old == self.new.name and left.old in Names.of(self.old).former_tables:
            self._storage.write(marker_path(self.new), self._content())  # The table goes back to a name that it had.
        else:
            require_in_place(self.new)

    def _close_old_name(self) -> None:
        if self.has_closed_old_name:
            return
        self._require_no_writer(self.new)
        try:
            self.require_free_name()
            if not self._storage.create(marker_path(self.old), self._content()):
                require_in_place(self.old)
        except TableError:
            # Only what stops every process takes the marker away. After a passing fault, another may be moving files.
            if not self.has_closed_old_name:
                self._storage.delete(marker_path(self.new))
                raise

    @contextmanager
    def _unless_overtaken(self) -> Iterator[None]:
        """What goes wrong because another process has taken the files away is no failure."""
        try:
            yield
        except Exception:
            if not (self.has_closed_old_name and (self._has_begun() or not self.is_under_way)):
                raise

    def _require_no_writer(self, table: TableRef) -> None:
        for name in staging_folders(table, abandoned=False):
            raise TransientError(
                f"{self.old} cannot move to {self.new.name} while a run writes {table.name}. Run again when it has "
                f"ended. If it was killed, that is after {ABANDONED_AFTER_SECONDS // 60} minutes without a change "
                f"in {staged_path(table, name)}.",
                code="table_moving",
            )

    def _move_private_folder(self) -> None:
        source, target = self.old.private_folder, self.new.private_folder
        # The metastore has not heard of the new name.
        self._storage.delete_folder(f"{source}/registered")
        names = [file.path.removeprefix(f"{source}/") for file in self._storage.walk(source)]
        names = [name for name in names if not _is_marker(self.old, f"{source}/{name}")]

        def move(name: str) -> None:
            if not name.endswith(".json"):
                self._storage.move(f"{source}/{name}", f"{target}/{name}")
                return
            # Never over a file that is there: it may be from a commit that followed a quicker process's move.
            if (content := self._storage.read(f"{source}/{name}")) is not None:
                self._storage.create(f"{target}/{name}", self._with_new_paths(content))
                self._storage.delete(f"{source}/{name}")

        self._storage.each(move, names)
        self._storage.sync({locations.parent(f"{folder}/{name}") for name in names for folder in (source, target)})
        for name in self._storage.children(source):
            self._storage.drop_empty_folders(f"{source}/{name}", source)

    def _with_new_paths(self, record: bytes) -> bytes:
        """Records of every format name their rejects and delete markers by a path that starts at the warehouse."""
        old, new = (
            [table.in_warehouse(f"{folder}/") for folder in (table.rejects_folder, table.private_folder)]
            for table in (self.old, self.new)
        )

        def moved(path: str) -> str:
            for before, after in zip(old, new, strict=True):
                if path.startswith(before):
                    return after + path.removeprefix(before)
            return path

        def revised(members: dict[str, Any]) -> dict[str, Any]:
            paths = {key: members[key] for key in _SIDE_PATH_KEYS if isinstance(members.get(key), list)}
            return members | {key: list(map(moved, value)) for key, value in paths.items()}

        if not any(folder.encode() in record for folder in old):
            return record
        return json.dumps(json.loads(record, object_hook=revised), separators=(",", ":")).encode()
