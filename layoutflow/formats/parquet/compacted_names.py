"""Remembers the files that were compacted away from another job's table, so that one which comes back is noticed."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from layoutflow.formats.fingerprints import Fingerprint
from layoutflow.model import locations
from layoutflow.model.table_ref import PathRef
from layoutflow.results import Stored
from layoutflow.stores.registry import storage_for, table_storage_for
from layoutflow.stores.storage import FileInfo


class _Compaction(Stored):
    version: int
    originals: Mapping[str, Fingerprint]
    holders: tuple[str, ...]
    """The files that have the originals' rows now. Once they are gone, the names are free again."""


class _History(Stored):
    compactions: tuple[_Compaction, ...] = ()


class Returned(NamedTuple):
    """Files whose names were compacted into a file that is still in the table."""

    copies: tuple[str, ...] = ()
    """With the same content, so their rows are in the table twice."""
    changed: tuple[str, ...] = ()
    """With other content: new rows, or a new version of the old ones."""

    @property
    def names(self) -> set[str]:
        return {*self.copies, *self.changed}


def _folder(table_path: str) -> str:
    return f"{PathRef(table_path).private_folder}/compacted"


def _file_name(partition: str) -> str:
    return f"{hashlib.sha256(partition.encode()).hexdigest()[:32]}.json"


def _read(table_path: str, partition: str) -> tuple[_Compaction, ...]:
    content = storage_for(table_path).read(f"{_folder(table_path)}/{_file_name(partition)}")
    return _History.model_validate_json(content).compactions if content else ()


def remember(
    table_path: str,
    partition: str,
    version: int,
    originals: Mapping[str, Fingerprint],
    replacements: Collection[str],
    present: Collection[str],
) -> None:
    """Notes one partition's compaction. It can be repeated."""
    earlier = _read(table_path, partition)
    if any(entry.version >= version for entry in earlier):
        return
    entries = [_Compaction(version=version, originals=originals, holders=tuple(replacements))]
    for entry in earlier:
        holders = [name for name in entry.holders if name in present and name not in originals]
        holders += replacements if any(name in originals for name in entry.holders) else ()
        entries += [entry.model_copy(update={"holders": tuple(holders)})] if holders else []
    content = _History(compactions=tuple(entries)).model_dump_json().encode()
    table_storage_for(table_path).write(f"{_folder(table_path)}/{_file_name(partition)}", content)


def returned_files(table_path: str, files: Iterable[FileInfo], version: int) -> Returned:
    """Looks among these files of the table, as of its last finished commit `version`. It writes nothing."""
    storage = storage_for(table_path)
    if not (noted := set(storage.children(_folder(table_path)))):
        return Returned()
    partitions: dict[str, dict[str, FileInfo]] = defaultdict(dict)
    for file in files:
        name = file.path[len(table_path) + 1 :]
        partitions[locations.parent(name)][name] = file

    def look_in(partition: str) -> list[tuple[str, bool]]:
        present = partitions[partition]
        return [
            (name, entry.originals[name].matches(present[name]))
            for entry in _read(table_path, partition)
            if entry.version <= version and any(holder in present for holder in entry.holders)
            for name in present.keys() & entry.originals.keys()
        ]

    suspects = [name for name, present in partitions.items() if len(present) > 1 and _file_name(name) in noted]
    found = sorted(entry for entries in storage.each(look_in, suspects) for entry in entries)
    return Returned(tuple(name for name, same in found if same), tuple(name for name, same in found if not same))
