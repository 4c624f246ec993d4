"""The base class and field types that every part of the model shares."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema, model_validator

from layoutflow.sizes import KIB, parse_size

Location = tuple[str | int, ...]
Problems = Iterator[tuple[Location, str]]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_take_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


def one_or_many(value: Any) -> Any:
    return (value,) if isinstance(value, str | dict | BaseModel) else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError(f"{max(names, key=names.count)!r} is listed twice. List it once.")
    return names


def names_as_keys(given: Any, value_of: Callable[[str], Any]) -> Any:
    """Turns one name or a list of names into the mapping that they are short for."""
    names = (given,) if isinstance(given, str) else given
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return {name: value_of(name) for name in _distinct(tuple(names))}
    return given


def _file_size(byte_count: int) -> int:
    if byte_count < 16 * KIB:
        raise ValueError(f"{byte_count} bytes is under the least file size, 16KiB. Give a unit, as in 256MiB.")
    return byte_count


def _duration(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+)\s*(s|m|min|h|d)", value.strip())):
        return timedelta(seconds=int(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2][0]])
    if isinstance(value, str) and not value.startswith("P"):
        raise ValueError(f"{value!r} is not a duration. Write it like 30s, 10m, 2h or 7d.")
    return value


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"{name!r} is not a time zone. Use a name like UTC or Europe/Berlin.") from None
    return name


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not valid. {advice}")
        return text

    return AfterValidator(check)


_TEXT = {"type": "string"}
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(one_or_many),
    AfterValidator(_distinct),
    WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}),
]
Size = Annotated[
    int,
    BeforeValidator(lambda value: parse_size(value) if isinstance(value, str) else value),
    WithJsonSchema({"type": ["string", "integer"]}),
]
FileSize = Annotated[Size, AfterValidator(_file_size)]
Duration = Annotated[timedelta, BeforeValidator(_duration), WithJsonSchema(_TEXT)]
# Values that are text to us, though people write them as bare numbers or booleans.
Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
StepName = Annotated[str, _matching(r"[A-Za-z][A-Za-z0-9_]{0,99}", "Use letters, digits and _, a letter first.")]
DagName = Annotated[str, _matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}", "Use letters, digits, _, - and dots.")]
FunctionName = Annotated[str, _matching(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*", "Write it as module:function.")]
