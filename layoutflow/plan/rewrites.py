"""Works out, from their footers, how the files of a compaction are rewritten. It needs no JVM."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import pyarrow as pa

from layoutflow.errors import PipelineError, cannot_compact, nearest
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import FILE_NAME_START, partition_values
from layoutflow.layout.parquet.calendar import SPARK_VERSION_KEY
from layoutflow.layout.parquet.footer import FooterTemplate
from layoutflow.layout.parquet.schema_union import CannotJoinError, unrelated_files
from layoutflow.layout.parquet.survey import Encoding, FileKind, Kinds, SortKey, template_for
from layoutflow.layout.parquet.table_schema import shared_schema
from layoutflow.model import locations

_LONGEST_PREFIX = 20
Surveyed = Sequence[tuple[DataFile, FileKind]]


@dataclass(frozen=True)
class Rewrite:
    """Whole partitions' worth of files, whose replacements are all written alike."""

    files: Sequence[DataFile]
    schema: pa.Schema
    """The types in which the rows are held on their way."""
    encoding: Encoding
    template: FooterTemplate | None = None
    """The new files' footer, where it must be the old files' own."""
    footer_keys: tuple[tuple[bytes, bytes], ...] = ()
    """Without a template, what the new footers say."""
    name_prefix: str = ""

    @property
    def sortable_columns(self) -> list[str]:
        if self.template:
            columns = self.template.head.schema.children
            return [
                column.name
                for column, kind in zip(columns, self.schema.types, strict=True)
                if (column.sorts_as_plain or column.physical_type == "INT96") and not pa.types.is_nested(kind)
            ]
        return [field.name for field in self.schema if not pa.types.is_nested(field.type) and field.type != pa.null()]


def rewrites_as_stored(path: str, surveyed: Surveyed, first_kept: Surveyed) -> list[Rewrite]:
    """For a plain Parquet table: each partition keeps the schema of its own files. Raises where it could not.

    `first_kept` has, for each partition, the first by name of the files that stay.
    """
    kept = {file.folder: (file, kind) for file, kind in first_kept}
    partitions: dict[str, dict[FileKind, str]] = defaultdict(dict)
    for file, kind in surveyed:
        partitions[file.folder].setdefault(kind, file.path)
    columns = {
        file: [column.name for column in kind.head.schema.children]
        for kinds in partitions.values()
        for kind, file in kinds.items()
    }
    if unrelated := unrelated_files(columns):
        reason = f"{' and '.join(unrelated)} have such different columns that they seem to be different tables"
        raise cannot_compact(path, f"{reason}. Give each table a folder of its own", code="not_a_table")
    styles: dict[tuple[FileKind, ...], tuple[FooterTemplate, Encoding]] = {}
    groups: dict[tuple[FooterTemplate, Encoding, str], list[DataFile]] = defaultdict(list)
    group_of = {}
    for folder, kinds in partitions.items():
        if (key := tuple(kinds)) not in styles:
            try:
                styles[key] = template_for(kinds), Encoding.of(kinds)
            except CannotJoinError as error:
                reason = f"{error}, so no file could replace them exactly. Write that partition anew with one writer"
                raise cannot_compact(path, reason, code="cannot_keep_schema") from None
        template, encoding = styles[key]
        prefix = ""
        if folder in kept and kept[folder][1].head.schema != template.head.schema:
            prefix = _name_prefix(path, min(kinds.values()), kept[folder][0].path)
        group_of[folder] = groups[template, encoding, prefix]
    for file, _ in surveyed:
        group_of[file.folder].append(file)
    return [
        Rewrite(files, template.plain_schema, encoding, template, name_prefix=prefix)
        for (template, encoding, prefix), files in groups.items()
    ]


def _name_prefix(path: str, first_replaced: str, first_kept: str) -> str:
    """Most readers take a folder's schema from its first file by name, so new files must sort as the old did."""
    comes_first, kept_name = first_replaced < first_kept, locations.name(first_kept)
    for count in range(_LONGEST_PREFIX):
        prefix = ("0-" if comes_first else "z") * count
        start = f"{prefix}{FILE_NAME_START}"
        if not kept_name.startswith(start) and (start < kept_name) == comes_first:
            return prefix
    reason = f"readers would go by another file's columns, since no new name sorts as {first_replaced} does"
    raise cannot_compact(path, f"{reason}. Give {first_kept} a name that starts with a-z", code="cannot_keep_schema")


def rewrites_in_schema(table_schema: pa.Schema, surveyed: Surveyed) -> list[Rewrite] | None:
    """For a table whose log has the schema. None if only the format's own compaction can rewrite the files."""
    files = [file for file, _ in surveyed]
    kinds: Kinds = {kind: file.path for file, kind in surveyed}
    if (schema := shared_schema(kinds, table_schema, partition_values(files[0].folder))) is None:
        return None
    # Without this key, Spark 3 cannot tell the calendar, and refuses to read old dates.
    versions = [entry for kind in kinds for entry in kind.keys if entry[0] == SPARK_VERSION_KEY and entry[1] >= b"3.1"]
    return [Rewrite(files, schema, Encoding.of(kinds), footer_keys=tuple(versions[:1]))]


def in_order(rewrites: Sequence[Rewrite], sort_by: Sequence[str]) -> list[Rewrite]:
    """With `sort_by` in place of the order that the footers state, and only keys that the writer can sort by."""
    sortable = {name for rewrite in rewrites for name in rewrite.sortable_columns}
    for name in sort_by:
        if name not in sortable:
            raise PipelineError(
                f"sort_by: the files have no column {name!r} that can be sorted. {nearest(name, sortable)}",
                code="unknown_column",
            )
    wanted = [SortKey(name, descending=False, nulls_first=True) for name in sort_by]
    return [
        replace(rewrite, encoding=replace(rewrite.encoding, order=_usable(wanted or rewrite.encoding.order, rewrite)))
        for rewrite in rewrites
    ]


def _usable(order: Iterable[SortKey], rewrite: Rewrite) -> tuple[SortKey, ...]:
    sortable = rewrite.sortable_columns
    return tuple(takewhile(lambda key: key.column in sortable, order))
