"""Where input comes from and how to read it."""

import re
from collections.abc import Callable, Mapping
from string import punctuation
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer

from layoutflow.errors import nearest
from layoutflow.model.base import Duration, Names, Problems, Settings, TimeZone
from layoutflow.model.dated_paths import DATE_FIELD, DatedPath
from layoutflow.model.format_features import formats_with

EPOCH_FORMATS = ("epoch_seconds", "epoch_millis", "epoch_micros", "epoch_nanos")

_SPARK_LETTERS = {
    "yyyy": "Y",
    "uuuu": "Y",
    "yy": "y",
    "MMMM": "B",
    "MMM": "b",
    "MM": "m",
    "M": "m",
    "dd": "d",
    "d": "d",
    "HH": "H",
    "H": "H",
    "hh": "I",
    "h": "I",
    "mm": "M",
    "ss": "S",
    "S": "f",
    "a": "p",
    "E": "a",
    **dict.fromkeys("XZx", "z"),
}
_TEXT_FORMATS = ("csv", "json", "text")
_FORMATS_OF_SETTING = {
    **dict.fromkeys(("delimiter", "quote", "escape", "comment", "header", "extra_fields"), ("csv",)),
    **dict.fromkeys(("quoted_nulls", "empty_nulls", "keep_totals"), ("csv",)),
    "pattern": ("text",),
    "encoding": _TEXT_FORMATS,
    "null_values": _TEXT_FORMATS,
}


def _type_name(text: str) -> str:
    from layoutflow.model.column_types import parse_type, type_name

    return type_name(parse_type(text))


def _delimiter(text: str) -> str:
    mark = {"\\t": "\t", "tab": "\t"}.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise ValueError(f'{text!r} is not a delimiter. Give one ASCII character, like ";" or "\\t".')
    return mark


def _mark_or_none(text: str) -> str:
    if text.lower() == "none":
        return "none"
    if len(text) != 1 or text not in punctuation:
        raise ValueError(f"{text!r} is not one punctuation mark. Write it like '\\' or '\"', or none.")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding. Use a name like utf-8, windows-1252 or utf-16.") from None
    return name


def _time_format(text: str) -> str:
    """Checks a date or time format, and returns it in strftime's notation even if it came in Spark's."""

    def directive(token: re.Match[str]) -> str:
        letters = token[0] if token[0][0] not in "SXZxE" else token[0][0]
        return token[1] if token[1] is not None else "%" + _SPARK_LETTERS.get(letters, "?")

    spelled = text if "%" in text else re.sub(r"'([^']*)'|([A-Za-z])\2*", directive, text)
    spelled = spelled.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    fields = "".join(re.findall("%(.?)", spelled.replace("%%", ""))).translate(str.maketrans("yBbIZA", "YmmHza"))
    is_whole = {"Y", "m"} <= set(fields) <= set("YmdHMSfpza") and ("%I" not in spelled or "p" in fields)
    if not is_whole or len(set(fields)) < len(fields) or ("H" not in fields and set(fields) & set("MSfpz")):
        raise ValueError(
            f'{text!r} is not a whole format. Write it like "%d/%m/%Y" or "%d/%b/%Y:%H:%M:%S %z", '
            f"or for timestamps one of {', '.join(EPOCH_FORMATS)}."
        )
    return spelled


def _timestamp_format(text: str) -> str:
    return text if text in EPOCH_FORMATS else _time_format(text)


def _for_all_or_by_column(check: Callable[[str], str]) -> AfterValidator:
    return AfterValidator(
        lambda given: check(given) if isinstance(given, str) else {name: check(text) for name, text in given.items()}
    )


def _pattern(text: str) -> str:
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        pc.match_substring_regex(pa.nulls(1, pa.string()), text)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{error}. Patterns are RE2, which has no look-around or back-references.") from None
    return text


class Source(Settings):
    path: str = Field(min_length=1)
    """A file, folder or glob. {date} or {date:%Y/%m/%d} stands for a delivery's period."""
    format: Literal["csv", "json", "parquet", "delta", "text", "table"]
    """`table` is a table that another pipeline writes."""
    columns: Mapping[str, Annotated[str, AfterValidator(_type_name)]] = {}
    """The columns to keep, with their Spark SQL types."""
    optional: bool = False
    """A period without files is skipped instead of failing."""
    lookback: int = Field(0, ge=0, le=3660)
    """How many earlier periods each run checks for new or changed files."""
    wait: Duration | None = None
    """How long Airflow waits for a delivery, from when it was due."""
    path_timezone: TimeZone | None = None
    """The time zone of the hours in the path. None: the pipeline's."""
    optional_columns: Names = ()
    """Declared columns that a file may lack. They are null for its rows."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """None: a comma, tab, semicolon or pipe, file by file."""
    quote: Annotated[str, AfterValidator(_mark_or_none)] | None = None
    """The character around values, or none. If unset it is ", and a file that also reads without quoting stops."""
    escape: Annotated[str, AfterValidator(_mark_or_none)] | None = None
    """The character that starts an escape inside quotes, or everywhere with quote: none. none: backslashes are text."""
    comment: str | None = Field(default=None, min_length=1)
    """Lines that start with this are skipped."""
    header: bool = True
    """If true is written out, the first row is the header even where it reads as data."""
    keep_totals: bool = False
    """true reads a last row labelled Total or Sum as data."""
    extra_fields: Literal["ignore", "reject"] | None = None
    """With header: false, what becomes of fields after the columns. Unset: ignored where all rows have some."""
    null_values: Names = ()
    """Texts that mean null, besides the empty field."""
    quoted_nulls: bool = True
    """false keeps "" and quoted null_values as text."""
    empty_nulls: bool = True
    """false keeps an empty field as the empty string."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    date_format: Annotated[str | Mapping[str, str], _for_all_or_by_column(_time_format)] | None = None
    """Like %d/%m/%Y or dd/MM/yyyy: one for all columns, or one by column name."""
    timestamp_format: Annotated[str | Mapping[str, str], _for_all_or_by_column(_timestamp_format)] | None = None
    """Like %d/%m/%Y %H:%M, or epoch_seconds, epoch_millis, epoch_micros or epoch_nanos. Also by column name."""
    repeated_times: Literal["earlier", "later"] | None = None
    """Which instant a time without an offset means in the hour that repeats when clocks go back."""
    nanoseconds: Literal["reject", "truncate"] = "reject"
    """What becomes of timestamps that are finer than microseconds."""
    decimal_separator: Literal[".", ","] | None = None
    pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    """For text: a regular expression for a whole line, whose groups are the columns."""

    @model_serializer(mode="wrap")
    def _without_unstated_header(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The job gets its settings as JSON, where a default that is written out would count as stated."""
        return {key: value for key, value in serialize(self).items() if key != "header" or self.is_header_stated}

    @property
    def is_header_stated(self) -> bool:
        return "header" in self.model_fields_set

    @property
    def is_dated(self) -> bool:
        return DATE_FIELD.search(self.path) is not None

    def dated_path(self, timezone: str) -> DatedPath:
        """The path of a dated source, in a pipeline of this time zone."""
        return DatedPath(self.path, self.path_timezone or timezone)

    @property
    def is_snapshot(self) -> bool:
        """Whether the source is another job's table in a format with a log, which is read at one version."""
        return self.format in formats_with("snapshots")

    def problems(self) -> Problems:
        if unknown := re.search(r"(?<!\$)\{[^}]*\}", DATE_FIELD.sub("", self.path)):
            yield ("path",), f"{unknown[0]} is not a placeholder. Use {{date}} or {{date:%Y/%m/%d}}."
        if self.lookback and not self.is_dated:
            yield ("lookback",), "lookback needs {date} in the path."
        if self.path_timezone and not self.dated_path("UTC").has_hours:
            yield ("path_timezone",), "This is for a path with hours, such as {date:%Y/%m/%d/%H}. Take it out."
        if self.is_dated and (self.is_snapshot or self.format == "table"):
            yield ("path",), f"A {self.format} source is one table. Take {{date}} out of its path."
        if self.columns and self.format == "table":
            yield ("columns",), "A table source brings its own types. Pick columns with clean.select."
        for setting, formats in _FORMATS_OF_SETTING.items():
            if self.format not in formats and getattr(self, setting) != Source.model_fields[setting].default:
                yield (setting,), f"{setting} is for format: {' or '.join(formats)}. Take it out, or change the format."
        for column in self.optional_columns:
            if column not in self.columns:
                yield ("optional_columns",), f"{column!r} is not among the columns. {nearest(column, self.columns)}"
        for setting in ("date_format", "timestamp_format"):
            given = getattr(self, setting)
            for column in given if isinstance(given, Mapping) else ():
                if column not in self.columns:
                    yield (setting, column), f"{column!r} is not among the columns. {nearest(column, self.columns)}"
        if self.extra_fields and self.header:
            yield ("extra_fields",), "extra_fields is for header: false. Under a header, columns are found by name."
        for setting in ("quote", "escape"):
            if getattr(self, setting) in set(self.delimiter or ",;|"):
                yield (setting,), f"{setting} must differ from the delimiter. Choose another, or set `delimiter`."
        first_spellings: dict[str, str] = {}
        for column, kind in self.columns.items():
            if (first := first_spellings.setdefault(column.lower(), column)) != column:
                yield ("columns", column), f"This differs from {first!r} only in case, which Spark ignores. Keep one."
            if "<" in kind and self.format in ("csv", "text"):
                yield (
                    ("columns", column),
                    f"{self.format} has no nested values. Read a string, and use from_json on it.",
                )
