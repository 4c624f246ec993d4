"""What surrounds the work of every task: storage credentials on the way in, Airflow's errors on the way out."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException
from airflow.sdk.log import mask_secret

from layoutflow.errors import LayoutflowError, SetupError
from layoutflow.model.variables import expand_environment
from layoutflow.submit.environment import temporary_environment


@contextmanager
def task_scope(storage_connection: str | None) -> Iterator[None]:
    """The rest of the product reads S3 settings only from the environment, so that is where they go."""
    try:
        connection = find_connection(storage_connection)
        with temporary_environment(aws_variables(connection) if connection else {}):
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


def aws_variables(connection: Connection) -> dict[str, str | None]:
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
