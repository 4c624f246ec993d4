"""What a step and an audit report. The log, XCom, Asset event and page all come from these records."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict


def _date_or_time(given: Any) -> Any:
    """Left to itself, pydantic takes a date for midnight, or midnight for a date."""
    if not isinstance(given, str):
        return given
    return datetime.fromisoformat(given) if "T" in given else date.fromisoformat(given)


PeriodStart = Annotated[datetime | date, BeforeValidator(_date_or_time)]


class Stored(BaseModel):
    """The base of records that are saved or sent as JSON. Unknown keys are ignored, so versions can add some."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Finding(Stored):
    """One thing that an audit found, with its remedy."""

    code: str
    message: str
    measured: float
    limit: float
    worst: tuple[str, ...] = ()
    """Up to five partitions, buckets or files, the worst first."""
    blocking: bool = False
    remedy: str

    def __str__(self) -> str:
        worst = f" Worst: {'; '.join(self.worst)}." if self.worst else ""
        return f"{self.code}: {self.message}{worst} {self.remedy}"


class CheckResult(Stored):
    """How the rows of one run fared in one check."""

    name: str
    status: Literal["passed", "warned", "failed"]
    checked: int
    """How many rows were judged; for a check of row counts, how many batches, partitions or tables."""
    failing: int
    fault: str
    """What is wrong with those that fail, as in "rows have no id"."""
    examples: tuple[str, ...] = ()
    """Up to three of them."""

    @property
    def summary(self) -> str:
        return f"{self.failing:,} of {self.checked:,} {self.fault}"

    def __str__(self) -> str:
        return f"{self.name}: {self.summary}"


class RowCounts(Stored):
    """What became of a step's rows: read = kept + filtered + deduplicated + rejected."""

    read: int = 0
    kept: int = 0
    filtered: int = 0
    deduplicated: int = 0
    rejected: int = 0
    written: int = 0
    """What the kept rows became: fewer after an aggregate, any number after sql or python."""
    carried: int = 0
    """Rows of earlier runs that were rewritten along with these."""
    inputs: Mapping[str, int] = {}
    """The rows read of each input, if there are several. Those that are only looked up are not in `read`."""
    skipped: Mapping[str, int] = {}
    """Lines of source files that are no data, by kind: title, comment, blank or total. They are not in `read`."""


class Sized(Protocol):
    """A data file, as far as a summary needs it."""

    @property
    def bytes(self) -> int: ...

    @property
    def folder(self) -> str: ...


class WriteSummary(Stored):
    """The files that a write planned, those that it made, and those that it removed."""

    partitions: int = 0
    planned_files: int = 0
    planned_bytes: int = 0
    files: int = 0
    bytes: int = 0
    recut_partitions: int = 0
    """Partitions written again because the estimate missed."""
    removed_files: int = 0
    removed_bytes: int = 0
    largest: tuple[tuple[str, int, int], ...] = ()
    """Partition, planned files and planned bytes of the ten largest partitions."""

    def in_place_of(self, removed: Collection[Sized]) -> WriteSummary:
        """Returns this summary with the count and size of the files that the write removed."""
        totals = {"removed_files": len(removed), "removed_bytes": sum(file.bytes for file in removed)}
        return self.model_copy(update=totals)

    @classmethod
    def between(cls, before: Collection[Sized], after: Collection[Sized]) -> WriteSummary:
        """Summarizes a write that the format made itself, from the table's files before and after it."""
        added, removed = set(after).difference(before), set(before).difference(after)
        partitions = len({file.folder for file in added | removed})
        return cls(partitions=partitions, files=len(added), bytes=sum(file.bytes for file in added)).in_place_of(
            removed
        )


class QueryPlan(Stored):
    """The joins, shuffles, sorts and scans in the plan that Spark executed."""

    joins: tuple[str, ...] = ()
    exchanges: int = 0
    sorts: int = 0
    partitions_scanned: int = 0
    files_scanned: int = 0


class Outcome(Stored):
    """What a write or a compaction did."""

    version: int = 0
    """The number of the table's commit."""
    rows: RowCounts = RowCounts()
    write: WriteSummary = WriteSummary()
    query: QueryPlan | None = None
    findings: tuple[Finding, ...] = ()
    checks: tuple[CheckResult, ...] = ()


class RunReport(Outcome):
    """What one step did for one period, or for several in one commit."""

    token: str
    step: str
    day: PeriodStart
    """The start of the last period."""
    first_day: PeriodStart | None = None
    """The start of the first, if there are several."""
    outcome: Literal["committed", "unchanged", "skipped", "planned", "refused"]
    """skipped: an optional input is absent and the table does not exist yet. planned: a dry run.
    refused: a check failed."""
    message: str
    seconds: float = 0
    waiting_count: int = 0
    """How many batches or date partitions are out of date and could not be computed yet."""
    waiting: tuple[str, ...] = ()
    """The newest of them, each with its reason."""

    @classmethod
    def of(
        cls,
        token: str,
        step: str,
        periods: Sequence[date],
        outcome: str,
        message: str,
        waiting: Mapping[str, str] = {},
        **details: Any,
    ) -> Self:
        named = {"token": token, "step": step, "outcome": outcome, "message": message}
        days = {"day": periods[-1], "first_day": periods[0] if periods[1:] else None}
        newest = [f"{key} ({reason})" for key, reason in list(waiting.items())[:-6:-1]]
        return cls.model_validate(named | days | details | {"waiting_count": len(waiting), "waiting": newest})


class Cell(Stored):
    """A tile of the report's map: a partition or bucket, or in a large table several neighbours."""

    name: str
    members: int = 1
    file_count: int
    byte_count: int
    row_count: int
    largest_member_bytes: int
    off_target: bool


class SizeBin(Stored):
    from_bytes: int
    to_bytes: int
    file_count: int


SpanKind = Literal[
    "adopted", "held", "partly_expired", "expired", "retracted", "emptied", "absent", "lost", "missing", "awaited"
]


class Span(Stored):
    """Periods that follow each other, and that a table has or lacks for the same reason."""

    kind: SpanKind
    first: str | None
    """None for the adopted ones, whose start is not known."""
    last: str
    count: int


class Coverage(Stored):
    """Which periods a table holds, from its oldest to its newest."""

    period: str
    column: str | None = None
    """The partition column that they are the dates of. None: they are batches."""
    spans: tuple[Span, ...]
    counts: Mapping[SpanKind, int]
    """The number of periods of each kind, also in spans that are left out."""

    @property
    def gap_count(self) -> int:
        return self.counts.get("missing", 0) + self.counts.get("lost", 0)

    def newest(self, most: int) -> Coverage:
        """With only the last `most` spans of each kind."""
        kept = {span for kind in self.counts for span in [one for one in self.spans if one.kind == kind][-most:]}
        return self.model_copy(update={"spans": tuple(span for span in self.spans if span in kept)})


class AuditResult(Stored):
    """What an audit found. Its size is bounded, however large the table."""

    path: str
    format: str
    audited_at: datetime
    passed: bool
    file_count: int
    byte_count: int
    row_count: int
    partition_count: int
    target_file_bytes: int
    smallest_file_bytes: int
    median_file_bytes: int
    largest_file_bytes: int
    findings: tuple[Finding, ...]
    histogram: tuple[SizeBin, ...]
    partitions: tuple[Cell, ...]
    buckets: tuple[Cell, ...]
    run: RunReport | None = None
    periods: Coverage | None = None
