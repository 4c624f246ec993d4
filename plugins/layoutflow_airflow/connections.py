"""Reads Airflow's connections: in a task, and for the commands that run outside Airflow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from layoutflow.errors import SetupError
from layoutflow.model.table import SparkSettings
from layoutflow.stores.credentials import StorageConnection
from layoutflow_airflow.private_airflow import keeping_airflow_quiet

if TYPE_CHECKING:
    from airflow import models, sdk

_SETTING_OF_EXTRA = {"queue": "spark.yarn.queue", "namespace": "spark.kubernetes.namespace"}


def connection_master(connection: sdk.Connection | models.Connection) -> str:
    """Returns the master that a Spark connection names, in any of the forms that the Spark provider takes."""
    host, port = connection.host or "", f":{connection.port}" if connection.port else ""
    is_whole = connection.conn_type == "spark" and host and ("://" in host or not port)
    return f"{host}{port}" if is_whole else f"{connection.conn_type}://{host}{port}"


def storage_connection(connection: sdk.Connection | models.Connection) -> StorageConnection:
    return StorageConnection(connection.login, connection.password, connection.extra_dejson)


def missing_connection(name: str, more: str = "") -> SetupError:
    return SetupError(
        f"Airflow has no connection {name!r}. Add it under Admin > Connections, or correct the name.{more}",
        code="missing_connection",
    )


class AirflowResolver:
    """The ConnectionResolver of the package's entry point. It looks in variables, secrets backends and the database."""

    def spark(self, name: str) -> SparkSettings:
        with keeping_airflow_quiet():
            connection = self._find(name)
            extra = connection.extra_dejson
        conf = {setting: extra[key] for key, setting in _SETTING_OF_EXTRA.items() if extra.get(key)}
        return SparkSettings(master=connection_master(connection), conf=conf)

    def storage(self, name: str) -> StorageConnection:
        with keeping_airflow_quiet():
            return storage_connection(self._find(name))

    def _find(self, name: str) -> models.Connection:
        try:
            from airflow.models import Connection
            from airflow.sdk.exceptions import AirflowNotFoundException
        except Exception as error:  # The import reads Airflow's configuration, and the site's own settings module.
            raise SetupError(
                f"spark: Airflow does not start, for the connection {name!r}: {error}", code="bad_install"
            ) from None
        try:
            return Connection.get_connection_from_secrets(name)
        except AirflowNotFoundException:
            where = " This command looks in AIRFLOW_CONN_<NAME> and in the Airflow that AIRFLOW_HOME points at."
            raise missing_connection(name, where) from None
