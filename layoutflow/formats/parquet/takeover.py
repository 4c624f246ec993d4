"""Finds the files that another job wrote into a folder which is to be overwritten."""

from collections.abc import Collection

from layoutflow.errors import TableError
from layoutflow.formats.listing import readable_footer
from layoutflow.formats.parquet.foreign_tables import other_owner
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import bucket_of
from layoutflow.layout.parquet.footer import row_count_of
from layoutflow.model import locations
from layoutflow.stores.registry import storage_for


def files_to_take_over(path: str, committed: Collection[str]) -> list[DataFile]:
    """The other data files, with Hadoop's checksums of them. Raises unless the folder is one plain Parquet table."""
    storage = storage_for(path)
    sizes = {file.path[len(path) + 1 :]: file.size for file in storage.walk(path)}
    if not committed and (owner := other_owner(path, sizes)):
        raise _refusal(path, owner)

    def inspect(name: str) -> DataFile:
        if any("=" not in folder for folder in name.split("/")[:-1]):
            raise _refusal(path, f"{name} is in a folder that is no partition, so this may hold several tables")
        if bucket_of(name) is not None:
            raise _refusal(path, f"{name} is a bucket's file, and a catalog would go on taking the new ones for such")
        if (footer := readable_footer(storage, f"{path}/{name}")) is None:
            raise _refusal(path, f"{name} is not Parquet")
        return DataFile(name, sizes[name], row_count_of(footer))

    files = list(
        storage.each(inspect, [name for name in sizes if not (locations.is_hidden(name) or name in committed)])
    )
    checksums = (f"{file.folder}/.{locations.name(file.path)}.crc".lstrip("/") for file in files)
    return [*files, *(DataFile(name, sizes[name], 0) for name in checksums if name in sizes)]


def _refusal(path: str, reason: str) -> TableError:
    return TableError(
        f"{path} cannot be taken over: {reason}. Nothing was changed. Move those files away, or give another path.",
        code="foreign_files",
    )
