"""Recognises another job's file by its content. Names are reused, and copies and clocks change modification times."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from layoutflow.sizes import MIB
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo


class Fingerprint(NamedTuple):
    size: int
    crc32: int
    etag: str
    """An object store's, which saves reading the file where it is still the same."""

    def matches(self, file: FileInfo) -> bool:
        try:
            return file.size == self.size and ("" != file.etag == self.etag or _crc32(file.path) == self.crc32)
        except FileNotFoundError:
            return False


def fingerprints(files: Sequence[FileInfo]) -> list[Fingerprint]:
    """Reads each of these files of one table whole."""
    sums = storage_for(files[0].path).each(_crc32, [file.path for file in files])
    return [Fingerprint(file.size, crc32, file.etag) for file, crc32 in zip(files, sums, strict=True)]


def _crc32(path: str) -> int:
    crc = 0
    with storage_for(path).open(path) as source:
        size = source.size()
        for offset in range(0, size, 8 * MIB):
            crc = zlib.crc32(source.read_at(min(8 * MIB, size - offset), offset), crc)
    return crc
