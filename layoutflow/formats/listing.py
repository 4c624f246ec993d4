"""The files that are really in storage for a table, which is what an audit judges."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow.parquet as pq

from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.layout.parquet.footer import parse_footer, read_footer, without_arrow_types
from layoutflow.stores.storage import Storage

PartitionFilter = Mapping[str, Collection[str]]
"""The values that each of some partition columns may have. Empty: every partition."""


@dataclass
class Listing:
    partitions: Mapping[str, Sequence[DataFile]]
    """The files of each partition. An unpartitioned table has the one partition ''."""
    unreadable: Sequence[str] = ()
    leftovers: Sequence[str] = ()
    """Files of another job's unfinished write."""
    schemas: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The files that have each schema."""
    recorded: Sequence[DataFile] | None = None
    """The files that the table should have by its commits. None where no separate record exists."""
    returned_copies: Sequence[str] = ()
    """Files that were compacted away, and are back with the same content."""
    reused_names: Sequence[str] = ()
    """Files with other content, under names that were compacted away."""
    unrelated: tuple[str, str] | None = None
    """Two files that seem to be different tables."""
    other_format: str | None = None
    """What the files are, where none of them is Parquet."""
    is_rejects: bool = False
    """Whether these are a table's rejected rows, whose files follow its batches and not a size."""

    @property
    def files(self) -> list[DataFile]:
        return [file for files in self.partitions.values() for file in files]


def is_selected(folder: str, wanted: PartitionFilter) -> bool:
    """Whether the partition with this Hive folder name passes the filter."""
    found = partition_values(folder) if wanted else {}
    return all(found.get(column) in values for column, values in wanted.items())


def readable_footer(storage: Storage, path: str) -> pq.FileMetaData | None:
    """The footer of a Parquet file; None for a file that is gone, empty, cut off or not Parquet."""
    try:
        with storage.open(path) as file:
            return parse_footer(without_arrow_types(read_footer(file)))
    except ValueError, FileNotFoundError:
        return None
    except OSError as error:
        if "thrift" in str(error).lower():
            return None
        raise
