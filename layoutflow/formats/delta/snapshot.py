"""A Delta table as of one version. Its log is the only truth about its files and schema."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from layoutflow.errors import TableError, cannot_compact
from layoutflow.formats.conversion_records import conversion_since, require_unconverted
from layoutflow.formats.delta import schema_changes, version_1
from layoutflow.formats.delta.commits import commits_since
from layoutflow.formats.delta.history import History
from layoutflow.formats.delta.log import DeltaFile, DeltaLog, commit_path
from layoutflow.formats.delta.records import claim_path, is_staged, records_folder
from layoutflow.formats.delta.staging import DeltaStaging, open_history
from layoutflow.formats.delta.statistics import delta_statistics
from layoutflow.formats.listing import Listing, PartitionFilter, is_selected, readable_footer
from layoutflow.formats.snapshot import BatchFiles, JavaClass, Snapshot, TableFormat, first_data_file
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.layout.parquet.survey import read_kinds
from layoutflow.layout.parquet.table_schema import shared_schema
from layoutflow.model.table_ref import TableRef
from layoutflow.sizes import GIB
from layoutflow.spark_releases import installed_release
from layoutflow.stores.registry import storage_for


@dataclass(frozen=True)
class DeltaSnapshot(Snapshot):
    log: DeltaLog | None
    """None before the first commit, and after someone removed the log."""
    history: History

    # A stream or change feed takes every removed file for deleted rows, unless its commit changes no data at all.
    format_name, compacts_in_commit, is_read_by_file = "delta", False, False
    file_statistics = delta_statistics
    least_partition_bytes = GIB

    @classmethod
    def open(cls, table: TableRef, may_write: bool) -> DeltaSnapshot:
        log, history = open_history(table.location, may_write)
        is_pending = not may_write and any(
            (record.side_add or record.side_remove) and is_staged(table.location, record) for record in history.applied
        )
        return cls(table, history.state, is_pending, log, history)

    @property
    def exists(self) -> bool:
        return self.log is not None

    @property
    def version(self) -> int:
        """The Delta version; -1 without a log."""
        return self.log.version if self.log else -1

    @property
    def files(self) -> Sequence[DeltaFile]:
        return self.log.files if self.log else ()

    @property
    def commit_id(self) -> str:
        return f"{self.log and self.log.id}:{self.version}"

    @property
    def commit_file(self) -> str:
        return commit_path(self.path, self.version)

    @property
    def schema(self) -> pa.Schema | None:
        return self.log.schema if self.log else None

    @property
    def has_plain_files(self) -> bool:
        return self.log is None or self.log.has_plain_files

    @property
    def is_clustered(self) -> bool:
        return self.log is not None and "clustering" in self.log.features

    @property
    def written_columns(self) -> Mapping[str, str]:
        """The columns that our last commit wrote."""
        return self.state.description.columns if self.state.description else {}

    def listing(self, wanted: PartitionFilter, written_in: int | None = None) -> Listing:
        if (log := self.log) is None:
            return Listing({})
        storage = storage_for(self.path)
        live = [file for file in log.files if is_selected(file.folder, wanted)]
        sizes = {found.path: found.size for found in storage.walk(self.path)}

        def count_rows(file: DeltaFile) -> int | None:
            path = log.location(file.path)
            if file.is_counted and sizes.get(path) == file.bytes:
                return file.rows
            footer = readable_footer(storage_for(path), path)
            return None if footer is None else int(footer.num_rows) - file.deleted_rows

        partitions, unreadable = defaultdict(list), []
        for file, rows in zip(live, storage.each(count_rows, live), strict=True):
            unreadable += [file.path] if rows is None else []
            partitions[file.folder].append(file if rows == file.rows else replace(file, rows=rows or 0))
        require_unconverted(self.ref, self.state)
        return Listing(dict(partitions), unreadable)

    def has_later_commit(self) -> bool:
        is_logged = storage_for(self.path).info(commit_path(self.path, self.version + 1)) is not None
        return is_logged or conversion_since(self.ref, self.state) is not None

    def was_redefined_since(self) -> bool:
        """Whether a later commit has changed the schema, the properties or the protocol."""
        latest = DeltaLog.at(self.path)
        return latest is None or any(commit.changes_definition for commit in commits_since(latest, self.version))

    def has_changed_under(self, files: Collection[DataFile]) -> bool:
        # A reader keeps to its version, for as long as there is a log.
        return conversion_since(self.ref, self.state) is not None

    def files_of(self, batches: Collection[str]) -> BatchFiles:
        found, keys, wanted = BatchFiles(set(), set()), sorted(batches), set(batches)
        for file in self.files:
            first, last = file.batch_range or ("", "~")
            if bisect_left(keys, first) < bisect_right(keys, last):
                held = self._batches_or_none(file)
                if not held.isdisjoint(wanted):
                    (found.whole if held <= wanted else found.shared).add(file)
        return found

    def batches_in(self, file: DataFile) -> Collection[str]:
        assert isinstance(file, DeltaFile)
        return list(filter(None, self._batches_or_none(file)))

    def _batches_or_none(self, file: DeltaFile) -> set[str | None]:
        assert self.log
        first, last = file.batch_range or ("", "~")
        return {first} if first == last else set(self.log.rows_by_batch(file.path))

    def rows_outside(self, file: DataFile, batches: Collection[str]) -> int:
        assert self.log
        counts = self.log.rows_by_batch(file.path)
        return min(file.rows, sum(count for key, count in counts.items() if key not in batches))

    def foreign_file(self, writer_name: str) -> str | None:
        if self.state.description:
            return None
        if self.log:
            is_ours = self.log.transaction(writer_name) is not None or version_1.OWNER_PROPERTY in self.log.properties
            return None if is_ours else "_delta_log"
        return None if storage_for(self.path).info(claim_path(self.path)) else first_data_file(self.path)

    def staging(self) -> DeltaStaging:
        return DeltaStaging(self.ref, self.log, self.history)

    def can_rewrite(self, files: Collection[DataFile]) -> bool:
        paths = {file.path for file in files}
        return self.has_plain_files and not any(file.deleted_rows and file.path in paths for file in self.files)

    def require_replaceable(self, files: Collection[DataFile], not_bucketed: bool) -> None:
        for folder in () if self.can_rewrite(files) else {file.folder for file in files}:
            if "" in partition_values(folder).values():
                reason = f"only Delta's OPTIMIZE can rewrite its files, and that would make the value in {folder} null"
                raise cannot_compact(self.path, f"{reason}. Give those rows another value", code="cannot_keep_schema")

    def takes_files(self, columns: Mapping[str, str], partition_by: Sequence[str]) -> bool:
        return self.log is None or (
            self.log.has_plain_files
            and not self.log.has_rules
            and (list(self.log.columns.items()), self.log.partition_by) == (list(columns.items()), tuple(partition_by))
        )

    def can_copy_rows(self, files: Collection[DataFile], columns: Mapping[str, str]) -> bool:
        """Not under a change feed, which would show the copied rows as deleted and inserted."""
        return self.log is None or (
            self.takes_files(columns, self.log.partition_by)
            and self.can_rewrite(files)
            and not self.log.is_set("delta.enableChangeDataFeed")
            and self._fit_schema(files)
        )

    def _fit_schema(self, files: Collection[DataFile]) -> bool:
        """Others may have rewritten our files, in a way that only Delta's reader takes rightly."""
        assert self.log
        kinds = {kind for _, kind in read_kinds(self.path, list(files))}
        return shared_schema(kinds, self.log.schema, self.log.partition_by) is not None

    def require_writable(self, columns: Mapping[str, str], partition_by: Sequence[str], rebuild: bool) -> None:
        if not (self.log and self.log.has_column_mapping):
            schema_changes.require_valid_names(columns)
        stored = self.state.description
        if self.log is None or rebuild:
            return
        before, is_replaced = self.written_columns, stored is not None and stored.is_replaced_whole
        if self.state.lost_batches:
            # A RESTORE also undoes our own changes to the schema, which the next write makes again if it can.
            if is_replaced:
                return
            before = {name: kind for name, kind in before.items() if name in self.log.columns}
        # A table that is replaced whole may get other partitions, so it is compared with those that we last wrote.
        partition_by = stored.layout.partition_by if stored and is_replaced else partition_by
        schema_changes.require_as_we_left_it(self.log, before, columns, partition_by)

    def require_batches(self) -> None:
        for file in self.files:
            # The rows without a batch may be the very ones that a deletion vector hides.
            if self.log and not (file.batch_range or file.deleted_rows) and None in self.log.rows_by_batch(file.path):
                raise TableError(
                    f"{self.path} has rows whose {BATCH_COLUMN} is null, in {file.path}, so the tables that take it in "
                    f"batch by batch would miss them. Set their {BATCH_COLUMN} to a period's start, or delete them.",
                    code="rows_without_batch",
                )


def _is_delta(table: TableRef) -> bool:
    path, storage = table.location, storage_for(table.location)
    return storage.is_folder(f"{path}/_delta_log") or storage.is_folder(records_folder(path))


DELTA = TableFormat(
    DeltaSnapshot.format_name,
    holds=_is_delta,
    open=DeltaSnapshot.open,
    packages=(installed_release().delta,),
    spark_conf={
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "2",
    },
    conditional_put=JavaClass(
        "layoutflow.ConditionalLogStore",
        Path(__file__).with_name("ConditionalLogStore.java"),
        jar_name="layoutflow-log-store",
        setting="spark.delta.logStore.{scheme}.impl",
    ),
)
