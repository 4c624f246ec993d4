"""The Arrow types that pyarrow, Polars and delta-rs note in a footer, where Parquet's own types say less."""

import base64
from collections.abc import Mapping, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.layout.parquet.footer import ARROW_SCHEMA_KEY, FooterHead
from layoutflow.layout.parquet.schema_union import CannotJoinError

Found = Sequence[tuple[str, pa.Field]]
"""The same field in several files."""


def arrow_view(head: FooterHead, keys: Mapping[bytes, bytes]) -> pa.Schema:
    """The noted types, or else those that Arrow derives from the Parquet schema."""
    return _view(head, keys.get(ARROW_SCHEMA_KEY))


@lru_cache(maxsize=256)
def _view(head: FooterHead, noted: bytes | None) -> pa.Schema:
    if noted is None:
        return pq.ParquetFile(head.empty_file()).schema_arrow
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted)))


def encode_arrow_view(schema: pa.Schema) -> bytes:
    return base64.b64encode(schema.serialize())


def joined_arrow_view(views: Sequence[tuple[str, pa.Schema]], head: FooterHead) -> pa.Schema:
    """The view of the united schema in `head`. Where files differ only in how Arrow holds values, it is Parquet's."""
    return pa.schema(_joined_fields(arrow_view(head, {}), [(file, list(view)) for file, view in views], ""))


def _joined_fields(
    derived: Sequence[pa.Field], groups: Sequence[tuple[str, list[pa.Field]]], at: str
) -> list[pa.Field]:
    named = [(file, {field.name: field for field in fields}) for file, fields in groups]
    return [
        _joined(field, [(file, own[field.name]) for file, own in named if field.name in own], at + field.name)
        for field in derived
    ]


def _joined(derived: pa.Field, everywhere: Found, path: str) -> pa.Field:
    found = [entry for entry in everywhere if entry[1].type != pa.null()]
    if not found:
        return derived
    first_file, first = found[0]
    for file, field in found:
        if _meaning(field) != _meaning(first):
            raise CannotJoinError(
                f"to Arrow, {path!r} is {_meaning(first)} in {first_file} and {_meaning(field)} in {file}"
            )
    return first.with_type(_joined_type(derived.type, found, path)).with_nullable(derived.nullable)


def _joined_type(derived: pa.DataType, found: Found, path: str) -> pa.DataType:
    kinds = [field.type for _, field in found]
    first = kinds[0]
    if all(kind.equals(first, check_metadata=True) for kind in kinds) or isinstance(first, pa.BaseExtensionType):
        return first
    if all(map(pa.types.is_dictionary, kinds)):
        widest = max((kind.index_type for kind in kinds), key=lambda index: index.bit_width)
        return pa.dictionary(widest, first.value_type, first.ordered)
    if pa.types.is_struct(derived):
        return pa.struct(_joined_fields(derived, [(file, list(field.type)) for file, field in found], f"{path}."))
    if pa.types.is_map(derived) and all(map(pa.types.is_map, kinds)):
        return pa.map_(
            _joined(derived.key_field, [(file, field.type.key_field) for file, field in found], path),
            _joined(derived.item_field, [(file, field.type.item_field) for file, field in found], path),
        )
    if pa.types.is_list(derived):
        item = _joined(derived.value_field, [(file, field.type.field(0)) for file, field in found], path)
        return pa.large_list(item) if all(map(pa.types.is_large_list, kinds)) else pa.list_(item)
    return derived


def _meaning(field: pa.Field) -> str:
    """What only the Arrow view says about the values, such as a duration's unit or the members of a Polars Enum."""
    notes = sorted(note for note in (field.metadata or {}).items() if note[0].startswith((b"ARROW:ext", b"_PL_ENUM")))
    if isinstance(field.type, pa.BaseExtensionType) or pa.types.is_duration(field.type):
        return str(field.type)
    return str(notes) if notes else "its stored type"
