"""Delta's half of a conversion."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from layoutflow.errors import TableError
from layoutflow.formats.conversion_records import Conversion, Conversions
from layoutflow.formats.converter import Converter, Opening
from layoutflow.formats.delta import leftovers
from layoutflow.formats.delta.commits import TAG_PREFIX, read_commit
from layoutflow.formats.delta.log import DeltaLog, commit_path
from layoutflow.formats.delta.plain_state import plain_state
from layoutflow.formats.delta.schema_changes import require_valid_names
from layoutflow.formats.delta.snapshot import DeltaSnapshot
from layoutflow.formats.delta.staging import Stamp, write_commit
from layoutflow.formats.delta.statistics import delta_statistics
from layoutflow.formats.records import Description, Record
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.table_state import TableState
from layoutflow.layout.data_file import BATCH_COLUMN, DataFile
from layoutflow.layout.hive_paths import partition_values
from layoutflow.layout.parquet.row_groups import open_in_microseconds
from layoutflow.layout.parquet.survey import read_kinds
from layoutflow.layout.parquet.table_schema import shared_schema
from layoutflow.model.column_types import to_schema
from layoutflow.model.table_ref import TableRef
from layoutflow.stores.registry import storage_for, table_storage_for

_CLOSED = "layoutflowConverted"
"""A writer feature that no writer knows, so that all of them refuse the table while readers go on."""
_WRITER_VERSION_WITH_FEATURES = 7


class DeltaConverter(Converter):
    def hand_over(self, table: Snapshot) -> TableState:
        return plain_state(_log_of(table), table.state)

    def next_commit(self, table: Snapshot) -> int:
        return _log_of(table).version + 1

    def close(self, table: Snapshot, name: str) -> None:
        """Written by hand, since deltalake sets no feature that it does not know."""
        log = _log_of(table)
        before = log.table.protocol()
        protocol = {
            "minReaderVersion": before.min_reader_version,
            "minWriterVersion": _WRITER_VERSION_WITH_FEATURES,
            "writerFeatures": [*sorted(log.features), _CLOSED],
            **({} if before.reader_features is None else {"readerFeatures": before.reader_features}),
        }
        info = {"timestamp": int(time.time() * 1000), "operation": "CONVERT", "userMetadata": TAG_PREFIX + name}
        content = "\n".join(map(json.dumps, ({"commitInfo": info}, {"protocol": protocol})))
        with suppress(FileNotFoundError):  # A rival conversion is clearing the log away.
            table_storage_for(table.path).create(commit_path(table.path, log.version + 1), content.encode())

    def name_in(self, table: TableRef, commit: int) -> str | None:
        found = read_commit(table.location, commit)
        return (found.tag or "") if found else None

    def clear(self, conversion: Conversion) -> None:
        leftovers.clear(conversion)

    def clear_late_commits(self, conversion: Conversion) -> None:
        leftovers.clear_late_commits(conversion)

    def require_fit(self, table: TableRef, state: TableState) -> None:
        assert state.description
        require_valid_names(state.description.columns)
        for path, reason in _misfits(table.location, state.description, state.files):
            raise TableError(
                f"{table} cannot become Delta: {path} {reason}. Rebuild it before you change the format.",
                code="files_need_rewrite",
            )

    def opening(self, conversion: Conversion, state: TableState) -> Opening:
        """The first commit is made as any of ours, but in a scratch folder."""
        path = conversion.table.location

        def statistics_of(file: DataFile) -> str:
            with storage_for(path).open(f"{path}/{file.path}") as source:
                parquet = open_in_microseconds(source)
                return delta_statistics(parquet.metadata, parquet.schema_arrow)

        paths = [file.path for file in state.files]
        statistics = dict(zip(paths, storage_for(path).each(statistics_of, state.files), strict=True))
        record = Record(staging=conversion.name, add=state.files, description=state.description)
        version = _first_version(conversion)
        with TemporaryDirectory() as scratch:
            write_commit(scratch, None, record, statistics, Stamp(TAG_PREFIX + conversion.name, conversion.name))
            log, kinds = DeltaLog(scratch), ["json"]
            if version:
                # A log that starts later looks like one whose early commits were cleaned away.
                log.table.create_checkpoint()
                kinds.insert(0, "checkpoint.parquet")
            files = {
                f"_delta_log/{version:020d}.{kind}": Path(scratch, f"_delta_log/{0:020d}.{kind}").read_bytes()
                for kind in kinds
            }
        return Opening(files, f"{log.id}:{version}")


def _misfits(path: str, description: Description, files: Sequence[DataFile]) -> Iterator[tuple[str, str]]:
    """The files that Delta would read wrongly, as another job or an unfinished relayout may leave them, and why."""
    partition_by, schema = description.layout.partition_by, to_schema(description.columns)
    for file in files:
        if tuple(partition_values(file.folder)) != partition_by:
            yield file.path, f"is not partitioned by {list(partition_by)}"
    for kind, example in {kind: file for file, kind in read_kinds(path, files)}.items():
        names = {*partition_by, *(column.name for column in kind.head.schema.children)}
        if description.keeps_batches and BATCH_COLUMN not in names:
            yield example.path, f"lacks the column {BATCH_COLUMN}"
        for name in sorted(names & description.former_names.keys() - description.columns.keys()):
            yield example.path, f"has a column under its former name, {name!r}"
        if shared_schema([kind], schema, partition_by) is None:
            yield example.path, "has a type or a calendar that is not the table's"


def _first_version(conversion: Conversion) -> int:
    """Lies apart from the versions of the table's earlier logs, which slow processes may still write or delete."""
    earlier = [other for other in Conversions.of(conversion.table).made if other.source == conversion.target]
    return max((other.record().closing_commit + 2 for other in earlier), default=0)


def _log_of(table: Snapshot) -> DeltaLog:
    assert isinstance(table, DeltaSnapshot) and table.log
    return table.log
