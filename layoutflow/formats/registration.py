"""Tells without a JVM whether a table's metastore entry is up to date, from a note beside its records."""

import hashlib
from dataclasses import dataclass, replace

from layoutflow.errors import PipelineError
from layoutflow.formats.names import Names
from layoutflow.formats.records import StoredLayout
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import first_data_file
from layoutflow.formats.table_state import TableState
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import Table
from layoutflow.model.table_ref import TableRef
from layoutflow.model.variables import expand_setting
from layoutflow.stores.registry import table_storage_for


@dataclass(frozen=True)
class Registration:
    """Where a table is to be registered."""

    uri: str
    database: str
    table: TableRef

    @property
    def name(self) -> str:
        return self.table.name.lower()

    @property
    def _note_path(self) -> str:
        metastore = hashlib.sha256(f"{self.uri}/{self.database}".encode()).hexdigest()[:20]
        return f"{self.table.private_folder}/registered/{metastore}"

    @property
    def version(self) -> int:
        """The commit that the metastore knows; 0 for none."""
        return int(table_storage_for(self.table.location).read(self._note_path) or 0)

    def note(self, version: int) -> None:
        """Stores which commit the metastore now knows."""
        table_storage_for(self.table.location).write(self._note_path, str(version).encode())

    def of_former_names(self) -> list[Registration]:
        """Those of the names that the table has left, unless they were dealt with or hold another table by now."""
        tables = [] if self.version else map(self.table.sibling, Names.of(self.table).former_tables)
        return [replace(self, table=old) for old in tables if old != self.table and not first_data_file(old.location)]

    def has_other_layout_than(self, table: Table) -> bool:
        stored = open_table(self.table).state.description
        return stored is not None and (stored.stored_layout, stored.format) != (
            StoredLayout.of(table.layout),
            table.format,
        )

    def unregistered_state(self) -> TableState | None:
        """The table's state, if it has data that the metastore has not been told of."""
        state = open_table(self.table).state
        return state if max(state.data_version, state.arranged_in) > self.version else None


def registration_of(pipeline: Pipeline, step: str) -> Registration | None:
    """None unless `step` is a table with a metastore."""
    table = pipeline.tables.get(step)
    if not table or not (metastore := pipeline.spark_of(step).metastore):
        return None
    uri, database = expand_setting(metastore.uri), expand_setting(metastore.database)
    if uri and not uri.startswith("thrift://"):
        raise PipelineError("spark.metastore.uri: write it like thrift://host:9083.", code="invalid_pipeline")
    return Registration(uri, database, pipeline.table_ref(step)) if uri else None
