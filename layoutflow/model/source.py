"""Where input comes from and how to read it."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from layoutflow.model.base import Duration, Names, Problems, Settings

DATE_FIELD = re.compile(r"\{date(?::([^}]+))?\}")


def _type_name(text: str) -> str:
    from layoutflow.column_types import parse_type, type_name

    return type_name(parse_type(text))


class Source(Settings):
    path: str = Field(min_length=1)
    """A file, folder or glob. {date} or {date:%Y/%m/%d} stands for the run's day."""
    format: Literal["csv", "json", "parquet", "delta", "text", "table"]
    """`table` is a table that another pipeline writes."""
    columns: Mapping[str, Annotated[str, AfterValidator(_type_name)]] = {}
    """The columns to keep, with their Spark SQL types."""
    optional: bool = False
    """A day without files is skipped instead of failing."""
    lookback: int = Field(0, ge=0, le=3660)
    """How many earlier days each run checks for new or changed files."""
    wait: Duration | None = None
    """How long Airflow waits for the day's files."""
    delimiter: str | None = None
    header: bool = True
    null_values: Names = ()
    encoding: str = "utf-8"
    date_format: str | None = None
    timestamp_format: str | None = None
    decimal_separator: Literal[".", ","] | None = None
    pattern: str | None = None

    @property
    def is_dated(self) -> bool:
        return DATE_FIELD.search(self.path) is not None

    def problems(self) -> Problems:
        if unknown := re.search(r"(?<!\$)\{[^}]*\}", DATE_FIELD.sub("", self.path)):
            yield ("path",), f"{unknown[0]} is not a placeholder. Use {{date}} or {{date:%Y/%m/%d}}."
        if self.lookback and not self.is_dated:
            yield ("lookback",), "lookback needs {date} in the path."
        if self.is_dated and self.format in ("delta", "table"):
            yield ("path",), f"A {self.format} source is one table. Take {{date}} out of its path."
        if self.columns and self.format == "table":
            yield ("columns",), "A table source brings its own types. Pick columns with clean.select."
