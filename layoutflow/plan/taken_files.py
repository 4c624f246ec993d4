"""Remembers which files each batch was made from, to tell a delivery that is expiring from one that was corrected."""

import hashlib
import posixpath
from collections.abc import Collection, Mapping
from enum import Enum

from layoutflow.errors import TableError
from layoutflow.formats.parsing import parse_stored
from layoutflow.formats.records import WHOLE_INPUT
from layoutflow.plan.change import Change
from layoutflow.plan.deliveries import Delivery, fingerprint_of, stamp_of
from layoutflow.plan.inputs import FileInput
from layoutflow.results import Stored
from layoutflow.stores.registry import storage_for, table_storage_for

MOST_ADDITIONS_TRIED = 50


class Fate(Enum):
    """What has become of the files that a batch was made from. The values complete "The source ..."."""

    CORRECTED = "was corrected"
    EXPIRING = "has lost files"
    AMBIGUOUS = "has lost some files, kept some and gained others"
    ELSEWHERE = "was read from another path before"
    UNKNOWN = "has changed, and no record tells whether it has lost files"


class _Taken(Stored):
    pattern: str
    from_warehouse: str
    """The pattern relative to the warehouse, which stays when both are moved."""
    files: Mapping[str, tuple[int, str | float]]
    newest: float
    """When the last of its files and markers was written."""
    has_marker: bool = False


class _Manifest(Stored):
    format_version: int = 1
    deliveries: Mapping[str, _Taken]


def remember_deliveries(change: Change) -> None:
    """Each list is named by its fingerprint, so it counts only once a commit names that fingerprint too."""
    lists: dict[str, Mapping[str, Delivery]] = {}
    for name, read in change.inputs.items():
        if not (isinstance(read, FileInput) and read.source.is_dated):
            continue
        units = [unit for unit in change.units if name in unit.parts]
        for unit in units:
            path = _path(change, name, unit.key, change.fingerprint_in(change.batches[unit.key], name))
            lists[path] = read.only(unit.parts[name]).deliveries
        if not units:
            lists[_path(change, name, WHOLE_INPUT, read.fingerprint)] = read.deliveries

    def write(path: str) -> None:
        taken = {key: _taken(change, delivery) for key, delivery in lists[path].items()}
        storage.write(path, _Manifest(deliveries=taken).model_dump_json().encode())

    storage = table_storage_for(change.target.path)
    storage.each(write, [path for path, deliveries in lists.items() if deliveries])


def fate_of(change: Change, name: str, key: str, was: str, now: Mapping[str, Delivery]) -> Fate:
    """`was` is the fingerprint that the source's slice had, and `now` the deliveries that it has."""
    path = _path(change, name, key, was)
    if (content := storage_for(path).read(path)) is None:
        return _fate_by_times(change, key, was, now.values())
    before = parse_stored(_Manifest, content, path).deliveries
    if key == WHOLE_INPUT and before.keys().isdisjoint(now):
        return Fate.CORRECTED  # It is a later period's delivery.
    fates = {_fate(change, before.get(part), now.get(part)) for part in {*before, *now}} - {None}
    if {Fate.EXPIRING, Fate.CORRECTED} <= fates:
        return Fate.AMBIGUOUS
    gravest_first = Fate.AMBIGUOUS, Fate.ELSEWHERE, Fate.UNKNOWN, Fate.EXPIRING
    return next((fate for fate in gravest_first if fate in fates), Fate.CORRECTED)


def unclear_delivery(change: Change, name: str, key: str, fate: Fate) -> TableError:
    period = change.label(key)
    keeping = (
        "If this pipeline is a copy, give it a name and tables of its own."
        if fate is Fate.ELSEWHERE
        else "To keep the table's rows, restore the delivery as it was, or remove all of it."
    )
    return TableError(
        f"For {period}, {name} {fate.value}, so loading it could lose rows of {change.target.path}. Nothing was "
        f"written. {keeping} To replace them by the files as they stand, run with --date {period} --force.",
        code="unclear_delivery",
    )


def _fate(change: Change, before: _Taken | None, delivery: Delivery | None) -> Fate | None:
    """None where the delivery is as it was."""
    if before is None or delivery is None:
        return Fate.EXPIRING if before else Fate.CORRECTED
    now = _taken(change, delivery)
    kept = {name for name, stamp in now.files.items() if before.files.get(name) == stamp}
    has_gained, has_lost = len(now.files) > len(kept), bool(before.files.keys() - now.files.keys())
    if not kept and before.pattern != now.pattern and before.from_warehouse != now.from_warehouse:
        return Fate.ELSEWHERE if before.files else Fate.CORRECTED
    if has_gained:
        # A file of the same name and size may only have been sent again.
        is_resent = any(before.files.get(name, (None,))[0] == size for name, (size, _) in now.files.items())
        return Fate.AMBIGUOUS if has_lost and is_resent else Fate.CORRECTED
    if not has_lost:
        return None
    # A clean-up may leave the marker behind. Only a new one says that the period has no rows.
    if kept or now.newest <= before.newest:
        return Fate.EXPIRING
    # This may be the files' own marker, which came after they were loaded and has outlived them.
    marker = max(delivery.markers, key=lambda file: file.modified)
    came_last = storage_for(marker.path).is_last_change_in_folder(marker.path)
    if came_last is None:
        return Fate.CORRECTED if before.has_marker else Fate.UNKNOWN
    return Fate.CORRECTED if came_last else Fate.EXPIRING


def _fate_by_times(change: Change, key: str, was: str, now: Collection[Delivery]) -> Fate:
    """For a batch of which only the fingerprint was stored, as version 0.1 did."""
    if not now:
        return Fate.EXPIRING
    if key == WHOLE_INPUT and change.previous.day != change.newest_key:
        return Fate.CORRECTED
    target, (delivery, *others) = change.target, now
    if not others and [file.path for file in delivery.files] == [delivery.pattern]:
        return Fate.CORRECTED
    times = sorted({file.modified for file in delivery.files})[-MOST_ADDITIONS_TRIED:]
    for newest in times:
        if fingerprint_of(delivery.root, [file for file in delivery.files if file.modified <= newest]) == was:
            return Fate.CORRECTED
    held = set.union(*target.files_of([key])) if change.table.takes_batches else target.files
    found = (storage_for(target.path).info(f"{target.path}/{file.path}") for file in list(held)[:1])
    written = max((file.modified for file in found if file), default=0)
    stamps = [file.modified for each in now for file in each.files or each.markers]
    if min(stamps, default=0) > written:
        return Fate.CORRECTED
    return Fate.UNKNOWN if any(each.files for each in now) else Fate.EXPIRING


def _taken(change: Change, delivery: Delivery) -> _Taken:
    return _Taken(
        pattern=delivery.pattern,
        from_warehouse=posixpath.relpath(f"/{delivery.pattern}", f"/{change.target.ref.warehouse}"),
        files={file.path.removeprefix(delivery.root): stamp_of(file) for file in delivery.files},
        newest=max((file.modified for file in (*delivery.files, *delivery.markers)), default=0),
        has_marker=bool(delivery.markers),
    )


def _path(change: Change, name: str, key: str, fingerprint: str) -> str:
    digest = hashlib.sha256(ascii((name, key, fingerprint)).encode()).hexdigest()[:32]
    return f"{change.target.ref.private_folder}/deliveries/{digest}.json"
