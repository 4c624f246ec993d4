"""A kind of store: how its paths are opened, and what Spark needs to reach them."""

import re
from collections.abc import Callable, Mapping
from functools import cache

import pyarrow as pa
from pyarrow import fs

from layoutflow.errors import SetupError
from layoutflow.stores.credentials import Credentials, given_credentials
from layoutflow.stores.storage import Storage


class Store:
    """The base reads any store that pyarrow knows. A subclass adds commits, credentials and jars."""

    holds_tables = False
    """Whether `open` returns a TableStorage."""
    credentials_type: type[Credentials] = Credentials
    conditional_put_scheme: str | None = None
    """Spark's scheme for this store, if only a conditional PUT can create a file exclusively there."""
    unused_classes: Mapping[str, re.Pattern[str]] = {}
    """The classes that can be cut out of the connector's jars, by the start of the jar's name."""

    def open(self, path: str) -> Storage:
        return _opened_by_pyarrow("/".join(path.split("/")[:3]))

    def credentials(self, path: str) -> Credentials:
        return (given_credentials(path) or self.credentials_type()).with_defaults()

    def spark_packages(self, hadoop_version: str) -> list[str]:
        """Returns the Maven coordinates of the store's Hadoop connector."""
        return []

    def spark_conf(self, path: str) -> dict[str, str]:
        """Returns the settings with which Spark reaches `path`. They hold no secret."""
        return {}

    def require_same_place(self, path: str, hadoop_setting: Callable[[str], str | None]) -> None:
        """Raises if a Spark session that someone else has set up would look for `path` on another server."""


@cache
def _opened_by_pyarrow(root: str) -> Storage:
    try:
        filesystem, inner_root = fs.FileSystem.from_uri(root + "/")
    except (pa.ArrowException, OSError) as error:
        raise SetupError(f"{root} cannot be opened: {error}", code="unsupported_store") from None
    inner_root = inner_root.rstrip("/")
    if not inner_root:
        return Storage(filesystem, root)
    return Storage(fs.SubTreeFileSystem(inner_root, filesystem), root + "/")
