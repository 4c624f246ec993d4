"""Finds the files that a source holds for a day."""

import hashlib
import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from layoutflow.model import locations
from layoutflow.model.periods import DATE_FIELD
from layoutflow.model.pipeline import Pipeline
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo

# Markers, bookkeeping and unfinished uploads. A data file whose name merely starts with _ is data.
_NOT_DATA = re.compile(
    r"(^|/)(\.[^/]*|~\$[^/]*|_temporary|_spark_metadata|_delta_log|_layoutflow|__MACOSX)(/|$)"
    r"|(^|/)(_SUCCESS|_metadata|_common_metadata|Thumbs\.db|_(started|committed)_[^/]*)$"
    r"|(\.(crc|md5|sha1|sha256|sha512|tmp|part|filepart|crdownload)|\._COPYING_|_\$folder\$)$"
)


class Delivery(NamedTuple):
    """The files that a source's path matches for one day."""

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
    """Lists a source's files for a day. The wildcards are *, ? and **; brackets are common in real names."""
    declared = pipeline.sources[source_name].path
    pattern = _for_day(pipeline, declared, day)
    day_end = max((field.end() for field in DATE_FIELD.finditer(declared)), default=0)
    day_depth = _for_day(pipeline, declared[:day_end], day).count("/") if day_end else 0
    storage = storage_for(pattern)
    wildcard = re.search(r"[*?]", pattern)
    if not wildcard and (single := storage.info(pattern)):
        return Delivery(pattern, locations.parent(pattern), [single], True)
    root = locations.parent(pattern[: wildcard.start()]) if wildcard else pattern
    selected = re.compile(_as_regex(pattern) + "(/.*)?", re.DOTALL)
    files: list[FileInfo] = []
    other_data: list[FileInfo] = []
    markers = []
    for file in storage.walk(root):
        if not _NOT_DATA.search(file.path[len(root) + 1 :]):
            (files if selected.fullmatch(file.path) else other_data).append(file)
        elif locations.name(file.path) == "_SUCCESS":
            markers.append(locations.parent(file.path))
    # A marker above the day's folder, or beside files that the pattern misses, says nothing of this delivery.
    is_empty_delivery = (
        folder.count("/") >= day_depth
        and _speaks_for(folder, pattern)
        and not any(file.path.startswith(folder + "/") for file in other_data)
        for folder in markers
    )
    return Delivery(pattern, root, sorted(files), bool(files) or any(is_empty_delivery))


def _for_day(pipeline: Pipeline, path: str, day: date) -> str:
    return pipeline.resolve(pipeline.batch_period.render(path, day))


def _speaks_for(folder: str, pattern: str) -> bool:
    """Whether `folder` is on the way to what `pattern` selects."""
    parts = pattern.split("/")[: folder.count("/") + 1]
    return re.fullmatch(_as_regex("/".join(parts)) + "(/.*)?", folder, re.DOTALL) is not None


def _as_regex(pattern: str) -> str:
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    # Windows tools write .CSV as readily as .csv.
    suffix = re.search(r"(\.\w+)*$", pattern, re.ASCII)
    stem = pattern[: suffix.start()] if suffix else pattern
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", stem)
    return "".join(wildcards.get(part) or re.escape(part) for part in parts) + f"(?i:{re.escape(pattern[len(stem) :])})"
