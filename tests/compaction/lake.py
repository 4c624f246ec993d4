"""Another job's table, and what independent readers say of it."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from layoutflow.cli.commands import app
from layoutflow.errors import TableError
from layoutflow.layout.parquet import thrift
from layoutflow.layout.parquet.footer import read_footer
from tests.project import Project


class Lake(Project):
    """A project whose one step compacts the folder `table`."""

    def __init__(self, folder, engine=None, settings="target_file_size: 64KiB"):
        super().__init__(folder, engine)
        self.table = self.warehouse / "t"
        self.table.mkdir(parents=True)
        self.declare(f"compact: {{tidy: {{path: warehouse/t, {settings}}}}}")

    def put(self, name, rows, keys=None, **options):
        path = self.table / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(rows).replace_schema_metadata(keys) if keys else pa.table(rows), path, **options)
        return path

    def put_query(self, name, query, options=""):
        """As DuckDB writes it."""
        duckdb.execute(f"COPY ({query}) TO '{self.table / name}' (FORMAT parquet {options})")
        return self.table / name

    def contents(self):
        return {path: path.read_bytes() for path in self.table.rglob("*") if path.is_file()}

    def compacted(self):
        """Runs the step, and returns the one file that is left."""
        self.run()
        (file,) = self.files("t")
        return file

    def assert_refused(self, words):
        """By a run and by a dry run, neither of which changes a byte."""
        before = self.contents()
        with pytest.raises(TableError, match=words) as refusal:
            self.run()
        dry_run = CliRunner().invoke(app, ["compact", str(self.table), "--dry-run"])
        assert dry_run.exit_code == 1
        assert "".join(str(refusal.value).split()) in "".join(dry_run.stderr.split())
        assert self.contents() == before


def stored_schema(file):
    """Every field of the file's Parquet schema, as DuckDB decodes it."""
    return duckdb.execute("SELECT * EXCLUDE (file_name) FROM parquet_schema(?)", [str(file)]).fetchall()


def as_duckdb_sees(files, names=None):
    """The columns with their types, and the rows as text."""
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        rows = connection.read_parquet(list(map(str, files)), union_by_name=True)
        rows = rows.select(*(f'"{name}"' for name in names)) if names else rows
        columns = dict(zip(rows.columns, map(str, rows.types), strict=True))
        return columns, rows.select("COLUMNS(*)::VARCHAR").order("ALL").fetchall()


def with_bloom_filters(files):
    query = "SELECT DISTINCT path_in_schema FROM parquet_metadata(?) WHERE bloom_filter_offset IS NOT NULL"
    return {name for (name,) in duckdb.execute(query, [list(map(str, files))]).fetchall()}


def restate(path, created_by=None, converted_type=None):
    """Makes the footer say what pyarrow cannot: another writer's name, or an annotation of the last column."""
    content = path.read_bytes()
    old = read_footer(pa.BufferReader(content))
    fields = thrift.Decoder(old).struct()
    if created_by:
        fields[6] = (thrift.BINARY, created_by.encode())
    if converted_type:
        fields[2][1][1][-1][6] = (thrift.I32, converted_type)
    new = thrift.encode(fields)
    path.write_bytes(content[: -len(old) - 8] + new + len(new).to_bytes(4, "little") + b"PAR1")
    return path
