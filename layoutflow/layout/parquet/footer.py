"""Reads a Parquet file's stored values without converting them, and puts another file's schema on new ones."""

import io
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.layout.parquet import thrift
from layoutflow.layout.parquet.schema import PHYSICAL_TYPES, Node
from layoutflow.layout.parquet.thrift import BINARY, I32, I64, LIST, STRUCT, Struct
from layoutflow.sizes import KIB

ARROW_SCHEMA_KEY = b"ARROW:schema"
MAGIC = b"PAR1"
_USUAL_FOOTER_BYTES = 64 * KIB
# The numbers of fields in parquet.thrift: of FileMetaData, of RowGroup and ColumnChunk, and of ColumnMetaData.
_VERSION, _SCHEMA, _ROW_COUNT, _ROW_GROUPS, _KEYS, _CREATED_BY = range(1, 7)
_CHUNKS, _CHUNK_METADATA = 1, 3
_CHUNK_TYPE, _CHUNK_PATH = 1, 3


@dataclass(frozen=True)
class FooterHead:
    """The start of a footer: its version and schema. Files of one writer share it, byte for byte."""

    content: bytes

    @classmethod
    def of_schema(cls, schema: Node) -> FooterHead:
        return cls(thrift.encode({_VERSION: (I32, 1), _SCHEMA: (LIST, (STRUCT, schema.elements()))})[:-1])

    @cached_property
    def schema(self) -> Node:
        return Node.from_elements(thrift.Decoder(self.content).struct(_SCHEMA)[_SCHEMA][1][1])

    @cached_property
    def plain(self) -> FooterHead:
        return FooterHead.of_schema(self.schema.plain())

    @cached_property
    def for_reading(self) -> FooterHead:
        return FooterHead.of_schema(self.schema.for_reading())

    def empty_file(self) -> pa.BufferReader:
        """A Parquet file with this schema and no rows."""
        fields = thrift.Decoder(self.content).struct(_SCHEMA) | {
            _ROW_COUNT: (I64, 0),
            _ROW_GROUPS: (LIST, (STRUCT, [])),
        }
        return _as_file(thrift.encode(fields))


_recent_heads: deque[FooterHead] = deque(maxlen=32)


def head_of(footer: bytes) -> FooterHead:
    """Decoding in Python is slow, so it is done once for all files that start alike."""
    for head in tuple(_recent_heads):
        if footer.startswith(head.content):
            return head
    decoder = thrift.Decoder(footer)
    if list(decoder.struct(_SCHEMA)) != [_VERSION, _SCHEMA]:
        raise ValueError("its footer does not start with its schema")
    _recent_heads.appendleft(head := FooterHead(footer[: decoder.position]))
    return head


def read_footer(source: pa.NativeFile) -> bytes:
    """Raises ValueError if the file does not end as Parquet does."""
    size = source.size()
    tail = source.read_at(min(size, _USUAL_FOOTER_BYTES), max(0, size - _USUAL_FOOTER_BYTES))
    length = int.from_bytes(tail[-8:-4], "little")
    if not tail.endswith(MAGIC) or length + 12 > size:
        raise ValueError("it is empty, cut off, encrypted or another format")
    return bytes(tail[-8 - length : -8] if length + 8 <= len(tail) else source.read_at(length, size - 8 - length))


def without_arrow_types(footer: bytes) -> bytes:
    """Hides the Arrow types that the writer noted, so that pyarrow goes by Parquet's own, as Spark does."""
    # pyarrow has no option to ignore the key, and decoding a whole footer to drop it would be slow.
    return footer.replace(ARROW_SCHEMA_KEY, ARROW_SCHEMA_KEY.lower())


def parse_footer(footer: bytes) -> pq.FileMetaData:
    return pq.read_metadata(_as_file(footer))


def row_count_of(footer: pq.FileMetaData) -> int:
    """The rows that readers find. Some writers leave a stale total in the footer."""
    return sum(footer.row_group(group).num_rows for group in range(footer.num_row_groups))


def retyped_for_reading(source: pa.NativeFile) -> pq.FileMetaData:
    """The file's footer under the types of `Node.for_reading`."""
    footer = read_footer(source)
    head = head_of(footer)
    return parse_footer(head.for_reading.content + footer[len(head.content) :])


def open_plain(source: pa.NativeFile, dictionary_columns: tuple[str, ...] = ()) -> pq.ParquetFile:
    """Opens a file under the types of `Node.plain`, whatever its writer noted for Arrow."""
    footer = read_footer(source)
    head = head_of(footer)
    metadata = parse_footer(head.plain.content + without_arrow_types(footer[len(head.content) :]))
    present = [column.name for column in head.schema.children if column.name in dictionary_columns]
    return pq.ParquetFile(source, metadata=metadata, read_dictionary=present or None, page_checksum_verification=True)


@dataclass(frozen=True)
class FooterTemplate:
    """What a new file's footer says in place of what pyarrow would write."""

    head: FooterHead
    keys: tuple[tuple[bytes, bytes], ...]
    created_by: str | None
    """None: pyarrow's own."""
    dictionary_columns: tuple[str, ...] = ()
    """Categoricals, whose dictionaries hold the order of their categories and the unused ones."""

    def open(self, source: pa.NativeFile) -> pq.ParquetFile:
        return open_plain(source, self.dictionary_columns)

    @cached_property
    def plain_schema(self) -> pa.Schema:
        """The types in which rows are held between the old files and the new."""
        return self.open(self.head.empty_file()).schema_arrow

    def is_followed_by(self, source: pa.NativeFile) -> bool:
        content = read_footer(source)
        footer = parse_footer(content)
        return (
            head_of(content).schema == self.head.schema
            and (footer.metadata or {}) == dict(self.keys)
            and self.created_by in (None, footer.created_by)
        )

    def applied_to(self, footer: bytes) -> bytes:
        fields, schema = thrift.Decoder(footer).struct(), self.head.schema
        fields[_SCHEMA] = (LIST, (STRUCT, schema.elements()))
        fields.pop(_KEYS, None)
        fields |= _key_field(dict(self.keys))
        if self.created_by is not None:
            fields[_CREATED_BY] = (BINARY, self.created_by.encode())
        columns: list[Struct] = [
            {
                _CHUNK_TYPE: (I32, PHYSICAL_TYPES.index(leaf.physical_type)),
                _CHUNK_PATH: (LIST, (BINARY, [name.encode() for name in path])),
            }
            for path, leaf in schema.leaves()
        ]
        for group in fields[_ROW_GROUPS][1][1]:
            for chunk, column in zip(group[_CHUNKS][1][1], columns, strict=True):
                chunk[_CHUNK_METADATA][1].update(column)
        return thrift.encode(fields)


class FooterReplacingSink(io.RawIOBase):
    """Passes a Parquet file on to `sink`. What follows `hold` waits, and `release` sends it with a new footer."""

    def __init__(self, sink: pa.NativeFile, template: FooterTemplate) -> None:
        self._sink, self._template = sink, template
        self._held: bytearray | None = None

    def writable(self) -> bool:
        return True

    def write(self, content: bytes) -> int:  # type: ignore[override]
        if self._held is None:
            self._sink.write(content)
        else:
            self._held += content
        return len(content)

    def hold(self) -> None:
        self._held = bytearray()

    def release(self) -> None:
        assert self._held is not None
        start = len(self._held) - 8 - int.from_bytes(self._held[-8:-4], "little")
        self._sink.write(self._held[:start] + _framed(self._template.applied_to(bytes(self._held[start:-8]))))


def _key_field(keys: Mapping[bytes, bytes]) -> Struct:
    pairs = [{1: (BINARY, key), 2: (BINARY, value)} for key, value in keys.items()]
    return {_KEYS: (LIST, (STRUCT, pairs))} if pairs else {}


def _framed(footer: bytes) -> bytes:
    return footer + len(footer).to_bytes(4, "little") + MAGIC


def _as_file(footer: bytes) -> pa.BufferReader:
    return pa.BufferReader(MAGIC + _framed(footer))
