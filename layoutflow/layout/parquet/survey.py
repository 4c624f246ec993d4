"""Reads the footers of the files that a compaction replaces, and works out how to write their replacements."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.errors import TableError, cannot_compact
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.file_kinds import SIGNATURE_BYTES, other_than_parquet
from layoutflow.layout.parquet.arrow_view import arrow_view
from layoutflow.layout.parquet.footer import (
    FooterHead,
    FooterTemplate,
    head_of,
    open_plain,
    parse_footer,
    read_footer,
)
from layoutflow.layout.parquet.footer_keys import FileFooter, joined_keys, joined_writer
from layoutflow.layout.parquet.schema_union import CannotJoinError, united
from layoutflow.stores.registry import storage_for

# pyarrow calls Hadoop's framed LZ4 UNKNOWN, and cannot write it. Every reader of that codec reads Snappy.
_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4", "UNKNOWN": "snappy"}
PACKINGS = {
    "DELTA_BINARY_PACKED": ("INT32", "INT64"),
    "DELTA_LENGTH_BYTE_ARRAY": ("BYTE_ARRAY",),
    "DELTA_BYTE_ARRAY": ("BYTE_ARRAY",),
    "BYTE_STREAM_SPLIT": ("FLOAT", "DOUBLE"),
}
"""The encodings that a writer uses only when asked, with their physical types. They can make a column far smaller."""


class SortKey(NamedTuple):
    column: str
    descending: bool
    nulls_first: bool


@dataclass(frozen=True)
class FileKind:
    """What a footer says, apart from sizes and statistics. Most of a table's files share one."""

    head: FooterHead
    keys: tuple[tuple[bytes, bytes], ...]
    created_by: str
    codec: str | None
    """None for a file without rows."""
    order: tuple[SortKey, ...]
    bloom_filters: frozenset[int]
    """The positions of the columns that have one."""
    packings: frozenset[tuple[int, str]]
    """The position and encoding of each column that has one of PACKINGS."""
    categories: frozenset[tuple[str, bytes]]
    """The column and value of each category that Arrow numbers with fewer than 32 bits."""

    def footer(self, file: str) -> FileFooter:
        return FileFooter(file, self.head, dict(self.keys), self.created_by)


Kinds = Mapping[FileKind, str]
"""With the name of one file of each kind."""


def read_kinds(table_path: str, files: Sequence[DataFile]) -> list[tuple[DataFile, FileKind]]:
    """Each file, now with its row count, and its kind."""
    storage = storage_for(table_path)
    shared: dict[FileKind, FileKind] = {}

    def read(file: DataFile) -> tuple[DataFile, FileKind]:
        with storage.open(f"{table_path}/{file.path}") as source:
            try:
                rows, kind = _kind_of(source)
            except pa.ArrowNotImplementedError as error:
                reason = f"{file.path} has a type or encoding that pyarrow lacks ({error})"
                raise cannot_compact(table_path, reason, code="cannot_keep_schema") from None
            except (ValueError, LookupError, OSError) as error:
                if isinstance(error, OSError) and (error.errno or storage.is_store_failure(error)):
                    raise  # The store failed, not the file.
                if other := other_than_parquet(source.read_at(min(SIGNATURE_BYTES, source.size()), 0)):
                    reason = f"{file.path} is not readable Parquet but {other}, and only Parquet is compacted"
                    raise cannot_compact(table_path, reason, code="unreadable_file") from None
                raise TableError(
                    f"{table_path}/{file.path} is not readable Parquet ({error}). Remove or restore it. "
                    "Nothing was changed.",
                    code="unreadable_file",
                ) from None
        return replace(file, rows=rows), shared.setdefault(kind, kind)

    return list(storage.each(read, files))


def _kind_of(source: pa.NativeFile) -> tuple[int, FileKind]:
    content = read_footer(source)
    footer, head = parse_footer(content), head_of(content)
    keys = footer.metadata or {}
    groups = [group for group in map(footer.row_group, range(footer.num_row_groups)) if group.num_rows]
    codec = groups[0].column(0).compression if groups and footer.num_columns else None
    if codec == "LZO":
        raise ValueError("pyarrow cannot decompress LZO")
    order = tuple(
        SortKey(footer.schema.column(key.column_index).path, key.descending, key.nulls_first)
        for key in (groups[0].sorting_columns or () if groups else ())
    )
    chunks = [(at, group.column(at)) for group in groups for at in range(group.num_columns)]
    bloom_filters = frozenset(at for at, chunk in chunks if chunk.bloom_filter_offset)
    packings = frozenset(
        (at, name)
        for at, chunk in chunks[: footer.num_columns]
        if not chunk.has_dictionary_page
        for name in PACKINGS.keys() & chunk.encodings
    )
    narrow = _narrow_categoricals(arrow_view(head, keys))
    categories = _categories(source, tuple(narrow)) if narrow else frozenset()
    kind = FileKind(
        head, tuple(keys.items()), footer.created_by or "", codec, order, bloom_filters, packings, categories
    )
    return sum(group.num_rows for group in groups), kind


def _categoricals(view: pa.Schema) -> dict[str, pa.DictionaryType]:
    texts = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
    return {
        name: kind
        for name, kind in zip(view.names, view.types, strict=True)
        if isinstance(kind, pa.DictionaryType) and kind.value_type in texts
    }


def _narrow_categoricals(view: pa.Schema) -> dict[str, int]:
    """How many values each can number, for those that a compaction could overfill."""
    return {
        name: 2 ** (kind.index_type.bit_width - pa.types.is_signed_integer(kind.index_type))
        for name, kind in _categoricals(view).items()
        if kind.index_type.bit_width < 32
    }


def _categories(source: pa.NativeFile, columns: tuple[str, ...]) -> frozenset[tuple[str, bytes]]:
    batches = open_plain(source, columns).iter_batches(columns=list(columns), use_threads=False)
    return frozenset(
        (name, value) for batch in batches for name in columns for value in batch[name].dictionary.to_pylist()
    )


@dataclass(frozen=True)
class Encoding:
    """The writer's settings that the old files show."""

    codec: str
    order: tuple[SortKey, ...]
    bloom_filters: frozenset[tuple[str, ...]]
    """The paths of the columns that have one in any file."""
    packings: frozenset[tuple[tuple[str, ...], str]] = frozenset()
    """The path and encoding of each column that has the same one of PACKINGS in all files."""

    @classmethod
    def of(cls, kinds: Kinds) -> Encoding:
        codec = Counter(kind.codec for kind in kinds if kind.codec).most_common(1) or [("SNAPPY", 0)]
        orders = {kind.order for kind in kinds if kind.codec}
        paths = {head: [path for path, _ in head.schema.leaves()] for head in {kind.head for kind in kinds}}
        packed = [frozenset((paths[kind.head][at], name) for at, name in kind.packings) for kind in kinds if kind.codec]
        return cls(
            _CODECS.get(codec[0][0], codec[0][0].lower()),
            orders.pop() if len(orders) == 1 else (),
            frozenset(paths[kind.head][at] for kind in kinds for at in kind.bloom_filters),
            frozenset.intersection(*packed) if packed else frozenset(),
        )


def template_for(kinds: Kinds) -> FooterTemplate:
    """The footer of a file that replaces these. Raises CannotJoinError unless pyarrow can write one exactly."""
    footers = [kind.footer(file) for kind, file in kinds.items()]
    schemas = {footer.head: footer.file for footer in reversed(footers)}
    head = FooterHead.of_schema(united([(file, head.schema) for head, file in reversed(schemas.items())]))
    _try_writing(head)
    keys = joined_keys(footers, head)
    view = arrow_view(head, keys)
    counts = Counter(name for name, _ in frozenset().union(*(kind.categories for kind in kinds)))
    for name, most in _narrow_categoricals(view).items():
        if counts[name] > most:
            raise CannotJoinError(f"{name!r} has {counts[name]:,} categories in all, and its Arrow type holds {most:,}")
    return FooterTemplate(head, tuple(keys.items()), joined_writer(footers), tuple(_categoricals(view)))


@lru_cache(maxsize=32)
def _try_writing(head: FooterHead) -> None:
    """Writes each column to an empty trial file. It must store what the schema in `head` describes."""

    def stored(file: pa.BufferReader) -> list[tuple[object, ...]]:
        return [
            (leaf.physical_type, max(leaf.length, 0), leaf.max_definition_level, leaf.max_repetition_level)
            for leaf in pq.read_metadata(file).schema
        ]

    for column in head.schema.children:
        alone, trial = FooterHead.of_schema(replace(head.schema, children=(column,))), pa.BufferOutputStream()
        try:
            pq.ParquetWriter(trial, open_plain(alone.empty_file()).schema_arrow).close()
            is_exact = stored(pa.BufferReader(trial.getvalue())) == stored(alone.plain.empty_file())
        except pa.ArrowException, OSError:
            is_exact = False
        if not is_exact:
            raise CannotJoinError(f"{column.name!r} is {column.type_text} in a layout that pyarrow cannot write")
