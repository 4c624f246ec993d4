"""Every file operation, on local disk and on the stores that pyarrow reaches."""

import os
import shutil
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple, TypeVar

import pyarrow as pa
from pyarrow import fs

from layoutflow.errors import SetupError
from layoutflow.model.locations import parent, scheme_of

Item = TypeVar("Item")
Result = TypeVar("Result")


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: float
    etag: str = ""


class Storage:
    """A store that can be read. Subclasses that have an exclusive create can hold tables too."""

    requests_in_flight = 32

    def __init__(self, filesystem: fs.FileSystem, prefix: str) -> None:
        self.filesystem = filesystem
        self._prefix = prefix

    def inner(self, path: str) -> str:
        """`path` as `filesystem` spells it."""
        return path.removeprefix(self._prefix)

    def open(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.inner(path))

    def open_output(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_output_stream(self.inner(path), compression=None)

    def read(self, path: str) -> bytes | None:
        try:
            with self.open(path) as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def info(self, path: str) -> FileInfo | None:
        """None unless `path` is a file."""
        found = self.filesystem.get_file_info(self.inner(path))
        return self._described(found) if found.is_file else None

    def is_folder(self, path: str) -> bool:
        return bool(self.filesystem.get_file_info(self.inner(path)).type == fs.FileType.Directory)

    def walk(self, folder: str) -> Iterator[FileInfo]:
        """All files below `folder`; none if it is missing."""
        selector = fs.FileSelector(self.inner(folder), recursive=True, allow_not_found=True)
        return (self._described(found) for found in self.filesystem.get_file_info(selector) if found.is_file)

    def children(self, folder: str) -> list[str]:
        """The names of the files and folders in `folder`."""
        selector = fs.FileSelector(self.inner(folder), allow_not_found=True)
        return [found.base_name for found in self.filesystem.get_file_info(selector)]

    def each(self, action: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
        """Applies `action` to all items, in order, with requests overlapped where that pays."""
        if self.requests_in_flight == 1 or len(items) < 2:
            return [action(item) for item in items]
        with ThreadPoolExecutor(self.requests_in_flight) as pool:
            # In slices, because a pending future takes far more memory than its item.
            return [result for at in range(0, len(items), 4096) for result in pool.map(action, items[at : at + 4096])]

    def ahead(self, action: Callable[[Item], Result], items: Sequence[Item], count: int) -> Iterator[Result]:
        """Like `each`, for large results: only `count` of them are held at a time."""
        if min(self.requests_in_flight, count, len(items)) < 2:
            yield from map(action, items)
            return
        with ThreadPoolExecutor(count) as pool:
            started = deque(pool.submit(action, item) for item in items[:count])
            for item in items[count:]:
                yield started.popleft().result()
                started.append(pool.submit(action, item))
            while started:
                yield started.popleft().result()

    def _described(self, found: fs.FileInfo) -> FileInfo:
        return FileInfo(self._prefix + found.path, found.size, (found.mtime_ns or 0) / 1e9)


class TableStorage(Storage):
    """What a commit needs. Each operation can be repeated, also by two writers at once."""

    def write(self, path: str, content: bytes) -> None:
        """Replaces `path` atomically."""
        raise NotImplementedError

    def create(self, path: str, content: bytes) -> bool:
        """Writes `path` whole, unless it exists: then returns False."""
        raise NotImplementedError

    def require_exclusive_create(self, existing: str) -> None:
        """Raises if this store would let `create` replace that empty file."""

    def move(self, source: str, target: str) -> bool:
        """Returns False if `source` is gone."""
        raise NotImplementedError

    def delete(self, path: str) -> None:
        raise NotImplementedError

    def delete_folder(self, folder: str) -> None:
        raise NotImplementedError

    def make_folder(self, folder: str) -> None:
        """Object stores have no folders."""

    def drop_empty_folders(self, folder: str, root: str) -> None:
        """Removes `folder` and its parents below `root`, as far as they are empty."""

    def sync(self, paths: Iterable[str]) -> None:
        """Makes these files and folders survive a power cut."""


class LocalStorage(TableStorage):
    requests_in_flight = 1

    def __init__(self) -> None:
        super().__init__(fs.LocalFileSystem(), "")

    def open_output(self, path: str) -> pa.NativeFile:
        self.make_folder(parent(path))
        return super().open_output(path)

    def walk(self, folder: str) -> Iterator[FileInfo]:
        # pyarrow's listing fails when another writer removes a file or folder under it.
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in entries:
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


def storage_for(path: str) -> Storage:
    scheme = scheme_of(path)
    if scheme is None:
        return _LOCAL
    if scheme == "s3":
        from layoutflow.stores.s3 import s3_storage

        return s3_storage()
    return _other_storage("/".join(path.split("/")[:3]))


def table_storage_for(path: str) -> TableStorage:
    if scheme_of(path) in (None, "s3") and isinstance(storage := storage_for(path), TableStorage):
        return storage
    raise SetupError(
        f"{path}: layoutflow has no exclusive create on this store, so two writers could lose rows. "
        "It can read and audit here; put the warehouse on S3 or on a local or mounted disk."
    )


@cache
def _other_storage(root: str) -> Storage:
    try:
        filesystem, inner_root = fs.FileSystem.from_uri(root + "/")
    except (pa.ArrowException, OSError) as error:
        raise SetupError(f"{root} cannot be opened: {error}") from None
    inner_root = inner_root.rstrip("/")
    if not inner_root:
        return Storage(filesystem, root)
    return Storage(fs.SubTreeFileSystem(inner_root, filesystem), root + "/")


_LOCAL = LocalStorage()
