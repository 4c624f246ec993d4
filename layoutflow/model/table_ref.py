"""How the code names a table, and the places that belong to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from layoutflow.model import locations

REJECTS_SUFFIX = "_rejects"


class TableRef(ABC):
    """Identifies a table, which may not exist yet. References can be compared, hashed and pickled."""

    @abstractmethod
    def __str__(self) -> str:
        """The text by which a user names the table, in messages and on the command line."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Its name within its warehouse."""

    @property
    @abstractmethod
    def uri(self) -> str:
        """The same for every pipeline that writes or reads the table. DAG files ask for it, so it needs no request."""

    @property
    @abstractmethod
    def location(self) -> str:
        """The folder of its data files."""

    @property
    @abstractmethod
    def warehouse(self) -> str:
        """The folder that holds its private folder and its rejects table, on the same store as its data files."""

    @abstractmethod
    def sibling(self, name: str) -> TableRef:
        """The table of that name in the same warehouse."""

    @property
    def private_folder(self) -> str:
        """Where its records and staging area live."""
        return f"{self.warehouse}/{locations.PRIVATE_FOLDER}/{self.name}"

    @property
    def rejects_folder(self) -> str:
        return f"{self.warehouse}/{self.name}{REJECTS_SUFFIX}"

    def in_warehouse(self, path: str) -> str:
        """`path` as records store it: relative to the warehouse, so that a warehouse can be moved."""
        return path.removeprefix(f"{self.warehouse}/")


@dataclass(frozen=True)
class PathRef(TableRef):
    """A table that is known by its folder."""

    path: str
    """As `locations.absolute` spells it."""

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return locations.name(self.path)

    @property
    def uri(self) -> str:
        return locations.as_uri(self.path)

    @property
    def location(self) -> str:
        return self.path

    @property
    def warehouse(self) -> str:
        return locations.parent(self.path)

    def sibling(self, name: str) -> PathRef:
        return PathRef(f"{self.warehouse}/{name}")


def parse_table_ref(text: str | Path) -> TableRef:
    """The table that a user names in a command or a call."""
    return PathRef(locations.absolute(str(text)))
