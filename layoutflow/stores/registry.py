"""Finds the store that a path is on. A new kind of store is one more entry in STORES."""

from collections.abc import Mapping

from layoutflow.errors import SetupError
from layoutflow.model.locations import scheme_of
from layoutflow.stores.credentials import Credentials, Keyring, StorageConnection, current_keyring
from layoutflow.stores.disk import Disk
from layoutflow.stores.s3.store import S3
from layoutflow.stores.storage import Storage, TableStorage
from layoutflow.stores.store import Store

STORES: Mapping[str | None, Store] = {None: Disk(), "s3": S3()}
"""The kinds of store, by the scheme of their paths."""

_READ_ONLY = Store()
_STORES_BY_ROOT = {f"{scheme}://": store for scheme, store in STORES.items() if scheme}


def store_of(path: str) -> Store:
    return STORES.get(scheme_of(path), _READ_ONLY)


def storage_for(path: str) -> Storage:
    """Opens the store of `path` with the credentials in force for it."""
    return store_of(path).open(path)


def table_storage_for(path: str) -> TableStorage:
    """Like `storage_for`, but refuses a store that cannot take commits."""
    if store_of(path).holds_tables and isinstance(storage := storage_for(path), TableStorage):
        return storage
    raise SetupError(
        f"{path}: layoutflow has no exclusive create on this store, so two writers could lose rows. "
        "It can read and audit here; put the warehouse on S3 or on a local or mounted disk.",
        code="unsupported_store",
    )


def for_spark(path: str) -> str:
    """Returns `path` as Spark and Hadoop spell it."""
    return storage_for(path).for_spark(path)


def keyring_from(connection: StorageConnection) -> Keyring:
    """Returns the credentials that `connection` gives to all paths of each kind of store."""
    return {root: store.credentials_type.from_connection(connection) for root, store in _STORES_BY_ROOT.items()}


def default_credentials() -> list[Credentials]:
    """Returns, for each kind of store, the credentials of paths that have none of their own."""
    return [store.credentials(root) for root, store in _STORES_BY_ROOT.items()]


def portable_keyring() -> Keyring:
    """Returns the credentials in force, with this process's defaults filled in, for use on another machine."""
    return {start: store_of(start).credentials(start) for start in (*_STORES_BY_ROOT, *current_keyring())}
