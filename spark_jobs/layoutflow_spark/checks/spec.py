"""What tasks need to know of the checks, and what they find, in plain types that executors can load."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from layoutflow_spark.checks.plain_sql import Term
from layoutflow_spark.read.scans import EXAMPLE_COUNT

LONGEST_VALUE, LONGEST_EXAMPLE = 60, 300

Part = tuple[str | None, ...]
"""The rows that are judged together: a batch's key, a partition's values, or () for a whole table."""


@dataclass(frozen=True)
class CheckSpec:
    """Columns are spelled as the table spells them."""

    staging: str
    schema: pa.Schema
    part_by: tuple[str, ...]
    """The columns that tell a row's part."""
    not_null: Mapping[str, str]
    """The column of each check, by the check's name."""
    accepted: Mapping[str, tuple[str, pa.Array]]
    key: tuple[str, ...]
    """The columns of `unique`."""
    for_rules: tuple[str, ...]
    """The columns that Spark gets. Empty if there are no rules."""
    conditions: tuple[Term, ...]
    """The rules, if tasks can screen rows by all of them. Spark then gets only the rows that are in doubt."""
    naming: tuple[str, ...]
    """The columns by which people find a row."""

    @property
    def needed(self) -> list[str]:
        accepted = (column for column, _ in self.accepted.values())
        return [*self.part_by, *self.not_null.values(), *accepted, *self.key, *self.for_rules]

    @property
    def key_schema(self) -> pa.Schema:
        """The columns in which no two rows may be equal."""
        return self.schema_of([*self.key, *self.part_by])

    def schema_of(self, names: Iterable[str]) -> pa.Schema:
        return pa.schema([self.schema.field(name) for name in dict.fromkeys(names)])


@dataclass
class Violations:
    """How many rows fail a check, and a few of them."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, count: int, examples: Iterable[str]) -> None:
        self.count += count
        self.examples += islice(examples, EXAMPLE_COUNT - len(self.examples))


class KeyFile(NamedTuple):
    path: str
    bytes: int


@dataclass
class Observed:
    """What was found in the rows as they passed, and where the columns are that take a second look."""

    rows: Counter[Part] = field(default_factory=Counter)
    violations: dict[str, Violations] = field(default_factory=lambda: defaultdict(Violations))
    key_files: list[KeyFile] = field(default_factory=list)
    rule_files: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, each: Iterable[Observed]) -> Observed:
        whole = cls()
        for observed in each:
            whole.rows.update(observed.rows)
            for name, found in observed.violations.items():
                whole.violations[name].add(found.count, found.examples)
            whole.key_files += observed.key_files
            whole.rule_files += observed.rule_files
        return whole


def row_texts(rows: pa.RecordBatch | pa.Table) -> Iterable[str]:
    """The first few rows, each as one short line."""
    for row in range(min(len(rows), EXAMPLE_COUNT)):
        cells = (f"{name}={_value_text(rows[name][row])}" for name in rows.schema.names)
        yield shortened(", ".join(cells), LONGEST_EXAMPLE)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _value_text(scalar: pa.Scalar) -> str:
    try:
        value = scalar.as_py()
    except OverflowError, ValueError:
        return "(out of range)"
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool | None) else str(value)
    return shortened(text, LONGEST_VALUE)
