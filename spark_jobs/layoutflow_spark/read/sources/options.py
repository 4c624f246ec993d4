"""A source's settings as plain data, because executors have no pydantic."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from layoutflow.model.source import Source


@dataclass(frozen=True)
class ReadOptions:
    """The pipeline's time zone, and the settings of `layoutflow.model.source.Source` that readers need."""

    timezone: str
    optional_columns: tuple[str, ...]
    delimiter: str | None
    header: bool
    null_values: tuple[str, ...]
    encoding: str
    date_format: str | None
    timestamp_format: str | None
    repeated_times: str | None
    nanoseconds: str
    decimal_separator: str | None
    pattern: str | None

    @classmethod
    def of(cls, source: "Source", timezone: str) -> Self:
        shared = {field.name: getattr(source, field.name) for field in fields(cls) if field.name != "timezone"}
        return cls(timezone=timezone, **shared)
