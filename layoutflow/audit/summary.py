"""Condenses a listing of any size into an AuditResult of bounded size."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from math import ceil, floor, log2
from re import split

from layoutflow.audit.rules import Expectation, files_by_bucket, total_bytes
from layoutflow.formats.listing import Listing
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.planner import FileTarget
from layoutflow.results import AuditResult, Cell, Finding, RunReport, SizeBin

MAX_CELLS = 400
BINS_PER_DOUBLING = 2


def summarize(
    path: str,
    format_name: str,
    listing: Listing,
    expected: Expectation,
    findings: tuple[Finding, ...],
    run: RunReport | None,
) -> AuditResult:
    files = listing.files
    sizes = sorted(file.bytes for file in files) or [0]
    partitions = {name: members for name, members in listing.partitions.items() if name}
    buckets: dict[str, list[DataFile]] = defaultdict(list)
    crowded = set()
    for (_, bucket), members in files_by_bucket(listing).items():
        buckets[f"bucket {bucket}"] += members
        crowded |= {f"bucket {bucket}"} if len(members) > 1 else set()
    off_target = (
        set() if buckets else {name for name, members in partitions.items() if expected.target.is_broken_by(members)}
    )
    return AuditResult(
        path=path,
        format=format_name,
        audited_at=datetime.now(UTC),
        passed=not any(found.blocking for found in findings),
        file_count=len(files),
        byte_count=sum(sizes),
        row_count=sum(file.rows for file in files),
        partition_count=len(partitions),
        target_file_bytes=expected.target.bytes,
        smallest_file_bytes=sizes[0],
        median_file_bytes=sizes[len(sizes) // 2],
        largest_file_bytes=sizes[-1],
        findings=findings,
        histogram=_histogram(files, expected.target),
        partitions=_cells(partitions, off_target),
        buckets=_cells(buckets, crowded),
        run=run,
    )


def _histogram(files: Sequence[DataFile], target: FileTarget) -> tuple[SizeBin, ...]:
    """Counts files in logarithmic size bins, with edges at half and twice the target."""
    counts = Counter(floor(BINS_PER_DOUBLING * log2(max(file.bytes, 64) / target.bytes)) for file in files)

    def edge(step: int) -> int:
        return round(target.bytes * float(2 ** (step / BINS_PER_DOUBLING)))

    return tuple(
        SizeBin(from_bytes=edge(step), to_bytes=edge(step + 1), file_count=counts[step]) for step in sorted(counts)
    )


def _cells(groups: Mapping[str, Sequence[DataFile]], off_target: set[str]) -> tuple[Cell, ...]:
    """One cell for each partition or bucket. Beyond MAX_CELLS, neighbours share a cell."""
    names = sorted(
        groups, key=lambda name: [part.zfill(20) if part.isdigit() else part for part in split(r"(\d+)", name)]
    )
    width = ceil(len(names) / MAX_CELLS) or 1
    runs = [names[start : start + width] for start in range(0, len(names), width)]
    return tuple(
        Cell(
            name=run[0] if len(run) == 1 else f"{run[0]} … {run[-1]}",
            members=len(run),
            file_count=sum(len(groups[name]) for name in run),
            byte_count=sum(total_bytes(groups[name]) for name in run),
            row_count=sum(file.rows for name in run for file in groups[name]),
            largest_member_bytes=max(total_bytes(groups[name]) for name in run),
            off_target=not off_target.isdisjoint(run),
        )
        for run in runs
    )
