"""Whether a table's entry in a metastore is up to date. A note beside its records says so without a JVM."""

import hashlib
from dataclasses import dataclass

from layoutflow.errors import PipelineError
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.records import TableState
from layoutflow.model import locations
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import Table
from layoutflow.model.variables import expand_setting


@dataclass(frozen=True)
class Registration:
    uri: str
    database: str
    journal: Journal

    @property
    def name(self) -> str:
        return locations.name(self.journal.table_path).lower()

    @property
    def _note_path(self) -> str:
        metastore = hashlib.sha256(f"{self.uri}/{self.database}".encode()).hexdigest()[:20]
        return f"{self.journal.folder}/registered/{metastore}"

    @property
    def version(self) -> int:
        """The commit that the metastore knows; 0 for none."""
        return int(self.journal.storage.read(self._note_path) or 0)

    def note(self, version: int) -> None:
        self.journal.storage.write(self._note_path, str(version).encode())

    def has_other_layout_than(self, table: Table) -> bool:
        stored = self.journal.open().description
        return stored is not None and (stored.layout, stored.format) != (table.layout, table.format)

    def unregistered_state(self) -> TableState | None:
        state = self.journal.open()
        return state if state.data_version > self.version else None


def registration_of(pipeline: Pipeline, step: str) -> Registration | None:
    """None unless `step` is a table with a metastore."""
    table = pipeline.tables.get(step)
    if not table or not (metastore := pipeline.spark.overridden_by(table.spark).metastore):
        return None
    uri, database = expand_setting(metastore.uri), expand_setting(metastore.database)
    if uri and not uri.startswith("thrift://"):
        raise PipelineError("spark.metastore.uri: write it like thrift://host:9083.")
    return Registration(uri, database, Journal(pipeline.path_of(step))) if uri else None
