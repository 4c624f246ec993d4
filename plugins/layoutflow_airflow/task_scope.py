"""Wraps the work of every task: sets its storage credentials, and turns our errors into Airflow's."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException
from airflow.sdk.log import mask_secret

from layoutflow.errors import LayoutflowError, SetupError, with_code
from layoutflow.model.variables import expand_environment
from layoutflow.stores.credentials import Keyring, using_credentials
from layoutflow_airflow.connections import missing_connection, storage_connection


@contextmanager
def task_scope(storage_connection_name: str | None) -> Iterator[None]:
    """Puts the connection's credentials in force, and lets Airflow retry only the errors that a retry can help."""
    try:
        connection = find_connection(storage_connection_name)
        with using_credentials(_masked_keyring(connection) if connection else {}):
            yield
    except LayoutflowError as error:
        if error.retryable:
            raise type(error)(with_code(error), code=error.code) from None
        raise AirflowFailException(f"{type(error).__name__}: {with_code(error)}") from None


def find_connection(declared: str | None) -> Connection | None:
    """Looks up an Airflow connection. Returns None if its name is empty once ${VARIABLES} are expanded."""
    try:
        name = expand_environment(declared or "")
    except ValueError as error:
        raise SetupError(str(error), code="missing_connection") from None
    try:
        return BaseHook.get_connection(name) if name else None
    except AirflowNotFoundException:
        raise missing_connection(name) from None


def _masked_keyring(connection: Connection) -> Keyring:
    # Storage libraries are imported here, not when the DAG is parsed.
    from layoutflow.stores.registry import keyring_from

    keyring = keyring_from(storage_connection(connection))
    for credentials in keyring.values():
        for secret in filter(None, credentials.secret_variables().values()):
            mask_secret(secret)
    return keyring
