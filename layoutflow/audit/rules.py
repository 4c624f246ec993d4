"""Rules map a listing to findings. The same ones run before publishing, in the operator and in the CLI."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import median

from layoutflow.formats.listing import Listing
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import bucket_of
from layoutflow.layout.planner import OVERSIZED, SMALL, FileTarget
from layoutflow.model.finding_codes import CODES
from layoutflow.model.layout import AuditLimits
from layoutflow.results import Finding
from layoutflow.sizes import format_size

Findings = Iterator[Finding]
MANY_PARTITIONS = 100
SKEW = 4


@dataclass(frozen=True)
class Expectation:
    """What a table's files are judged against."""

    target: FileTarget
    limits: AuditLimits
    least_partition_bytes: int | None = None
    """The partition size that the table's format advises. None: half the target file size."""
    sizes_block: bool = True
    """Whether small and oversized files fail the audit, or only warn."""
    can_split: bool = True
    """Whether a compaction could split an oversized file. If not, one only warns."""
    previous_file_count: int | None = None


def finding(code: str, message: str, measured: float, limit: float, remedy: str, worst: Iterable[str] = ()) -> Finding:
    return Finding(
        code=code,
        message=message,
        measured=measured,
        limit=limit,
        worst=tuple(worst)[:5],
        remedy=remedy,
        blocking=CODES[code],
    )


def graded(findings: Iterable[Finding], limits: AuditLimits) -> tuple[Finding, ...]:
    """Applies the user's `warn` and `fail` lists to the findings, and puts the blocking ones first."""
    regraded = (
        found.model_copy(
            update={"blocking": found.code in limits.fail or (found.blocking and found.code not in limits.warn)}
        )
        for found in findings
    )
    return tuple(sorted(regraded, key=lambda found: not found.blocking))


def check(listing: Listing, expected: Expectation) -> Findings:
    """Applies every rule to the listing."""
    buckets = files_by_bucket(listing)
    yield from _integrity(listing)
    yield from _returned(listing)
    yield from _against_record(listing, listing.recorded)
    yield from _limits(listing, expected)
    if buckets:
        yield from _buckets(buckets, len(listing.partitions), expected.target)
    elif not listing.is_rejects:
        yield from _sizes(listing, expected)
    yield from _small_partitions(listing, expected)


def files_by_bucket(listing: Listing) -> dict[tuple[str, int], list[DataFile]]:
    buckets = defaultdict(list)
    for partition, files in listing.partitions.items():
        for file in files:
            if (bucket := bucket_of(file.path)) is not None:
                buckets[partition, bucket].append(file)
    return buckets


def total_bytes(files: Iterable[DataFile]) -> int:
    return sum(file.bytes for file in files)


def _worst(measures: Mapping[str, int], unit: Callable[[int], str]) -> list[str]:
    return [f"{name or 'the table'} ({unit(value)})" for name, value in Counter(measures).most_common(5)]


def _integrity(listing: Listing) -> Findings:
    if bad := listing.unreadable:
        message, remedy = f"{len(bad):,} file(s) are missing, empty, cut off or not Parquet.", "Restore or remove them."
        if listing.other_format:
            message = f"This is no Parquet table: its files are {listing.other_format}."
            remedy = "Leave them as they are. Only Parquet and Delta tables can be audited."
        yield finding("unreadable_files", message, len(bad), 0, remedy, bad)
    if left := listing.leftovers:
        message = f"{len(left):,} file(s) of an unfinished write are in the table; some readers count their rows."
        yield finding("leftover_staging", message, len(left), 0, "Delete them once no job is writing here.", left)
    if len(listing.schemas) > 1:
        usual, *others = sorted(listing.schemas, key=lambda schema: -len(listing.schemas[schema]))
        worst = [
            f"{listing.schemas[other][0]} ({', '.join(sorted(set(other.split(', ')) ^ set(usual.split(', ')))):.120})"
            for other in others[:5]
        ]
        remedy = "Rewrite the odd files, or read with schema merging."
        yield finding("mixed_schemas", f"The files have {len(others) + 1} schemas.", len(others) + 1, 1, remedy, worst)


def _returned(listing: Listing) -> Findings:
    if copies := listing.returned_copies:
        message = f"{len(copies):,} file(s) that were compacted away are back, so their rows are in the table twice."
        remedy = "Delete them, and stop the job or sync that restores them."
        yield finding("returned_files", message, len(copies), 0, remedy, copies)
    if reused := listing.reused_names:
        message = f"{len(reused):,} file(s) have names that were compacted away, and other content."
        remedy = (
            "If they hold new rows, rename them, and they will be compacted. If they replace the old files, "
            "whose rows are still in the table, write their partitions anew."
        )
        yield finding("reused_names", message, len(reused), 0, remedy, reused)


def _compaction_advice(listing: Listing) -> str:
    if listing.unrelated:
        return f"{' and '.join(listing.unrelated)} seem to be different tables. Give each a folder of its own."
    return "Run layoutflow compact on the table."


def _against_record(listing: Listing, recorded: Sequence[DataFile] | None) -> Findings:
    if recorded is None:
        return
    expected, found = {file.path: file for file in recorded}, {file.path: file for file in listing.files}
    if stray := [file for path, file in found.items() if path not in expected]:
        worst = _worst(Counter(file.folder for file in stray), lambda count: f"{count:,} files")
        message = f"{len(stray):,} file(s), such as {stray[0].path}, belong to no commit."
        yield finding(
            "stray_files", message, len(stray), 0, "Move them out, and deliver their rows through a source.", worst
        )
    restore = "Restore them, or run with --rebuild."
    if missing := sorted(expected.keys() - found.keys()):
        remedy = f"{restore} If they are old days that were meant to go, give the table a retain."
        yield finding(
            "missing_files", f"{len(missing):,} committed file(s) are gone.", len(missing), 0, remedy, missing
        )
    pairs = [(found[path], file) for path, file in expected.items() if path in found]
    if changed := [(now, then) for now, then in pairs if (now.rows, now.bytes) != (then.rows, then.bytes)]:
        worst = [f"{now.path} ({now.rows:,} rows, committed with {then.rows:,})" for now, then in changed[:5]]
        yield finding(
            "changed_files", f"{len(changed):,} file(s) differ from their commit.", len(changed), 0, restore, worst
        )


def _limits(listing: Listing, expected: Expectation) -> Findings:
    limits, counts = expected.limits, {name: len(files) for name, files in listing.partitions.items()}
    file_count, row_count = sum(counts.values()), sum(file.rows for file in listing.files)
    worst = _worst(counts, lambda count: f"{count:,} files")
    fewer = "Use coarser partitions or a larger target_file_size, compact the table, or raise the limit."
    if limits.max_files is not None and file_count > limits.max_files:
        message = f"{file_count:,} files; max_files is {limits.max_files:,}."
        yield finding("too_many_files", message, file_count, limits.max_files, fewer, worst)
    if (limit := limits.max_files_per_partition) and (over := [count for count in counts.values() if count > limit]):
        message = f"{len(over):,} partition(s) have up to {max(over):,} files; max_files_per_partition is {limit:,}."
        yield finding("too_many_files_per_partition", message, max(over), limit, fewer, worst[: len(over)])
    if limits.min_rows and row_count < limits.min_rows:
        message = f"{row_count:,} rows; min_rows is {limits.min_rows:,}."
        yield finding("too_few_rows", message, row_count, limits.min_rows, "Check the delivery and the filters.")
    before = expected.previous_file_count
    if limits.max_file_growth and before and file_count > before * limits.max_file_growth:
        message = (
            f"The table grew from {before:,} to {file_count:,} files; max_file_growth is {limits.max_file_growth:g}×."
        )
        yield finding(
            "file_growth", message, file_count / before, limits.max_file_growth, _compaction_advice(listing), worst
        )


def _sizes(listing: Listing, expected: Expectation) -> Findings:
    target, found = expected.target, []
    # A compaction leaves these alone, and they have findings of their own.
    returned = {*listing.returned_copies, *listing.reused_names}
    partitions = {
        name: [file for file in files if file.path not in returned] for name, files in listing.partitions.items()
    }
    small = {name: count for name, files in partitions.items() if (count := sum(map(target.is_small, files))) > 1}
    if small:
        message = f"{len(small):,} partition(s) have more than one file under {format_size(SMALL * target.bytes)}."
        found.append(
            finding(
                "small_files",
                message,
                max(small.values()),
                1,
                _compaction_advice(listing),
                _worst(small, lambda count: f"{count:,} small files"),
            )
        )
    large = {
        name: size
        for name, files in partitions.items()
        if (size := max((file.bytes for file in files if target.is_oversized(file)), default=0))
    }
    if large:
        limit = OVERSIZED * target.bytes
        message = f"{len(large):,} partition(s) have a file over {format_size(limit)}."
        remedy = _compaction_advice(listing) if expected.can_split else "Have the table's own job write smaller files."
        oversized = finding("oversized_files", message, max(large.values()), limit, remedy, _worst(large, format_size))
        found.append(oversized.model_copy(update={"blocking": expected.can_split}))
    yield from (item.model_copy(update={"blocking": item.blocking and expected.sizes_block}) for item in found)


def _buckets(
    buckets: Mapping[tuple[str, int], Sequence[DataFile]], partition_count: int, target: FileTarget
) -> Findings:
    named = {f"{partition} bucket {bucket}".strip(): files for (partition, bucket), files in buckets.items()}
    if crowded := {name: len(files) for name, files in named.items() if len(files) > 1}:
        message = f"{len(crowded):,} bucket(s) have more than one file, so joins must sort."
        worst = _worst(crowded, lambda count: f"{count:,} files")
        yield finding(
            "bucket_files", message, max(crowded.values()), 1, "Rewrite the table with one task for each bucket.", worst
        )
    sizes = {name: total_bytes(files) for name, files in named.items()}
    usual, mean = median(sizes.values()), sum(sizes.values()) / len(sizes)
    advised = ceil(sum(sizes.values()) / partition_count / target.bytes)
    if mean > OVERSIZED * target.bytes or (mean < SMALL * target.bytes and advised < len(sizes) / partition_count):
        band = f"{format_size(SMALL * target.bytes)} to {format_size(OVERSIZED * target.bytes)}"
        remedy = f"Use buckets: {advised}, here and in the tables joined to this one."
        yield finding(
            "bucket_size", f"Buckets average {format_size(mean)}, outside {band}.", mean, target.bytes, remedy
        )
    if heavy := {name: size for name, size in sizes.items() if size > SKEW * usual}:
        ratio = max(heavy.values()) / usual
        remedy = "A hot key cannot be split across buckets. Add a column to bucket_by, or treat that key apart."
        yield finding(
            "skewed_buckets",
            f"The largest bucket is {ratio:.1f}× the median.",
            ratio,
            SKEW,
            remedy,
            _worst(heavy, format_size),
        )


def _small_partitions(listing: Listing, expected: Expectation) -> Findings:
    if len(listing.partitions) < MANY_PARTITIONS:
        return
    usual = median(map(total_bytes, listing.partitions.values()))
    advised = expected.least_partition_bytes or SMALL * expected.target.bytes
    if usual < advised / 8:
        message = f"{len(listing.partitions):,} partitions have a median of {format_size(usual)}."
        remedy = f"Partition by a coarser column (month for day), so that each holds {format_size(advised)} or more."
        yield finding("small_partitions", message, usual, advised, remedy)
