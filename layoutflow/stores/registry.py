"""Finds the store that a path is on."""

from functools import cache

import pyarrow as pa
from pyarrow import fs

from layoutflow.errors import SetupError
from layoutflow.model.locations import scheme_of
from layoutflow.stores.disk import LocalStorage
from layoutflow.stores.storage import Storage, TableStorage


def storage_for(path: str) -> Storage:
    scheme = scheme_of(path)
    if scheme is None:
        return _LOCAL
    if scheme == "s3":
        from layoutflow.stores.s3 import s3_storage

        return s3_storage()
    return _other_storage("/".join(path.split("/")[:3]))


def table_storage_for(path: str) -> TableStorage:
    if scheme_of(path) in (None, "s3") and isinstance(storage := storage_for(path), TableStorage):
        return storage
    raise SetupError(
        f"{path}: layoutflow has no exclusive create on this store, so two writers could lose rows. "
        "It can read and audit here; put the warehouse on S3 or on a local or mounted disk."
    )


@cache
def _other_storage(root: str) -> Storage:
    try:
        filesystem, inner_root = fs.FileSystem.from_uri(root + "/")
    except (pa.ArrowException, OSError) as error:
        raise SetupError(f"{root} cannot be opened: {error}") from None
    inner_root = inner_root.rstrip("/")
    if not inner_root:
        return Storage(filesystem, root)
    return Storage(fs.SubTreeFileSystem(inner_root, filesystem), root + "/")


_LOCAL = LocalStorage()
