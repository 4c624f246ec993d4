"""Finds the files that a source holds for a period."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from layoutflow.errors import DataError, MissingInputError
from layoutflow.model import locations
from layoutflow.model.dated_paths import DATE_FIELD, DatedPath
from layoutflow.model.locations import glob_regex
from layoutflow.model.periods import Period, key_of, label
from layoutflow.model.pipeline import Pipeline
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import FileInfo, Storage

_UPLOAD_SUFFIX = r"\.(tmp|part|partial|inprogress|filepart|crdownload|_COPYING_)$"
_JOB_FOLDER = r"(^|/)(_temporary|\.spark-staging[^/]*|\.hive-staging[^/]*)/"
# Markers, bookkeeping and unfinished uploads. A data file whose name merely starts with _ is data.
_NOT_DATA = re.compile(
    r"(^|/)(\.[^/]*|~\$[^/]*|_temporary|_spark_metadata|_delta_log|_layoutflow|__MACOSX)(/|$)"
    r"|(^|/)(_SUCCESS|_metadata|_common_metadata|Thumbs\.db|_(started|committed)_[^/]*)$"
    rf"|(\.(crc|md5|sha1|sha256|sha512)|_\$folder\$)$|{_UPLOAD_SUFFIX}"
)


class Delivery(NamedTuple):
    """The files that a source's path matches for one period."""

    pattern: str
    """What was looked for."""
    root: str
    """The folder before the first wildcard: Hive folders below it are columns."""
    files: Sequence[FileInfo]
    present: bool
    """False when nothing was delivered. A lone _SUCCESS marker is an empty delivery."""
    unfinished: str | None = None
    """A file that shows that the delivery is still being written."""
    markers: Sequence[FileInfo] = ()

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.root, self.files)


def stamp_of(file: FileInfo) -> tuple[int, str | float]:
    return file.size, file.etag or file.modified


def fingerprint_of(root: str, files: Sequence[FileInfo]) -> str:
    described = [(file.path.removeprefix(root), *stamp_of(file)) for file in files]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:24]


def parts_of(start: date, period: Period, theirs: Period) -> list[date]:
    """The starts of the deliveries that belong to one period: those within it, or the one around it."""
    if theirs == period:
        return [start]
    interval = period.interval(start)
    if not period.holds(theirs):
        return [theirs.containing(interval.start)]
    return [part for part in theirs.overlapping(interval) if theirs.interval(part).end <= interval.end]


def deliveries_of(pipeline: Pipeline, source_name: str, start: date) -> dict[str, Delivery]:
    """What a dated source has for one of the pipeline's periods, by the key of each delivery's own period."""
    theirs = pipeline.sources[source_name].dated_path(pipeline.timezone).period
    return find_deliveries(pipeline, source_name, parts_of(start, pipeline.batch_period, theirs))


def find_deliveries(pipeline: Pipeline, source_name: str, starts: Sequence[date]) -> dict[str, Delivery]:
    found = storage_for(pipeline.path_of(source_name)).each(
        lambda start: find_delivery(pipeline, source_name, start), starts
    )
    return dict(zip(map(key_of, starts), found, strict=True))


def not_delivered(name: str, deliveries: Collection[Delivery]) -> MissingInputError | None:
    """Why these deliveries, which belong to one period, cannot be read yet. None if they can."""
    for delivery in deliveries:
        if delivery.unfinished:
            return MissingInputError(
                f"Source {name}: {delivery.pattern} is still being written, as {delivery.unfinished} shows. "
                "Run again when it is done. If its writer has died, delete that file or deliver again.",
                code="unfinished_input",
            )
    if any(delivery.present for delivery in deliveries):
        return None
    first, *others = (delivery.pattern for delivery in deliveries)
    return MissingInputError(
        f"Source {name}: no file matches {first}{f' to {others[-1]}' if others else ''}. Check the path and the date. "
        "If a delivery may be absent, say optional: true; an empty file clears a batch.",
        code="missing_input",
    )


def find_delivery(pipeline: Pipeline, source_name: str, start: date) -> Delivery:
    """Lists the delivery that covers `start`; of a source without {date}, all of its files."""
    source = pipeline.sources[source_name]
    if not source.is_dated:
        return _listed(pipeline.path_of(source_name), None)
    path = source.dated_path(pipeline.timezone)
    start = path.period.containing(pipeline.batch_period.moment(start))
    pattern = pipeline.resolve(path.render(start))
    through_date = source.path[: max(field.end() for field in DATE_FIELD.finditer(source.path))]
    depth = pipeline.resolve(DatedPath(through_date, path.timezone).render(start)).count("/")
    if (skipped := path.skipped_before(start)) and (found := _listed(pipeline.resolve(skipped), depth).files):
        raise DataError(
            f"Source {source_name}: {found[0].path} is in an hour that the clocks of {path.timezone} skip, just before "
            f"{label(start)}. If the path is in UTC, say path_timezone: UTC.",
            code="skipped_hour",
        )
    return _listed(pattern, depth)


def _listed(pattern: str, dated_depth: int | None) -> Delivery:
    """`dated_depth` is the number of slashes before the last name that holds a date."""
    storage, wildcard = storage_for(pattern), re.search(r"[*?]", pattern)
    if not wildcard and (single := storage.info(pattern)):
        return Delivery(pattern, locations.parent(pattern), [single], True)
    root, selected = locations.parent(pattern[: wildcard.start()]) if wildcard else pattern, glob_regex(pattern)
    files: list[FileInfo] = []
    other_data: list[FileInfo] = []
    not_data: list[FileInfo] = []
    for file in _walk(storage, root, pattern.split("/")[root.count("/") + 1 : (dated_depth or 0) + 1]):
        is_data = not _NOT_DATA.search(file.path[len(root) + 1 :])
        (not_data if not is_data else files if selected.fullmatch(file.path) else other_data).append(file)
    # A marker above the period's folder, or beside files that the pattern misses, says nothing of this delivery.
    markers = {
        folder: file
        for file in not_data
        if locations.name(file.path) == "_SUCCESS"
        and (folder := locations.parent(file.path)).count("/") >= (dated_depth or 0)
        and _speaks_for(folder, pattern)
    }
    is_empty = (not any(file.path.startswith(folder + "/") for file in other_data) for folder in markers)
    unfinished = _unfinished(pattern, root, not_data, files, markers)
    if not (wildcard or files or not_data):  # The path may name one file, whose upload lies beside it.
        beside = storage.walk(locations.parent(pattern), f"{locations.name(pattern)}.")
        unfinished = next((file.path for file in beside if re.sub(_UPLOAD_SUFFIX, "", file.path) == pattern), None)
    return Delivery(pattern, root, sorted(files), bool(files) or any(is_empty), unfinished, list(markers.values()))


def _walk(storage: Storage, folder: str, names: Sequence[str]) -> Iterator[FileInfo]:
    """Lists below `folder` only what `names`, the path's parts down to its last date, can match."""
    if not names:
        yield from storage.walk(folder)
        return
    start, *wildcards = re.split(r"([*?])", names[0])
    if len(names) == 1 or "**" in names[0]:
        yield from storage.walk(folder, start)
        return
    for child in filter(glob_regex(names[0]).fullmatch, storage.children(folder)) if wildcards else [start]:
        yield from _walk(storage, f"{folder}/{child}", names[1:])


def _unfinished(
    pattern: str, root: str, not_data: Sequence[FileInfo], files: Sequence[FileInfo], markers: dict[str, FileInfo]
) -> str | None:
    """A file that is on its way into the delivery. One that a later marker or its own final name outlived is debris."""
    selected, finished = glob_regex(pattern), {file.path: file for file in files}
    for file in sorted(not_data):
        within, final = file.path[len(root) :], re.sub(_UPLOAD_SUFFIX, "", file.path)
        if job := re.search(_JOB_FOLDER, within):
            is_coming = _speaks_for(root + within[: job.start()], pattern)
        else:
            is_coming = bool(selected.fullmatch(final)) and not _NOT_DATA.search(final[len(root) + 1 :])
        if is_coming:
            later = [finished.get(final), *(mark for at, mark in markers.items() if file.path.startswith(at + "/"))]
            if not any(other and other.modified >= file.modified for other in later):
                return file.path
    return None


def _speaks_for(folder: str, pattern: str) -> bool:
    """Whether `folder` is on the way to what `pattern` selects."""
    return glob_regex("/".join(pattern.split("/")[: folder.count("/") + 1])).fullmatch(folder) is not None
