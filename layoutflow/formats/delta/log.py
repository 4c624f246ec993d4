"""A Delta table's log at one version: its files, its schema and its features. No JVM."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import ConflictError, DataError, TableError
from layoutflow.formats.conversion_records import Conversions
from layoutflow.formats.delta.fields import PHYSICAL_NAME, has_rule, maps_columns, name_pairs
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.hive_paths import NULL_VALUE, partition_folder, value_text
from layoutflow.layout.parquet.row_groups import open_in_microseconds
from layoutflow.model import locations
from layoutflow.model.column_types import is_partition_type, type_name
from layoutflow.model.periods import key_of, start_of
from layoutflow.model.table_ref import PathRef
from layoutflow.stores.registry import storage_for

if TYPE_CHECKING:
    from deltalake import DeltaTable

# With only these, a file is just its Parquet rows, and deltalake can commit it.
_PLAIN_FEATURES = {
    *("appendOnly", "invariants", "checkConstraints", "changeDataFeed", "generatedColumns"),
    *("timestampNtz", "deletionVectors"),
}
_LAST_PLAIN_WRITER_VERSION = 4


@dataclass(frozen=True, slots=True)
class DeltaFile(DataFile):
    """A live file. `rows` leaves out those that a deletion vector hides, and is 0 where the log has no count."""

    partition: str = ""
    is_counted: bool = True
    deleted_rows: int = 0
    batch_range: tuple[str, str] | None = None
    """The least and greatest `_batch`, where the log states them and no row lacks one."""

    @property
    def folder(self) -> str:
        """The partition as a Hive folder name, since Delta may keep a file anywhere."""
        return self.partition


def file_path(logged: str) -> str:
    """A file's path from the URI in its action. That of a shallow clone is absolute, in Hadoop's spelling."""
    return re.sub(r"^file:/(?!/)", "file:///", unquote(logged))


def _batch_key(text: object) -> str | None:
    """From a `_batch` value as Arrow spells it. Someone else's table may have any type of column by that name."""
    try:
        return key_of(start_of(text)) if isinstance(text, str) else None
    except ValueError:
        return str(text)


def commit_path(table_path: str, version: int) -> str:
    return f"{table_path}/_delta_log/{version:020d}.json"


class DeltaLog:
    def __init__(self, path: str, version: int | None = None) -> None:
        self.path = path
        self.table = self._load(version)
        self.version: int = self.table.version()
        metadata, protocol = self.table.metadata(), self.table.protocol()
        self.id = str(metadata.id)
        self.partition_by = tuple(metadata.partition_columns)
        self.properties: Mapping[str, str] = metadata.configuration
        self.features = frozenset(protocol.writer_features or ())
        self._has_plain_protocol = (
            not self.special_features
            if protocol.writer_features
            else protocol.min_writer_version <= _LAST_PLAIN_WRITER_VERSION
        )
        self.fields: dict[str, Any] = {
            field["name"]: field for field in json.loads(self.table.schema().to_json())["fields"]
        }

    @classmethod
    def at(cls, path: str) -> DeltaLog | None:
        """The latest version; None if there is no table."""
        # A first commit that is under way, or was killed, leaves a log folder without a commit.
        names = storage_for(path).children(f"{path}/_delta_log")
        return cls(path) if any(name[0].isdigit() and name.endswith((".json", ".parquet")) for name in names) else None

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        """A pickled plan holds only the version, and so no credentials."""
        return DeltaLog, (self.path, self.version)

    def _load(self, version: int | None) -> DeltaTable:
        from deltalake import DeltaTable

        with self._reading(version):
            return DeltaTable(self.path, version, storage_options=storage_for(self.path).object_store_options())

    @contextmanager
    def _reading(self, version: int | None) -> Iterator[None]:
        """deltalake reads the log again for some questions, and by then a conversion may have removed it."""
        from deltalake.exceptions import DeltaError

        try:
            yield
        except (DeltaError, FileNotFoundError) as error:
            ends = (made.record() for made in Conversions.of(PathRef(self.path)).made if made.source == "delta")
            if version is not None and any(version <= end.closing_commit for end in ends):
                raise ConflictError(f"{self.path} was converted meanwhile.", code="conflict") from None
            raise TableError(f"{self.path}: the Delta log cannot be read: {error}", code="damaged_table") from None

    def transaction(self, application: str) -> int | None:
        """The number that this application's last commit carried."""
        with self._reading(self.version):
            return self.table.transaction_version(application)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(self.table.schema().to_arrow())

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each column's Spark type."""
        columns = {}
        for field in self.schema:
            columns[field.name] = str(field.type)
            with suppress(ValueError):
                columns[field.name] = type_name(field.type)
        return columns

    @property
    def special_features(self) -> frozenset[str]:
        """Those with which a table is more than the rows of its files."""
        return self.features - _PLAIN_FEATURES

    @property
    def has_column_mapping(self) -> bool:
        return maps_columns(self.properties)

    @cached_property
    def has_plain_files(self) -> bool:
        """Whether a file is just its Parquet rows, in a partition whose values we can spell as the log does."""
        return (
            self._has_plain_protocol
            and all(is_partition_type(self.columns[name]) for name in self.partition_by)
            and not any(locations.scheme_of(file.path) or file.partition.startswith("?") for file in self.files)
        )

    @property
    def has_rules(self) -> bool:
        """Whether Delta must check or compute something for each new row, or forbids removals."""
        return (
            any(key.startswith("delta.constraints.") for key in self.properties)
            or self.is_set("delta.appendOnly")
            or any(has_rule(field) for field in self.fields.values())
        )

    def is_computed(self, column: str) -> bool:
        """Whether Delta fills this column in by itself, as a generated or identity column."""
        return any(
            key.startswith(("delta.generationExpression", "delta.identity")) for key in self.fields[column]["metadata"]
        )

    def is_set(self, key: str) -> bool:
        return self.properties.get(key, "").lower() == "true"

    def physical_name(self, column: str) -> str:
        """What files and file actions call a column."""
        metadata = self.fields[column]["metadata"] if self.has_column_mapping and column in self.fields else {}
        return str(metadata.get(PHYSICAL_NAME, column))

    def physical_names(self, columns: Collection[str]) -> set[tuple[str, str]]:
        """Each of these columns and each field within them, by name and by physical name."""
        return set(name_pairs([self.fields[name] for name in columns if name in self.fields]))

    def partition_name(self, values: Mapping[str, str | None]) -> str:
        """The Hive folder name for these values. One that no folder could have starts with a question mark."""
        try:
            return "/".join(
                partition_folder([name], [value or None]).removesuffix(NULL_VALUE if value == "" else "")
                for name, value in values.items()
            )
        except DataError:
            return f"?{json.dumps(values)}"

    @cached_property
    def files(self) -> tuple[DeltaFile, ...]:
        with self._reading(self.version):
            actions = pa.table(self.table.get_add_actions(flatten=False))
        batch = self.physical_name(BATCH_COLUMN)

        # Only these few are converted: the bounds of other columns can lie outside what Python's types hold.
        def member(group: str, name: str) -> list[Any]:
            if group not in actions.column_names or actions[group].type.get_field_index(name) < 0:
                return [None] * len(actions)
            values = pc.struct_field(actions[group], [name])
            return list((values.cast(pa.string()) if pa.types.is_temporal(values.type) else values).to_pylist())

        def texts(name: str) -> Iterator[str | None]:
            # deltalake shows an empty string as null, but Spark tells them apart, as does the file's folder.
            empty = f"/{self.partition_name({name: ''})}/" if self.columns[name] == "string" else None
            for value, path in zip(member("partition", name), actions["path"].to_pylist(), strict=True):
                yield "" if value is None and empty and empty in f"/{unquote(path)}" else value_text(value)

        values = [texts(name) for name in self.partition_by]
        keys = list(zip(*values, strict=True)) if values else [()] * len(actions)
        names = {key: self.partition_name(dict(zip(self.partition_by, key, strict=True))) for key in set(keys)}
        described = zip(
            *(actions[name].to_pylist() for name in ("path", "size_bytes", "num_records")),
            member("deletion_vector", "cardinality"),
            *(map(_batch_key, member(group, batch)) for group in ("min", "max")),
            member("null_count", batch),
            keys,
            strict=True,
        )
        return tuple(
            DeltaFile(
                file_path(path),
                size,
                rows - (deleted or 0) if rows else 0,
                partition=names[key],
                is_counted=rows is not None,
                deleted_rows=deleted or 0,
                batch_range=(first, last) if first and last and nulls == 0 else None,
            )
            for path, size, rows, deleted, first, last, nulls, key in described
        )

    def location(self, path: str) -> str:
        """Where the file that the log calls `path` is."""
        return locations.absolute(path) if locations.scheme_of(path) else f"{self.path}/{path}"

    def rows_by_batch(self, path: str) -> Counter[str | None]:
        """Reads one file's `_batch` column. Rows that a deletion vector hides are counted too."""
        name, counts = self.physical_name(BATCH_COLUMN), Counter[str | None]()
        with storage_for(self.location(path)).open(self.location(path)) as source:
            parquet = open_in_microseconds(source)
            if name not in parquet.schema_arrow.names:
                counts[None] = parquet.metadata.num_rows
                return +counts
            for rows in parquet.iter_batches(1 << 20, columns=[name], use_threads=False):
                keys, numbers = pc.value_counts(rows[name]).flatten()
                counts.update(
                    dict(zip(map(_batch_key, keys.cast(pa.string()).to_pylist()), numbers.to_pylist(), strict=True))
                )
        return counts
