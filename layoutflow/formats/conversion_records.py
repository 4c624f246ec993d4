"""What is stored of a table's changes of format. The newest says which format it has, and from which state on."""

import re
import uuid
from typing import NamedTuple

from layoutflow.errors import ConflictError
from layoutflow.formats.parsing import parse_stored
from layoutflow.formats.table_state import TableState
from layoutflow.model.table_ref import TableRef
from layoutflow.results import Stored
from layoutflow.stores.registry import storage_for

_NAME = re.compile(r"(\d+)-([a-z]+)-([a-z]+)-[0-9a-f]{32}")


class ConversionRecord(Stored):
    format_version: int = 1
    state: TableState
    """The first state in the new format, with the files that it took over."""
    closing_commit: int
    """The old format's own number for its last commit, which names the conversion."""
    first_commit: str = ""
    """The new format's own name for the commit that has `state`."""
    publishes: tuple[str, ...] = ()
    """The new format's files, relative to the table, in the order in which they are moved in."""


class Conversion(NamedTuple):
    """One change of format, as far as its name tells. It is a draft until the old format's last commit names it."""

    table: TableRef
    version: int
    source: str
    target: str
    name: str

    @classmethod
    def new(cls, table: TableRef, version: int, source: str, target: str) -> Conversion:
        return cls(table, version, source, target, f"{version:010d}-{source}-{target}-{uuid.uuid4().hex}")

    @property
    def folder(self) -> str:
        """Holds the draft and the new format's files, and goes when all is done."""
        return f"{_folder(self.table)}/{self.name}"

    @property
    def draft_path(self) -> str:
        return f"{self.folder}/draft.json"

    @property
    def path(self) -> str:
        return f"{self.folder}.json"

    def draft(self) -> ConversionRecord | None:
        content = storage_for(self.path).read(self.draft_path)
        return None if content is None else parse_stored(ConversionRecord, content, self.draft_path)

    def record(self) -> ConversionRecord:
        return parse_stored(ConversionRecord, storage_for(self.path).read(self.path) or b"", self.path)


class Conversions(NamedTuple):
    made: list[Conversion]
    """Those that count, oldest first."""
    with_folder: list[Conversion]
    """Drafts, and the last one that counts until it is finished."""

    @classmethod
    def of(cls, table: TableRef) -> Conversions:
        found, storage = cls([], []), storage_for(table.location)
        for name in sorted(storage.children(_folder(table))):
            if match := _NAME.fullmatch(name.removesuffix(".json")):
                conversion = Conversion(table, int(match[1]), match[2], match[3], match[0])
                (found.made if name.endswith(".json") else found.with_folder).append(conversion)
        # Some S3 servers go on listing a folder for minutes after its last file has gone.
        if (last := found.last) and found.is_pending and not storage.is_folder(last.folder):
            found.with_folder.remove(last)
        return found

    @property
    def last(self) -> Conversion | None:
        return self.made[-1] if self.made else None

    @property
    def is_pending(self) -> bool:
        return self.last in self.with_folder


def conversion_since(table: TableRef, state: TableState) -> Conversion | None:
    """The table's last conversion, if it came after `state`."""
    last = Conversions.of(table).last
    return last if last and last.version > state.version else None


def require_unconverted(table: TableRef, state: TableState) -> None:
    if conversion := conversion_since(table, state):
        raise ConflictError(f"{table} was converted to {conversion.target} meanwhile.", code="conflict")


def _folder(table: TableRef) -> str:
    return f"{table.private_folder}/conversions"
