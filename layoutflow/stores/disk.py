"""Local and mounted disks."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, reduce
from operator import and_

import pyarrow as pa
from pyarrow import fs

from layoutflow.model.locations import as_uri, name, parent
from layoutflow.stores.storage import FileInfo, TableStorage
from layoutflow.stores.store import Store

_FOLDER_LAG_NS = 20_000_000
"""A folder is stamped just after a file that is made in it."""


class LocalStorage(TableStorage):
    requests_in_flight = 1
    is_disk = names_follow_locale = True

    def __init__(self) -> None:
        super().__init__(fs.LocalFileSystem(), "")

    def for_spark(self, path: str) -> str:
        # Without a scheme, a cluster would look on its default file system.
        return as_uri(path)

    def open_output(self, path: str) -> pa.NativeFile:
        self.make_folder(parent(path))
        return super().open_output(path)

    def is_last_change_in_folder(self, path: str) -> bool:
        checksum = f"{parent(path)}/.{name(path)}.crc"  # Hadoop makes it after the file.
        came = max(os.stat(each).st_ctime_ns for each in (path, checksum) if os.path.exists(each)) + _FOLDER_LAG_NS
        return all(os.stat(folder).st_mtime_ns <= came for folder, _, _ in os.walk(parent(path)))

    def walk(self, folder: str, prefix: str = "") -> Iterator[FileInfo]:
        # pyarrow's listing fails when another writer removes a file or folder under it.
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in (entry for entry in entries if entry.name.startswith(prefix)):
                if entry.is_dir():
                    yield from self.walk(entry.path)
                else:
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        yield FileInfo(entry.path, status.st_size, status.st_mtime)

    def children(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(folder)
        return []

    def link_target(self, path: str) -> str | None:
        return os.path.realpath(path) if os.path.islink(path) else None

    def linked_pair(self, paths: Iterable[str]) -> tuple[str, str] | None:
        real_folder, seen = cache(os.path.realpath), dict[str, str]()
        for path in paths:
            real = self.link_target(path) or f"{real_folder(parent(path))}/{name(path)}"
            if seen.setdefault(real, path) != path:
                return seen[real], path
        return None

    def copy_permissions(self, originals: Sequence[str], replacements: Sequence[str]) -> None:
        found = list(map(os.stat, originals))
        for path in replacements:
            mode = reduce(and_, (status.st_mode for status in found), 0o777)
            # Only root may give a file away, and only a member may give it to a group.
            for owner, group in ((found[0].st_uid, -1), (-1, found[0].st_gid)):
                with suppress(OSError):
                    os.chown(path, owner, group)
            if {status.st_gid for status in found} != {os.stat(path).st_gid}:
                mode &= 0o707 | (mode & 0o007) << 3  # Another group gets no more than everyone has.
            with suppress(OSError):  # Some mounts have one mode for all files.
                os.chmod(path, mode)

    def write(self, path: str, content: bytes) -> None:
        self._place(path, content, os.replace)

    def create(self, path: str, content: bytes) -> bool:
        try:
            self._place(path, content, os.link)
        except FileExistsError:
            return False
        self.sync([parent(path)])
        return True

    def _place(self, path: str, content: bytes, put: Callable[[str, str], None]) -> None:
        self.make_folder(parent(path))
        draft = f"{parent(path)}/.{uuid.uuid4().hex}"
        try:
            with open(draft, "wb") as file:
                file.write(content)
            self.sync([draft])
            put(draft, path)
        finally:
            self.delete(draft)

    def move(self, source: str, target: str) -> bool:
        while os.path.exists(source):
            # Another writer may move the file, or drop the new folder while it is still empty.
            with suppress(FileNotFoundError):
                self.make_folder(parent(target))
                os.rename(source, target)
                return True
        return False

    def move_folder(self, source: str, target: str) -> None:
        try:
            os.rename(source, target)
        except FileNotFoundError:
            pass
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            super().move_folder(source, target)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def make_folder(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)

    def drop_empty_folders(self, folder: str, root: str) -> None:
        with suppress(OSError):
            while folder.startswith(root + "/"):
                os.rmdir(folder)
                folder = parent(folder)

    def sync(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


class Disk(Store):
    holds_tables = True
    _storage = LocalStorage()

    def open(self, path: str) -> LocalStorage:
        return self._storage
