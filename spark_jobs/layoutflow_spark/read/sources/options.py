"""A source's settings as plain data, because executors have no pydantic."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from layoutflow.model.source import Source


@dataclass(frozen=True)
class ReadOptions:
    """The pipeline's time zone, and the settings of `layoutflow.model.source.Source` that readers need."""

    timezone: str
    optional_columns: tuple[str, ...]
    delimiter: str | None
    quote: str | None
    escape: str | None
    comment: str | None
    header: bool
    is_header_stated: bool
    keep_totals: bool
    extra_fields: str | None
    null_values: tuple[str, ...]
    quoted_nulls: bool
    empty_nulls: bool
    encoding: str
    date_format: str | Mapping[str, str] | None
    timestamp_format: str | Mapping[str, str] | None
    repeated_times: str | None
    nanoseconds: str
    decimal_separator: str | None
    pattern: str | None

    @classmethod
    def of(cls, source: Source, timezone: str) -> Self:
        shared = {field.name: getattr(source, field.name) for field in fields(cls) if field.name != "timezone"}
        return cls(timezone=timezone, **shared)

    @property
    def is_export(self) -> bool:
        """Whether the settings are those of a database's export, which has no rows that are only for the eye."""
        has_escapes = self.escape not in (None, "none") or "\\N" in self.null_values
        return has_escapes or not self.quoted_nulls or not self.empty_nulls

    def for_column(self, name: str) -> Self:
        """These options with the column's own formats, where formats are given by column."""
        dates, timestamps = (
            given.get(name) if isinstance(given, Mapping) else given
            for given in (self.date_format, self.timestamp_format)
        )
        if (dates, timestamps) == (self.date_format, self.timestamp_format):
            return self
        return replace(self, date_format=dates, timestamp_format=timestamps)
