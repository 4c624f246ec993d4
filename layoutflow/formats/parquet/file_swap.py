"""Applies a compaction to another job's Parquet table, which that job may change at any moment.

1. In each partition whose originals are unchanged, the new files are published.
2. The partitions that still have all their originals and new files are accepted. That list is created exclusively,
   so all who finish the commit follow the same one, and nothing is removed before it exists.
3. Accepted partitions lose their originals, and the others their new files.

Every step can be repeated, also by two processes at once.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from layoutflow.formats.parquet.compacted_names import remember
from layoutflow.formats.records import Record
from layoutflow.model import locations
from layoutflow.model.table_ref import PathRef
from layoutflow.stores.registry import table_storage_for
from layoutflow.stores.storage import FileInfo

FilesByName = Mapping[str, FileInfo]
"""Files by their path below the table."""


class _Partition(NamedTuple):
    originals: list[str]
    replacements: list[str]


def _outcome_path(table_path: str, version: int) -> str:
    return f"{PathRef(table_path).private_folder}/outcomes/{version:010d}.json"


def accepted_partitions(table_path: str, version: int) -> set[str] | None:
    """The partitions in which that commit's compaction holds; None until that is decided."""
    content = table_storage_for(table_path).read(_outcome_path(table_path, version))
    return None if content is None else set(json.loads(content))


class FileSwap:
    """Applies one record. `staged_path` tells where the file meant for a path waits."""

    def __init__(self, table_path: str, version: int, record: Record, staged_path: Callable[[str], str]) -> None:
        self._table, self._version, self._record, self._staged_path = table_path, version, record, staged_path
        self._storage = table_storage_for(table_path)
        self._aside = f"{PathRef(table_path).private_folder}/replaced/{version}"
        self._recognised: set[FileInfo] = set()
        self._partitions: dict[str, _Partition] = defaultdict(lambda: _Partition([], []))
        for name in record.remove:
            self._partitions[locations.parent(name)].originals.append(name)
        for file in record.add:
            self._partitions[file.folder].replacements.append(file.path)

    def apply(self) -> None:
        while (accepted := accepted_partitions(self._table, self._version)) is None:
            self._storage.create(_outcome_path(self._table, self._version), json.dumps(self._publish()).encode())
        withdrawn = self._replacements([folder for folder in self._partitions if folder not in accepted])
        # Staged files go first, so that a slow process cannot publish one afterwards.
        self._storage.each(self._storage.delete, [self._staged_path(name) for name in withdrawn])
        self._storage.each(self._storage.delete, [self._path(name) for name in withdrawn])
        self._remove_originals(sorted(accepted))
        self._empty_aside()
        self._storage.sync({self._path(folder) for folder in self._partitions})
        for folder in set(map(locations.parent, withdrawn)):
            self._storage.drop_empty_folders(self._path(folder), self._table)

    def _path(self, name: str) -> str:
        return f"{self._table}/{name}".rstrip("/")

    def _replacements(self, folders: Sequence[str]) -> list[str]:
        return [name for folder in folders for name in self._partitions[folder].replacements]

    def _list(self, root: str) -> FilesByName:
        return {file.path[len(root) + 1 :]: file for file in self._storage.walk(root)}

    def _publish(self) -> list[str]:
        """Returns the partitions to accept."""
        if not self._record.originals:
            return self._published_without_fingerprints()
        intact = self._intact(list(self._partitions), self._list(self._table))
        arriving = self._replacements(intact)
        self._storage.each(lambda name: self._storage.move(self._staged_path(name), self._path(name)), arriving)
        self._storage.sync({self._path(folder) for folder in intact})
        listing = self._list(self._table)
        return self._intact(self._replaced(intact, listing), listing)

    def _published_without_fingerprints(self) -> list[str]:
        """For a record of version 0.1, which removed originals once no new file was left in staging."""
        staged = [self._staged_path(file.path) for file in self._record.add]
        if any(self._storage.each(self._storage.info, staged)):
            return []
        return self._replaced(list(self._partitions), self._list(self._table))

    def _replaced(self, folders: Sequence[str], listing: FilesByName) -> list[str]:
        return [folder for folder in folders if all(name in listing for name in self._partitions[folder].replacements)]

    def _intact(self, folders: Sequence[str], listing: FilesByName) -> list[str]:
        same = set(self._unchanged_originals(folders, listing))
        return [folder for folder in folders if same.issuperset(self._partitions[folder].originals)]

    def _unchanged_originals(self, folders: Sequence[str], listing: FilesByName) -> list[str]:
        """A file is read once: after that, an unchanged entry in the listing vouches for it."""
        names = [name for folder in folders for name in self._partitions[folder].originals if name in listing]
        unread = [name for name in names if listing[name] not in self._recognised]
        verdicts = self._storage.each(lambda name: self._is_original(name, listing[name]), unread)
        self._recognised.update(listing[name] for name, is_same in zip(unread, verdicts, strict=True) if is_same)
        return [name for name in names if listing[name] in self._recognised]

    def _is_original(self, name: str, file: FileInfo) -> bool:
        if self._record.originals:
            return self._record.originals[name].matches(file)
        with suppress(FileNotFoundError, pa.ArrowInvalid):
            return self._has_no_new_value(file.path, self._partitions[locations.parent(name)].replacements)
        return False

    def _has_no_new_value(self, path: str, replacements: Sequence[str]) -> bool:
        """Stands in for a fingerprint in a record of version 0.1: the new files hold all values of an original."""
        filesystem, inner = self._storage.filesystem, self._storage.inner
        old = pq.ParquetFile(inner(path), filesystem=filesystem)
        new = [pq.ParquetFile(inner(self._path(name)), filesystem=filesystem) for name in replacements]
        for name in old.schema_arrow.names:
            values = old.read([name]).column(0)
            for file in new:
                if name in file.schema_arrow.names:
                    try:
                        values = values.filter(pc.invert(pc.is_in(values, file.read([name]).column(0))))
                    except pa.ArrowNotImplementedError, pa.ArrowTypeError:
                        values = values[:0]  # Arrow cannot compare nested values; the other columns must tell.
            if len(values):
                return False
        return True

    def _remove_originals(self, accepted: Sequence[str]) -> None:
        listing = self._list(self._table)
        # Where the new files are gone, the owner has overwritten the partition: even identical files are its own.
        replaced = self._replaced(accepted, listing)
        self._storage.each(lambda folder: self._remember(folder, listing), replaced)
        self._storage.each(lambda name: self._remove(name, listing[name]), self._unchanged_originals(replaced, listing))

    def _remember(self, folder: str, listing: FilesByName) -> None:
        if self._record.originals:
            names, replacements = self._partitions[folder]
            originals = {name: self._record.originals[name] for name in names}
            remember(self._table, folder, self._version, originals, replacements, listing)

    def _remove(self, name: str, listed: FileInfo) -> None:
        """The owner may have rewritten the file since it was listed, so it is moved aside and looked at again."""
        if listed.etag:
            # An object store's move is a copy and a delete, which would leave the same gap.
            if self._is_still_replaced(name):
                self._storage.delete_unchanged(listed)
            return
        aside = f"{self._aside}/{name}"
        if self._storage.move(listed.path, aside) and (moved := self._storage.info(aside)):
            # Its content was checked after it was listed. A move keeps the time, so only a rewrite changes it.
            self._delete_or_restore(
                name, moved, moved.size == listed.size and abs(moved.modified - listed.modified) < 1e-6
            )

    def _is_still_replaced(self, name: str) -> bool:
        replacements = self._partitions[locations.parent(name)].replacements
        return all(self._storage.info(self._path(other)) for other in replacements[:1])

    def _delete_or_restore(self, name: str, aside: FileInfo, is_original: bool) -> None:
        """Deletes a file that was moved aside, or puts it back if it is the owner's newer one."""
        if is_original or self._storage.info(self._path(name)):
            self._storage.delete(aside.path)
        else:
            self._storage.move(aside.path, self._path(name))

    def _empty_aside(self) -> None:
        """Deletes or restores the files that a killed process had moved aside."""
        for name, file in self._list(self._aside).items():
            self._delete_or_restore(name, file, self._is_original(name, file))
        for folder in self._partitions:
            self._storage.drop_empty_folders(f"{self._aside}/{folder}".rstrip("/"), locations.parent(self._aside))
