"""A Parquet schema as its footer states it, including all that pyarrow's view of it leaves out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from layoutflow.layout.parquet.thrift import I32, TRUE, Struct

# The numbers of SchemaElement's fields, and the names of their values, from parquet.thrift.
_TYPE, _LENGTH, _REPETITION, _NAME, _CHILD_COUNT, _CONVERTED, _SCALE, _PRECISION, _FIELD_ID, _LOGICAL = range(1, 11)
REQUIRED, OPTIONAL, REPEATED = range(3)
PHYSICAL_TYPES = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")
_CONVERTED_TYPES = (
    *("STRING", "MAP", "MAP_KEY_VALUE", "LIST", "ENUM", "DECIMAL", "DATE"),
    *("TIME(MILLIS, UTC)", "TIME(MICROS, UTC)", "TIMESTAMP(MILLIS, UTC)", "TIMESTAMP(MICROS, UTC)"),
    *("UINT(8)", "UINT(16)", "UINT(32)", "UINT(64)", "INT(8)", "INT(16)", "INT(32)", "INT(64)"),
    *("JSON", "BSON", "INTERVAL"),
)
_LOGICAL_TYPES = {
    **dict(enumerate(("STRING", "MAP", "LIST", "ENUM", "DECIMAL", "DATE", "TIME", "TIMESTAMP"), 1)),
    **dict(enumerate(("INT", "NULL", "JSON", "BSON", "UUID", "FLOAT16", "VARIANT", "GEOMETRY", "GEOGRAPHY"), 10)),
}
_TIME_UNITS = {1: "MILLIS", 2: "MICROS", 3: "NANOS"}
_SORTED_AS_STORED = ("", "STRING", "ENUM", "JSON", "BSON", "UUID", "DATE", "TIME", "TIMESTAMP", "INT", "UINT")
_WIDEST_DECIMAL_BYTES = 32


@dataclass(frozen=True)
class Node:
    """A column, a group of columns, or the whole schema."""

    element: Struct
    children: tuple[Node, ...] = ()

    @classmethod
    def from_elements(cls, elements: Sequence[Struct]) -> Node:
        remaining = iter(elements)

        def take() -> Node:
            element = next(remaining)
            return cls(element, tuple([take() for _ in range(element.get(_CHILD_COUNT, (I32, 0))[1])]))

        return take()

    def elements(self) -> list[Struct]:
        count: Struct = {_CHILD_COUNT: (I32, len(self.children))} if self.children else {}
        return [self.element | count, *(element for child in self.children for element in child.elements())]

    def _get(self, field: int, default: Any = None) -> Any:
        return self.element[field][1] if field in self.element else default

    @property
    def name(self) -> str:
        return str(self._get(_NAME).decode())

    @property
    def repetition(self) -> int:
        return int(self._get(_REPETITION, REQUIRED))

    @property
    def field_id(self) -> int | None:
        return None if self._get(_FIELD_ID, -1) < 0 else int(self._get(_FIELD_ID))

    @property
    def physical_type(self) -> str:
        return "group" if self.children or _TYPE not in self.element else PHYSICAL_TYPES[self._get(_TYPE)]

    @property
    def logical_type(self) -> str:
        """In one spelling, whether the writer used the old annotations, the new ones or both. Empty for none."""
        text = "" if _CONVERTED not in self.element else _CONVERTED_TYPES[self._get(_CONVERTED)]
        if text == "DECIMAL":
            text = f"DECIMAL({self._get(_PRECISION)}, {self._get(_SCALE, 0)})"
        for number, (_, details) in self._get(_LOGICAL, {}).items():
            text = _logical_text(_LOGICAL_TYPES.get(number, f"type {number}"), details)
        return "" if text in ("INT(32)", "INT(64)") else text

    @property
    def annotation(self) -> str:
        """The logical type without its parameters."""
        return self.logical_type.partition("(")[0]

    @property
    def type_text(self) -> str:
        length = f"({self._get(_LENGTH)})" if self.physical_type == "FIXED_LEN_BYTE_ARRAY" else ""
        repeated = "repeated " if self.repetition == REPEATED else ""
        return f"{repeated}{self.physical_type}{length} {self.logical_type}".strip()

    @property
    def sorts_as_plain(self) -> bool:
        """Whether the values of `plain()` have this column's order, so that their minimum and maximum are right."""
        if self.annotation == "DECIMAL":
            return self.physical_type in ("INT32", "INT64") or self._is_fixed_decimal
        return self.physical_type not in ("INT96", "group") and self.annotation in _SORTED_AS_STORED

    @property
    def _is_fixed_decimal(self) -> bool:
        is_fixed = self.physical_type == "FIXED_LEN_BYTE_ARRAY" and self._get(_LENGTH) <= _WIDEST_DECIMAL_BYTES
        return is_fixed and self.annotation == "DECIMAL"

    def leaves(self, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Node]]:
        """The path and node of each column below this group."""
        for child in self.children:
            path = (*above, child.name)
            yield from child.leaves(path) if child.physical_type == "group" else [(path, child)]

    def optional(self) -> Node:
        return replace(self, element=self.element | {_REPETITION: (I32, OPTIONAL)})

    def for_reading(self) -> Node:
        """The same stored bytes with ENUM as text and INT96 as bytes, since pyarrow misreads both."""
        if self.physical_type == "INT96":
            return self.plain()
        if self.annotation == "ENUM":
            element = {field: value for field, value in self.element.items() if field != _LOGICAL}
            return Node(element | {_CONVERTED: (I32, _CONVERTED_TYPES.index("STRING"))})
        return replace(self, children=tuple(child.for_reading() for child in self.children))

    def plain(self) -> Node:
        """The same stored bytes, under types that pyarrow reads and writes without converting a value."""
        kept = [_TYPE, _LENGTH, _REPETITION, _NAME]
        if self.annotation in ("LIST", "MAP", "MAP_KEY_VALUE", "UINT", "NULL"):
            kept += [_CONVERTED, _LOGICAL]
        element = {field: self.element[field] for field in kept if field in self.element}
        if self.physical_type != "FIXED_LEN_BYTE_ARRAY":
            element.pop(_LENGTH, None)
        if self.physical_type == "INT96":
            # No Arrow type holds both its nanoseconds and its years. Twelve bytes are encoded in the same way.
            element |= {_TYPE: (I32, PHYSICAL_TYPES.index("FIXED_LEN_BYTE_ARRAY")), _LENGTH: (I32, 12)}
        elif self._is_fixed_decimal:
            # pyarrow derives the width from the precision, so it is given the most digits that this width holds.
            digits = len(str(2 ** (8 * self._get(_LENGTH) - 1))) - 1
            element |= {_CONVERTED: (I32, _CONVERTED_TYPES.index("DECIMAL")), _PRECISION: (I32, digits)}
            element |= {_SCALE: (I32, 0)}
        return Node(element, tuple(child.plain() for child in self.children))


def _logical_text(name: str, details: Struct) -> str:
    def is_set(field: int) -> bool:
        return details[field][0] == TRUE

    if name == "INT":
        return f"{'INT' if is_set(2) else 'UINT'}({details[1][1]})"
    if name == "DECIMAL":
        return f"DECIMAL({details[2][1]}, {details[1][1]})"
    if name in ("TIME", "TIMESTAMP"):
        return f"{name}({_TIME_UNITS.get(min(details[2][1]))}, {'UTC' if is_set(1) else 'local'})"
    return f"{name}({', '.join(repr(value) for _, value in details.values())})" if details else name
