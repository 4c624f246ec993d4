"""Says which credentials open which paths, for the length of a `with` block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class StorageConnection:
    """The fields of a named connection. Each kind of store takes from them what it understands."""

    login: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Credentials:
    """Where a store is, and who we are to it. Subclasses add the fields, and keep secret ones out of their repr."""

    @classmethod
    def from_connection(cls, connection: StorageConnection) -> Self:
        return cls()

    def with_defaults(self) -> Self:
        """Returns these credentials, with whatever they leave open taken from this process's environment."""
        return self

    def public_variables(self) -> Mapping[str, str | None]:
        """Returns the environment variables that point another process at the store. None unsets one."""
        return {}

    def secret_variables(self) -> Mapping[str, str | None]:
        """Returns the environment variables that give another process the keys. None unsets one."""
        return {}


Keyring = Mapping[str, Credentials]
"""Credentials by the start of the paths that they open: a whole scheme such as `s3://`, or one folder."""

_KEYRING: ContextVar[Keyring] = ContextVar("keyring")


@contextmanager
def using_credentials(keyring: Keyring) -> Iterator[None]:
    """Adds `keyring` to the credentials in force, for this thread and for those that a store starts from it."""
    token = _KEYRING.set({**current_keyring(), **keyring})
    try:
        yield
    finally:
        _KEYRING.reset(token)


def current_keyring() -> Keyring:
    return _KEYRING.get({})


def given_credentials(path: str) -> Credentials | None:
    """Returns the credentials of the innermost folder that holds `path`, if any were given."""
    keyring = current_keyring()
    folders = [start for start in keyring if f"{path}/".startswith(start if start.endswith("/") else f"{start}/")]
    return keyring[max(folders, key=len)] if folders else None
