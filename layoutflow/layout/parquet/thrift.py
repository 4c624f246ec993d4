"""Thrift's compact encoding, in which Parquet stores its footer.

pyarrow can neither show nor set most of a footer, and executors have no other library. Fields are kept by number,
so those that this code does not know pass through unchanged.
"""

from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)

Struct = dict[int, tuple[int, Any]]
"""The type and value of each field. The value of a list is the type of its items, and the items."""


class Decoder:
    """Raises ValueError or IndexError where the bytes are not Thrift."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.position = 0

    def struct(self, last_field: int | None = None) -> Struct:
        """Reads to the end of a struct, or only until `last_field` has been read."""
        fields: Struct = {}
        number = 0
        while number != last_field and (header := self._byte()):
            number = number + (header >> 4) if header >> 4 else self._value(I16)
            kind = header & 15
            fields[number] = (kind, None if kind in (TRUE, FALSE) else self._value(kind))
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (I16, I32, I64):
            zigzag = self._varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind in (TRUE, FALSE, BYTE):
            return self._byte()
        if kind in (BINARY, DOUBLE):
            length = self._varint() if kind == BINARY else 8
            self.position += length
            return self._content[self.position - length : self.position]
        if kind in (LIST, SET):
            header = self._byte()
            count = self._varint() if header >> 4 == 15 else header >> 4
            return header & 15, [self._value(header & 15) for _ in range(count)]
        if kind == STRUCT:
            return self.struct()
        raise ValueError(f"a footer has no value of Thrift type {kind}")

    def _byte(self) -> int:
        self.position += 1
        return self._content[self.position - 1]

    def _varint(self) -> int:
        value = shift = 0
        while (byte := self._byte()) & 128:
            value, shift = value | (byte & 127) << shift, shift + 7
        return value | byte << shift


def encode(fields: Struct) -> bytes:
    parts, previous = [], 0
    for number, (kind, value) in sorted(fields.items()):
        step, previous = number - previous, number
        parts.append(bytes([step << 4 | kind]) if 0 < step < 16 else bytes([kind]) + _encoded(I16, number))
        if kind not in (TRUE, FALSE):
            parts.append(_encoded(kind, value))
    return b"".join([*parts, b"\0"])


def _encoded(kind: int, value: Any) -> bytes:
    if kind in (I16, I32, I64):
        return _varint((value << 1) ^ (value >> 63))
    if kind in (TRUE, FALSE, BYTE):
        return bytes([value])
    if kind in (BINARY, DOUBLE):
        return (_varint(len(value)) if kind == BINARY else b"") + bytes(value)
    if kind in (LIST, SET):
        item_kind, items = value
        header = bytes([min(len(items), 15) << 4 | item_kind]) + (_varint(len(items)) if len(items) >= 15 else b"")
        return header + b"".join(_encoded(item_kind, item) for item in items)
    return encode(value)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])
