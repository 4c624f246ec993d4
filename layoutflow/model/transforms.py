"""The declared transforms. Expressions are Spark SQL."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from layoutflow.model.base import Names, Settings, Text, names_as_keys, one_or_many

Normalizer = Literal["trim", "lower", "upper", "collapse_spaces", "empty_to_null"]


class Dedupe(Settings):
    keys: Names = ()
    """Rows equal in these columns are one row. None: all selected columns."""
    latest_by: Names = ()
    """The row that is greatest in these columns is kept."""
    within: Literal["batch", "table"] = "table"


def _dedupe_short_form(value: Any) -> Any:
    if value in (True, "true"):
        return {}
    if value in (False, "false"):
        return None
    return {"keys": value} if isinstance(value, str | list | tuple) else value


class Clean(Settings):
    """Applied in the order of these keys."""

    rename: Mapping[str, str] = {}
    """Old name: new name."""
    normalize: Mapping[str, Annotated[tuple[Normalizer, ...], BeforeValidator(one_or_many)]] = {}
    derive: Mapping[str, Text] = {}
    where: Text | None = None
    dedupe: Annotated[
        Dedupe | None, BeforeValidator(_dedupe_short_form, json_schema_input_type=Dedupe | Names | bool)
    ] = None
    select: Names = ()


class Aggregate(Settings):
    by: Names = ()
    values: Mapping[str, str] = Field(min_length=1)


def _named_alike(given: Any) -> Any:
    return names_as_keys(given, lambda name: name)


class Join(Settings):
    table: str
    keys: Annotated[
        Mapping[str, str], BeforeValidator(_named_alike, json_schema_input_type=Names | Mapping[str, str])
    ] = Field(min_length=1)
    """The columns that both sides name alike, or left name: right name."""
    how: Literal["inner", "left", "right", "full", "semi", "anti"] = "inner"
    strategy: Literal["auto", "broadcast", "sort_merge", "sort-merge"] = "auto"
    select: Names = ()
    """The right side's columns to bring in. None: all."""
    prefix: str = ""
    """Goes before the name of each column that the right side brings in."""
    relationship: Literal["many_to_one", "many_to_many"] = "many_to_one"
    cast_keys: bool = False
    """Cast the right side's keys to the left side's types instead of refusing unequal types."""
