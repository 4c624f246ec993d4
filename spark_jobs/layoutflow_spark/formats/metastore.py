"""Keeps a table's entry in a Hive metastore in step with its commits."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from pyspark.sql import SparkSession

from layoutflow.errors import TableError, TransientError
from layoutflow.formats.registration import Registration
from layoutflow.formats.table_state import TableState
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model import locations
from layoutflow.model.column_types import quote_name
from layoutflow.stores.registry import for_spark
from layoutflow_spark.private_pyspark import catalog_table, separate_session
from layoutflow_spark.sql_text import string_literal

PARTITIONS_PER_STATEMENT = 500


def withdraw(spark: SparkSession, registration: Registration) -> None:
    """Drops a table's entry before its layout changes, since a join with the old bucket count would lose rows."""
    registration.note(0)
    with metastore_entry(spark, registration) as entry:
        entry.drop()


def drop_former_names(spark: SparkSession, registration: Registration) -> None:
    """Drops the entries that point at folders which the table has left. Another table's entry stays."""
    for former in registration.of_former_names():
        with suppress(TableError), metastore_entry(spark, former) as entry:
            entry.drop()


class Entry:
    """One table's entry in a metastore."""

    def __init__(self, session: SparkSession, registration: Registration) -> None:
        self._sql, self.path = session.sql, registration.table.location
        database, table = registration.database.lower(), registration.name
        self.name = f"{quote_name(database)}.{quote_name(table)}"
        if not session.catalog.databaseExists(database):
            # Its folder is for tables that the metastore manages and deletes, so it must not be the warehouse.
            folder = f"{registration.table.warehouse}/{locations.PRIVATE_FOLDER}/{database}.db"
            self._sql(f"CREATE DATABASE IF NOT EXISTS {quote_name(database)} LOCATION {_location(folder)}")
        self._stored = catalog_table(session, database, table)
        if self._stored and not self._stored.is_external_at(for_spark(self.path)):
            raise TableError(
                f"The metastore's {database}.{table} is not an external table at {self.path}. "
                "Drop it, or choose another spark.metastore.database.",
                code="table_taken",
            )

    def declare(self, ddl: str) -> bool:
        """Creates the entry by `ddl`, unless that very statement made it. Returns whether it is new."""
        definition = f"layoutflow.{hashlib.sha256(ddl.encode()).hexdigest()[:20]}"
        if self._stored and self._stored.has_property(definition):
            return False
        self.drop()
        self._sql(f"{ddl} TBLPROPERTIES ('{definition}' = 'definition')")
        return True

    def declare_by_log(self, provider: str) -> None:
        """Declares a table whose own log holds its columns and partitions."""
        if not (self._stored and self._stored.has_provider(provider)):
            self.drop()
            self._sql(f"CREATE TABLE IF NOT EXISTS {self.name} USING {provider} LOCATION {_location(self.path)}")

    def drop(self) -> None:
        """Drops the entry. The table is external, so its files stay."""
        if self._stored:
            self._sql(f"DROP TABLE IF EXISTS {self.name}")

    def update_partitions(self, state: TableState, since: int) -> None:
        """Adds and drops partitions by the commits, since a listing of the table would take longer with each day."""
        live = {file.folder for file in state.files}
        changed = {folder for folder, version in state.folder_versions.items() if version > since} if since else live
        if 0 < since < state.arranged_in:
            changed |= live ^ {row[0] for row in self._sql(f"SHOW PARTITIONS {self.name}").collect()}
        added = (f"{_partition(name)} LOCATION {_location(f'{self.path}/{name}')}" for name in sorted(changed & live))
        self._alter("ADD IF NOT EXISTS", " ", added)
        self._alter("DROP IF EXISTS", ", ", map(_partition, sorted(changed - live)))

    def _alter(self, action: str, separator: str, partitions: Iterable[str]) -> None:
        clauses = list(partitions)
        for at in range(0, len(clauses), PARTITIONS_PER_STATEMENT):
            self._sql(f"ALTER TABLE {self.name} {action} {separator.join(clauses[at : at + PARTITIONS_PER_STATEMENT])}")


@contextmanager
def metastore_entry(spark: SparkSession, registration: Registration) -> Iterator[Entry]:
    try:
        yield Entry(_catalog(spark, registration.uri), registration)
    except Exception as error:
        if "Unable to instantiate" not in str(error):
            raise
        raise TransientError(
            f"The metastore at {registration.uri} does not answer. The next run registers what has been committed.",
            code="metastore_down",
        ) from None


@cache
def _catalog(spark: SparkSession, uri: str) -> SparkSession:
    """A session with a catalog of its own, so that the job's scratch tables stay out of the metastore."""
    return separate_session(spark, {"spark.sql.catalogImplementation": "hive", "hive.metastore.uris": uri})


def _partition(folder: str) -> str:
    values = partition_values(folder).items()
    pairs = (f"{quote_name(name)} = {'NULL' if value is None else string_literal(value)}" for name, value in values)
    return f"PARTITION ({', '.join(pairs)})"


def _location(path: str) -> str:
    return string_literal(for_spark(path))
