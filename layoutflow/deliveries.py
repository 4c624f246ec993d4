"""Finds the files that a source holds for a day."""

import hashlib
import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from layoutflow import storage_paths
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.source import DATE_FIELD
from layoutflow.storage import FileInfo, storage_for

# Markers and bookkeeping. A data file whose name merely starts with _ is data.
_NOT_DATA = re.compile(
    r"(^|/)(\.[^/]*|~\$[^/]*|_temporary|_spark_metadata|_delta_log|_layoutflow|__MACOSX)(/|$)"
    r"|(^|/)(_SUCCESS|_metadata|_common_metadata|Thumbs\.db|_(started|committed)_[^/]*)$"
    r"|(\.(crc|md5|sha1|sha256)|\._COPYING_|_\$folder\$)$"
)


class Delivery(NamedTuple):
    pattern: str
    """What was looked for."""
    root: str
    """The folder before the first wildcard: Hive folders below it are columns."""
    files: Sequence[FileInfo]
    present: bool
    """False when nothing was delivered. A lone _SUCCESS marker is an empty delivery."""

    @property
    def fingerprint(self) -> str:
        described = [(file.path.removeprefix(self.root), file.size, file.etag or file.modified) for file in self.files]
        return hashlib.sha256(repr(described).encode()).hexdigest()[:24]


def find_delivery(pipeline: Pipeline, source_name: str, day: date) -> Delivery:
    """Only * and ? are wildcards, and ** across folders: brackets are common in real names."""
    declared = pipeline.sources[source_name].path
    pattern = pipeline.resolve(DATE_FIELD.sub(lambda field: day.strftime(field[1] or "%Y-%m-%d"), declared))
    storage = storage_for(pattern)
    wildcard = re.search(r"[*?]", pattern)
    if not wildcard and (single := storage.info(pattern)):
        return Delivery(pattern, storage_paths.parent(pattern), [single], True)
    root = storage_paths.parent(pattern[: wildcard.start()]) if wildcard else pattern
    selected = re.compile(_as_regex(pattern) + "(/.*)?", re.DOTALL)
    files, marked = [], False
    for file in storage.walk(root):
        relative_path = file.path[len(root) + 1 :]
        matches = selected.fullmatch(file.path) is not None
        if matches and not _NOT_DATA.search(relative_path):
            files.append(file)
        elif storage_paths.name(file.path) == "_SUCCESS":
            marked = marked or matches
    return Delivery(pattern, root, sorted(files), bool(files) or marked)


def _as_regex(pattern: str) -> str:
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    return "".join(wildcards.get(part) or re.escape(part) for part in re.split(r"(\*\*/|\*\*|\*|\?)", pattern))
