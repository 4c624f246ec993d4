"""What a format offers so that a table can leave it, or come to it, with its data files in place."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from layoutflow.formats.conversion_records import Conversion
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.table_state import TableState
from layoutflow.model.table_ref import TableRef


class Opening(NamedTuple):
    """What a format needs in the table's folder to take it over."""

    files: Mapping[str, bytes] = {}
    """By their paths below the table. Their names differ."""
    first_commit: str = ""


class Converter(ABC):
    """Whatever follows `close` can be repeated, also by a process that was asleep through later conversions."""

    @abstractmethod
    def hand_over(self, table: Snapshot) -> TableState:
        """The state with its files, as a plain reader of Hive folders takes them. Raises if that loses anything."""

    @abstractmethod
    def next_commit(self, table: Snapshot) -> int:
        """The number that `close` takes."""

    @abstractmethod
    def close(self, table: Snapshot, name: str) -> None:
        """Tries to make the next commit, which carries `name` and which no writer of this format can follow."""

    @abstractmethod
    def name_in(self, table: TableRef, commit: int) -> str | None:
        """The name that this commit carries, which may be empty. None if there is no such commit."""

    def clear(self, conversion: Conversion) -> None:  # noqa: B027
        """Removes what this format has left in the way of the next one."""

    def clear_late_commits(self, conversion: Conversion) -> None:  # noqa: B027
        """Removes what slow writers of this format have added since the conversion was finished."""

    def require_fit(self, table: TableRef, state: TableState) -> None:  # noqa: B027
        """Raises if this format cannot hold such a table."""

    def opening(self, conversion: Conversion, state: TableState) -> Opening:
        """Changes nothing in storage."""
        return Opening()
