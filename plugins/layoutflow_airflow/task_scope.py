"""What surrounds the work of every task: storage credentials on the way in, Airflow's errors on the way out."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException
from airflow.sdk.log import mask_secret

from layoutflow.errors import LayoutflowError, SetupError
from layoutflow.model.pipeline import expand_environment


@contextmanager
def task_scope(storage_connection: str | None) -> Iterator[None]:
    """The rest of the product reads S3 settings only from the environment, so that is where they go."""
    try:
        connection = find_connection(storage_connection)
        with _environment(_aws_variables(connection) if connection else {}):
            yield
    except LayoutflowError as error:
        if error.retryable:
            raise
        raise AirflowFailException(str(error)) from None


def find_connection(declared: str | None) -> Connection | None:
    """None if `declared` is empty once ${VARIABLES} are expanded."""
    try:
        connection_id = expand_environment(declared or "")
    except ValueError as error:
        raise SetupError(str(error)) from None
    try:
        return BaseHook.get_connection(connection_id) if connection_id else None
    except AirflowNotFoundException:
        raise SetupError(
            f"Airflow has no connection {connection_id!r}. Add it under Admin > Connections, or correct the name."
        ) from None


def _aws_variables(connection: Connection) -> dict[str, str | None]:
    extra = connection.extra_dejson
    variables: dict[str, str | None] = {}
    if connection.login:
        # A token left in the environment belongs to other keys, so it goes even if the connection has none.
        variables = {
            "AWS_ACCESS_KEY_ID": connection.login,
            "AWS_SECRET_ACCESS_KEY": connection.password,
            "AWS_SESSION_TOKEN": extra.get("aws_session_token"),
        }
        for secret in filter(None, variables.values()):
            mask_secret(secret)
    if endpoint := extra.get("endpoint_url"):
        variables |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_S3": None}
    if region := extra.get("region_name"):
        variables |= {"AWS_REGION": region, "AWS_DEFAULT_REGION": region}
    return variables


@contextmanager
def _environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        yield
    finally:
        _set(before)


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
