"""Describes one data file of a table."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

BATCH_COLUMN = "_batch"


@dataclass(frozen=True, slots=True)
class DataFile:
    """A data file's path, size and row count."""

    path: str
    """Relative to the table."""
    bytes: int
    rows: int
    batches: tuple[str, ...] = ()
    """The keys of the batches that have rows in the file."""

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


def by_folder(files: Iterable[DataFile]) -> dict[str, list[DataFile]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.folder].append(file)
    return dict(folders)
