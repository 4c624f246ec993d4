"""What a table's new rows must be like to be published."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from layoutflow.errors import nearest
from layoutflow.model.base import Location, Names, Problems, Settings, StepName, Text


def _percentage(value: Any) -> Any:
    # A bare 50 could be rows or percent, and 0.5 a share or half a percent.
    if not (isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)? ?%", value)):
        raise ValueError(f"{value!r} is not a percentage. Write it like 50%.")
    return value


def _as_texts(values: Any) -> Any:
    if isinstance(values, dict):
        return values
    listed = values if isinstance(values, list | tuple) else [values]
    return [value if value is None or isinstance(value, list | dict) else str(value) for value in listed]


Values = Annotated[
    tuple[Text, ...], Field(min_length=1), BeforeValidator(_as_texts, json_schema_input_type=Text | tuple[Text, ...])
]
Percentage = Annotated[str, BeforeValidator(_percentage), WithJsonSchema({"type": "string"})]


class Checks(Settings):
    not_null: Names = ()
    unique: Names = ()
    """One key, of one or more columns."""
    accepted: Mapping[str, Values] = {}
    """The values that a column may have, besides null."""
    rules: Mapping[StepName, Text] = {}
    """Named conditions in Spark SQL. A row fails one that is false for it."""
    min_rows: int | None = Field(default=None, ge=0)
    """For each batch."""
    max_row_change: Percentage | None = None
    """Against the batch before, as in 50%."""
    warn: Names = ()
    """The checks that only warn: keys such as unique or not_null.id, and names of rules."""

    @property
    def names(self) -> list[str]:
        """The name of each declared check."""
        return [
            *(f"not_null.{column}" for column in self.not_null),
            *(["unique"] if self.unique else []),
            *(f"accepted.{column}" for column in self.accepted),
            *self.rules,
            *(key for key in ("min_rows", "max_row_change") if getattr(self, key) is not None),
        ]

    @property
    def expressions(self) -> dict[Location, str]:
        """The rules, by their place in the table. They are apart from its other SQL, since they change no row."""
        return {("checks", "rules", name): text for name, text in self.rules.items()}

    def only_warns(self, name: str) -> bool:
        return name in self.warn or self._key_of(name) in self.warn

    def _key_of(self, name: str) -> str:
        return "rules" if name in self.rules else name.partition(".")[0]

    def allows_change(self, before: int, now: int) -> bool:
        limit = self.max_row_change
        return limit is None or abs(now - before) * 100 <= Decimal(limit.rstrip(" %")) * before

    def problems(self) -> Problems:
        for name, text in self.rules.items():
            if name in type(self).model_fields:
                yield ("rules", name), "This is a key of checks. Give the rule another name."
            if not text.strip():
                yield ("rules", name), "This is empty. Give a condition, such as amount > 0."
        known = {*self.names, *map(self._key_of, self.names)}
        for name in self.warn:
            if name not in known:
                yield ("warn",), f"{name!r} is none of this table's checks. {nearest(name, known)}"
