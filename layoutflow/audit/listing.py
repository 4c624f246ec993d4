"""What is really in a table: from storage and Parquet footers, or from the Delta log."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from layoutflow.formats.delta.log import DeltaSnapshot
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.locations import is_hidden, scheme_of
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import Storage

_STAGING = re.compile(r"(^|/)(_temporary|\.spark-staging[^/]*|\.hive-staging[^/]*|__magic[^/]*)/|\.parquet$")


@dataclass
class Listing:
    partitions: Mapping[str, Sequence[DataFile]]
    """An unpartitioned table has the one partition ''."""
    unreadable: Sequence[str] = ()
    leftovers: Sequence[str] = ()
    schemas: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The files that have each schema."""

    @property
    def files(self) -> list[DataFile]:
        return [file for files in self.partitions.values() for file in files]


def read_footer(storage: Storage, path: str) -> pq.FileMetaData | None:
    """None for a file that is gone, empty, cut off or not Parquet."""
    try:
        with storage.open(path) as file:
            return pq.read_metadata(file)
    except (pa.ArrowInvalid, FileNotFoundError):
        return None
    except OSError as error:
        if "thrift" in str(error).lower():
            return None
        raise


def is_selected(values: Mapping[str, str | None], wanted: Mapping[str, str]) -> bool:
    return all(values.get(column) == str(value) for column, value in wanted.items())


def list_parquet(path: str, wanted: Mapping[str, str], trusted: Mapping[str, DataFile]) -> Listing:
    """Reads the footer of each file, except `trusted` ones whose size is still the same."""
    storage = storage_for(path)
    sizes, leftovers = [], []
    for found in storage.walk(path):
        name = found.path[len(path) + 1 :]
        if is_hidden(name):
            leftovers += [name] if _STAGING.search(name) and not name.startswith("_delta_log/") else []
        elif not wanted or is_selected(partition_values(name.rpartition("/")[0]), wanted):
            sizes.append((name, found.size))
    schemas: dict[str, list[str]] = defaultdict(list)
    seen: list[tuple[pq.ParquetSchema, str]] = []

    def described(schema: pq.ParquetSchema) -> str:
        for known, text in seen[-8:]:
            if known.equals(schema):
                return text
        seen.append((schema, ", ".join(sorted(f"{column.name}: {column.type}" for column in schema.to_arrow_schema()))))
        return seen[-1][1]

    def inspect(entry: tuple[str, int]) -> DataFile | None:
        name, size = entry
        if (known := trusted.get(name)) and known.bytes == size:
            return known
        footer = read_footer(storage, f"{path}/{name}")
        if footer is not None:
            schemas[described(footer.schema)].append(name)
        return None if footer is None else DataFile(name, size, footer.num_rows)

    partitions, unreadable = defaultdict(list), []
    for (name, size), file in zip(sizes, storage.each(inspect, sizes), strict=True):
        unreadable += [] if file else [name]
        file = file or DataFile(name, size, 0)
        partitions[file.folder].append(file)
    return Listing(dict(partitions), unreadable, leftovers, schemas)


def list_delta(delta: DeltaSnapshot, wanted: Mapping[str, str]) -> Listing:
    storage = storage_for(delta.path)
    live = [file for file in delta.files if is_selected(file.partition, wanted)]
    sizes = {found.path: found.size for found in storage.walk(delta.path)}

    def count_rows(index: int) -> int | None:
        file = live[index]
        path = file.path.removeprefix("file://") if scheme_of(file.path) else f"{delta.path}/{file.path}"
        if file.rows is not None and sizes.get(path) == file.bytes:
            return file.rows
        footer = read_footer(storage_for(path), path)
        return None if footer is None else int(footer.num_rows)

    partitions, unreadable = defaultdict(list), []
    for file, rows in zip(live, storage.each(count_rows, range(len(live))), strict=True):
        unreadable += [file.path] if rows is None else []
        partitions[file.partition_name].append(DataFile(file.path, file.bytes, rows - file.deleted_rows if rows else 0))
    return Listing(dict(partitions), unreadable)
