"""Finds the connections that a pipeline names, for commands that run outside Airflow."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Protocol

from layoutflow.errors import SetupError
from layoutflow.model.table import SparkSettings
from layoutflow.model.variables import expand_setting
from layoutflow.stores.credentials import StorageConnection, using_credentials
from layoutflow.stores.registry import keyring_from

RESOLVER_GROUP = "layoutflow.connections"
"""The entry point under which a package registers its ConnectionResolver class."""


class ConnectionResolver(Protocol):
    """Looks connections up by name. Both methods raise SetupError for a name that is unknown."""

    def spark(self, name: str) -> SparkSettings: ...

    def storage(self, name: str) -> StorageConnection: ...


@contextmanager
def connected(settings: SparkSettings) -> Iterator[SparkSettings]:
    """Puts the storage connection's credentials in force, and yields the settings with the Spark connection's added."""
    if name := expand_setting(settings.connection):
        settings = settings.overridden_by(_resolver(name).spark(name))
    name = expand_setting(settings.storage_connection)
    with using_credentials(keyring_from(_resolver(name).storage(name)) if name else {}):
        yield settings


def _resolver(connection: str) -> ConnectionResolver:
    for entry in entry_points(group=RESOLVER_GROUP):
        resolver: ConnectionResolver = entry.load()()
        return resolver
    raise SetupError(
        f"spark: no installed package can look up the connection {connection!r}. Install layoutflow with pip.",
        code="bad_install",
    )
