"""How a table's files are arranged, and the limits that its audit adds."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from layoutflow.errors import nearest
from layoutflow.model.base import FileSize, Names, Problems, Settings
from layoutflow.model.finding_codes import CODES
from layoutflow.sizes import MIB

DEFAULT_TARGET_FILE_BYTES = 256 * MIB


class Distribute(Settings):
    """Turns the planner off: each Spark task writes one file into each partition that it has rows for."""

    method: Literal["coalesce", "repartition", "hash", "range"]
    tasks: int = Field(ge=1)
    columns: Names = ()
    spread: str | None = None
    """With `range`: a further column that lets a hot key span several tasks."""


class Layout(Settings):
    partition_by: Names = ()
    bucket_by: Names = ()
    buckets: int | None = Field(default=None, ge=1, le=99_999)
    sort_by: Names = ()
    cluster_by: Names = ()
    """Delta liquid clustering."""
    zorder_by: Names = ()
    target_file_size: FileSize = DEFAULT_TARGET_FILE_BYTES
    compression: Literal["snappy", "zstd", "gzip", "lz4", "none"] = "snappy"
    max_rows_per_file: int | None = Field(default=None, ge=1)
    distribute: Distribute | None = None
    partition_limit: int = Field(default=10_000, ge=1)
    """A run that would write more partitions is refused."""
    file_limit: int = Field(default=100_000, ge=1)
    """A run that would write more files is refused."""

    @property
    def is_planned(self) -> bool:
        """Whether layoutflow decides the number of files, and so their sizes. Buckets and `distribute` fix it."""
        return not (self.buckets or self.distribute or self.cluster_by or self.zorder_by)

    @property
    def row_order(self) -> tuple[str, ...]:
        """The columns that rows are sorted by. Buckets default to their key, which spares joins the sort."""
        return self.sort_by or self.bucket_by

    def problems(self) -> Problems:
        if bool(self.bucket_by) != bool(self.buckets):
            yield ("buckets",), "bucket_by and buckets go together. Give both."
        for key in ("bucket_by", "sort_by", "zorder_by"):
            for column in set(getattr(self, key)) & set(self.partition_by):
                yield (key,), f"{column!r} is a partition column, the same in all of a file. Take it out of {key}."
        for column in self.partition_by:
            if column.startswith(("_", ".")):
                yield ("partition_by",), f"Readers skip folders named like {column!r}. Derive a plainly named column."
        for first, second in (
            ("cluster_by", "partition_by"),
            ("cluster_by", "zorder_by"),
            ("cluster_by", "sort_by"),
            ("zorder_by", "sort_by"),
            ("buckets", "distribute"),
            ("buckets", "max_rows_per_file"),
            ("distribute", "max_rows_per_file"),
        ):
            if getattr(self, first) and getattr(self, second):
                yield (first,), f"{first} and {second} exclude each other. Keep one."
        if plan := self.distribute:
            if bool(plan.columns) != (plan.method in ("hash", "range")):
                yield ("distribute", "columns"), "hash and range need columns; coalesce and repartition take none."
            if plan.spread and plan.method != "range":
                yield ("distribute", "spread"), "spread needs method: range."


def _known_codes(codes: tuple[str, ...]) -> tuple[str, ...]:
    for code in codes:
        if code not in CODES:
            raise ValueError(f"{code!r} is not the code of a finding. {nearest(code, CODES)}")
    return codes


class AuditLimits(Settings):
    max_files: int | None = Field(default=None, ge=0)
    max_files_per_partition: int | None = Field(default=None, ge=1)
    min_rows: int | None = Field(default=None, ge=0)
    max_file_growth: float | None = Field(default=None, gt=0)
    """The file count may be at most this many times that of the audit before."""
    warn: Annotated[Names, AfterValidator(_known_codes)] = ()
    """Codes of findings that warn instead of failing."""
    fail: Annotated[Names, AfterValidator(_known_codes)] = ()
    """Codes of findings that fail instead of warning."""
