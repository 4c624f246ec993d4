"""Finds and binds the :parameters of Spark SQL text, and finds where it reads the clock or multiplies rows."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime

from layoutflow.model.column_types import quote_name
from layoutflow.model.periods import key_of

TIME_PARAMETERS = ("date", "start", "end")

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_QUOTED = r"""\b[rR]'[^']*'|\b[rR]"[^"]*"|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
# Not x::date, and not the field of struct<day:date> or of a variant.
_TOKEN = re.compile(rf"(?P<comment>{_COMMENT})|{_QUOTED}|(?<![:\w`)\]]):(?P<name>[A-Za-z_]\w*)", re.DOTALL)
_COLUMN = re.compile(rf"(?<![.:\w])(?P<column>`[^`]*`|[^\W\d]\w*\b(?!\s*\(|'))|{_COMMENT}|{_QUOTED}", re.DOTALL)
_CLOCK = (
    r"(?<![\w.:])(?:(?:current_(?:date|timestamp)|localtimestamp)\b(?:\s*\(\s*\))?"
    r"|(?:now|curdate|getdate|unix_timestamp)\s*\(\s*\))"
)
_GENERATOR = r"(?<![\w.])(?:(?:posexplode|explode|inline|variant_explode)(?:_outer)?|stack)(?=\s*\()"
_TIME = rf":(?:{'|'.join(TIME_PARAMETERS)})\b"


def parameters_in(text: str) -> Iterator[str]:
    return (token["name"] for token in _TOKEN.finditer(text) if token["name"])


def bound(text: str, values: Mapping[str, str | date | None]) -> str:
    """`text` with a typed constant for each parameter."""

    def replacement(token: re.Match[str]) -> str:
        if (name := token["name"]) not in values:
            return token[0]
        value = values[name]
        return f"CAST(NULL AS {'DATE' if name == 'date' else 'TIMESTAMP'})" if value is None else constant(value)

    return _TOKEN.sub(replacement, text)


def renamed(text: str, names: Mapping[str, str]) -> str:
    """`text` with new names for some columns. Functions, fields, strings and comments stay."""
    new_names = {old.lower(): new for old, new in names.items()}

    def replacement(token: re.Match[str]) -> str:
        if not (new := new_names.get((token["column"] or "").strip("`").lower())):
            return token[0]
        return new if new.isidentifier() else quote_name(new)

    return _COLUMN.sub(replacement, text) if names else text


def constant(value: str | date) -> str:
    if isinstance(value, str):
        # As bytes, so that no value is ever parsed as SQL, however the session treats quotes and escapes.
        return f"CAST(X'{value.encode().hex()}' AS STRING)"
    return f"{'TIMESTAMP' if isinstance(value, datetime) else 'DATE'}'{key_of(value)}'"


def code_of(text: str) -> str:
    """`text` without its comments, and with a plain name for each quoted string or name."""
    return _TOKEN.sub(lambda token: token[0] if token["name"] else " " if token["comment"] else " q ", text)


def clock_in(text: str, but_stamps: bool = False) -> str | None:
    """The first call that reads the clock. A stamp is one that is a column by itself, which only records a time."""
    code = code_of(text)
    if but_stamps:
        stamp = rf"^\s*{_CLOCK}\s*$|(?:\bselect|,)\s*{_CLOCK}\s+(?:as\s+)?\w+\s*(?=,|\bfrom\b)"
        code = re.sub(stamp, "", code, flags=re.IGNORECASE)
    found = re.search(_CLOCK, code, re.IGNORECASE)
    return found[0] if found else None


def generator_in(text: str) -> str | None:
    """The first function that makes several rows of one."""
    found = re.search(_GENERATOR, code_of(text), re.IGNORECASE)
    return found[0] if found else None


def shifts_time(text: str) -> bool:
    """Whether `text` counts back or forward from :date, :start or :end."""
    functions = r"date_?add|date_sub|date_?diff|timestamp_?add|add_months|trunc|date_trunc|last_day|next_day"
    pattern = rf"{_TIME}\s*[-+]|-\s*{_TIME}|\b(?:{functions})\s*\([^()]*{_TIME}"
    return re.search(pattern, code_of(text), re.IGNORECASE) is not None


def variable_in(text: str) -> str | None:
    """The name in the first ${NAME}, unless it stands for a regular expression's group."""
    code = _uncommented(text)
    names = re.findall(r"\$\{([A-Za-z_]\w*)(?::-[^}]*)?\}", code)
    return next((name for name in names if f"(?<{name}>" not in code), None)


def compared_placeholder(text: str) -> str | None:
    """A string that is compared with something, and is plainly meant to be filled in, such as '{{ ds }}'."""
    jinja = r"\{\{\s*(?:ds|ts|macros|params|logical_date|data_interval|execution_date)[^']*"
    found = re.search(
        rf"(?:[=<>]|\bbetween)\s*('(?:{jinja}|\{{date[^']*\}}|{_TIME})')", _uncommented(text), re.IGNORECASE
    )
    return found[1] if found else None


def _uncommented(text: str) -> str:
    return _TOKEN.sub(lambda token: " " if token["comment"] else token[0], text)
