"""Lists a folder of Parquet files, and reads their footers."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import pyarrow.parquet as pq

from layoutflow.formats.listing import Listing, PartitionFilter, is_selected, readable_footer
from layoutflow.formats.parquet.compacted_names import Returned, returned_files
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.file_kinds import SIGNATURE_BYTES, other_than_parquet
from layoutflow.layout.parquet.footer import row_count_of
from layoutflow.layout.parquet.schema_union import unrelated_files
from layoutflow.model.locations import is_hidden, parent
from layoutflow.stores.registry import storage_for

_STAGING = re.compile(r"(^|/)(_temporary|\.spark-staging[^/]*|\.hive-staging[^/]*|__magic[^/]*)/|\.parquet$")


def list_parquet(path: str, wanted: PartitionFilter, trusted: Mapping[str, DataFile], compacted_to: int = 0) -> Listing:
    """Reads the footer of each file, except `trusted` ones whose size is still the same.

    In another job's table, `compacted_to` is the version of our last commit.
    """
    storage = storage_for(path)
    sizes, selected, leftovers = [], [], []
    for found in storage.walk(path):
        name = found.path[len(path) + 1 :]
        if is_hidden(name):
            leftovers += [name] if _STAGING.search(name) and not name.startswith("_delta_log/") else []
        elif is_selected(name.rpartition("/")[0], wanted):
            sizes.append((name, found.size))
            selected += [found] if compacted_to else []
    schemas: dict[str, list[str]] = defaultdict(list)
    columns: dict[str, list[str]] = {}
    seen: list[tuple[pq.ParquetSchema, str]] = []

    def described(schema: pq.ParquetSchema) -> str:
        for known, text in seen[-8:]:
            if known.equals(schema):
                return text
        fields = schema.to_arrow_schema()
        text = ", ".join(sorted(f"{column.name}: {column.type}" for column in fields))
        columns[text] = fields.names
        seen.append((schema, text))
        return text

    def inspect(entry: tuple[str, int]) -> DataFile | None:
        name, size = entry
        if (known := trusted.get(name)) and known.bytes == size:
            return known
        footer = readable_footer(storage, f"{path}/{name}")
        if footer is not None:
            schemas[described(footer.schema)].append(name)
        return None if footer is None else DataFile(name, size, row_count_of(footer))

    partitions, unreadable = defaultdict(list), []
    for (name, size), file in zip(sizes, storage.each(inspect, sizes), strict=True):
        unreadable += [] if file else [name]
        file = file or DataFile(name, size, 0)
        partitions[file.folder].append(file)
    returned = returned_files(path, selected, compacted_to) if selected else Returned()
    # One file stands for all that have its schema and folder.
    examples = {(text, parent(name)): name for text, names in schemas.items() if len(schemas) > 1 for name in names}
    unrelated = unrelated_files({name: columns[text] for (text, _), name in examples.items()})
    return Listing(
        dict(partitions),
        unreadable,
        leftovers,
        schemas,
        returned_copies=returned.copies,
        reused_names=returned.changed,
        unrelated=unrelated,
        other_format=_other_format(path, sizes) if len(unreadable) == len(sizes) else None,
    )


def _other_format(path: str, sizes: list[tuple[str, int]]) -> str | None:
    for name, size in [entry for entry in sizes if entry[1]][:1]:
        with suppress(FileNotFoundError), storage_for(path).open(f"{path}/{name}") as file:
            return other_than_parquet(file.read(min(size, SIGNATURE_BYTES)))
    return None
