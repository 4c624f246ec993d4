"""The file operations that every store offers, and those that a commit needs besides."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs

from layoutflow.model.locations import is_hidden


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: float
    etag: str = ""


class Storage:
    """A store that can be read. Subclasses that have an exclusive create can hold tables too."""

    requests_in_flight = 32
    is_disk = False
    names_follow_locale = False
    """Whether a JVM decodes the file names of this store by its locale."""

    def __init__(self, filesystem: fs.FileSystem, prefix: str) -> None:
        self.filesystem = filesystem
        self._prefix = prefix

    def inner(self, path: str) -> str:
        """Returns `path` as `filesystem` spells it."""
        return path.removeprefix(self._prefix)

    def for_spark(self, path: str) -> str:
        """Returns `path` as Spark and Hadoop spell it."""
        return path

    def object_store_options(self) -> dict[str, str]:
        """Returns the options for libraries that reach this store by Rust's object_store. They may hold keys."""
        return {}

    def is_store_failure(self, error: Exception) -> bool:
        """Tells whether an error met while reading a file comes from the store, and not from the file's content."""
        # pyarrow sets errno for a disk only. Its other clients name themselves in the message.
        return bool(getattr(error, "errno", None) or re.search("HDFS|google::cloud|Azure", str(error)))

    def is_last_change_in_folder(self, path: str) -> bool | None:
        """Whether no file has come or gone beside or below this one since. None for a store that keeps no trace."""
        return None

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
        """Returns the size and time of `path`, or None unless it is a file."""
        found = self.filesystem.get_file_info(self.inner(path))
        return self._described(found) if found.is_file else None

    def is_folder(self, path: str) -> bool:
        return bool(self.filesystem.get_file_info(self.inner(path)).type == fs.FileType.Directory)

    def walk(self, folder: str, prefix: str = "") -> Iterator[FileInfo]:
        """Lists all files below `folder` whose path from there starts with `prefix`, and none if it is missing."""
        selector = fs.FileSelector(self.inner(folder), recursive=not prefix, allow_not_found=True)
        for found in self.filesystem.get_file_info(selector):
            if found.is_file and found.base_name.startswith(prefix):
                yield self._described(found)
            elif prefix and found.base_name.startswith(prefix):
                yield from self.walk(self._prefix + found.path)

    def children(self, folder: str) -> list[str]:
        """Lists the names of the files and folders in `folder`."""
        selector = fs.FileSelector(self.inner(folder), allow_not_found=True)
        return [found.base_name for found in self.filesystem.get_file_info(selector)]

    def link_target(self, path: str) -> str | None:
        """Returns where `path` leads in the end, if it is a link."""
        return None

    def linked_pair(self, paths: Iterable[str]) -> tuple[str, str] | None:
        """Returns two of these paths that a link makes one file, on a store that has links."""
        return None

    def each[Item, Result](self, action: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
        """Applies `action` to all items, in order, with requests overlapped where that pays."""
        if self.requests_in_flight == 1 or len(items) < 2:
            return [action(item) for item in items]
        with _threads(self.requests_in_flight) as pool:
            # In slices, because a pending future takes far more memory than its item.
            return [result for at in range(0, len(items), 4096) for result in pool.map(action, items[at : at + 4096])]

    def prefetch[Item, Result](
        self, action: Callable[[Item], Result], items: Sequence[Item], count: int
    ) -> Iterator[Result]:
        """Like `each`, but yields the results and holds only `count` of them at a time."""
        if min(self.requests_in_flight, count, len(items)) < 2:
            yield from map(action, items)
            return
        with _threads(count) as pool:
            started = deque(pool.submit(action, item) for item in items[:count])
            for item in items[count:]:
                yield started.popleft().result()
                started.append(pool.submit(action, item))
            while started:
                yield started.popleft().result()

    def _described(self, found: fs.FileInfo) -> FileInfo:
        return FileInfo(self._prefix + found.path, found.size, (found.mtime_ns or 0) / 1e9)


class TableStorage(Storage):
    """A store that can take commits. Each operation can be repeated, also by two writers at once."""

    def write(self, path: str, content: bytes) -> None:
        """Replaces `path` atomically."""
        raise NotImplementedError

    def create(self, path: str, content: bytes) -> bool:
        """Writes `path` whole, unless it exists: then returns False."""
        raise NotImplementedError

    def require_exclusive_create(self, existing: str) -> None:
        """Raises if this store would let `create` replace that empty file."""

    def move(self, source: str, target: str) -> bool:
        """Moves a file, or returns False if `source` is gone."""
        raise NotImplementedError

    def move_folder(self, source: str, target: str) -> None:
        """Moves all files below `source`, if it has any. Hidden ones go last, so that a log follows its files."""
        names = [file.path.removeprefix(f"{source}/") for file in self.walk(source)]
        for hidden in (False, True):
            chosen = [name for name in names if is_hidden(name) == hidden]
            self.each(lambda name: self.move(f"{source}/{name}", f"{target}/{name}"), chosen)

    def delete(self, path: str) -> None:
        raise NotImplementedError

    def delete_unchanged(self, file: FileInfo) -> None:
        """On a store with ETags, deletes the file unless it has been written again since it was listed."""
        raise NotImplementedError

    def delete_folder(self, folder: str) -> None:
        raise NotImplementedError

    def copy_permissions(self, originals: Sequence[str], replacements: Sequence[str]) -> None:
        """Opens the replacements to just those who may use all the originals, on a store whose files say so."""

    def make_folder(self, folder: str) -> None:
        """Creates `folder` and its parents, on a store that has folders."""

    def drop_empty_folders(self, folder: str, root: str) -> None:
        """Removes `folder` and its parents below `root`, as far as they are empty."""

    def sync(self, paths: Iterable[str]) -> None:
        """Makes these files and folders survive a power cut."""


def _threads(count: int) -> ThreadPoolExecutor:
    """Returns a pool whose threads see the caller's context variables, and so its credentials."""
    context = copy_context()
    return ThreadPoolExecutor(count, initializer=lambda: [variable.set(value) for variable, value in context.items()])
