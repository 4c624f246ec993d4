"""A file that the driver has planned, and that a task will write."""

from typing import NamedTuple

from layoutflow.layout.hive_paths import file_name
from layoutflow_spark.write.spec import WriteSpec

GroupKey = tuple[str, int | None]
"""A partition's folder, and the bucket or task within it, if any."""


class PlannedFile(NamedTuple):
    """The rows of one group from position `start` up to `stop`."""

    folder: str
    slot: int | None
    """Its bucket, or its task under `distribute`."""
    number: int
    start: int
    stop: int
    raw_bytes: float
    """The rows' size in memory."""
    estimated_bytes: float

    @property
    def group(self) -> GroupKey:
        return self.folder, self.slot

    @property
    def row_count(self) -> int:
        return self.stop - self.start

    def path(self, unique: str, spec: WriteSpec) -> str:
        name = file_name(self.number, unique, self.slot if spec.buckets else None, spec.style.compression)
        return f"{self.folder}/{spec.style.name_prefix}{name}".lstrip("/")
