"""Compares the columns that a step writes with those in the log, where others may have changed them."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from layoutflow.errors import PipelineError, TableError
from layoutflow.formats.delta.log import DeltaLog

_NEEDS_COLUMN_MAPPING = re.compile(r"[ ,;{}()\n\t=]")


class SchemaChanges(NamedTuple):
    """How the log's columns differ from those of a write. Like Spark, this ignores the case of names."""

    added: list[str]
    """Written, and not in the log."""
    retyped: list[str]
    """In both with different types, except where someone widened ours."""
    dropped: list[str]
    """In the log because we wrote them, and no longer written."""
    foreign: list[str]
    """In the log because someone else added them."""


def schema_changes(log: DeltaLog, written_before: Mapping[str, str], columns: Mapping[str, str]) -> SchemaChanges:
    stored = {name.lower(): kind for name, kind in log.columns.items()}
    written, before = {name.lower() for name in columns}, {name.lower() for name in written_before}
    is_widening = any(feature.startswith("typeWidening") for feature in log.features)
    return SchemaChanges(
        added=[name for name in columns if name.lower() not in stored],
        retyped=[
            name
            for name, kind in columns.items()
            if stored.get(name.lower(), kind) != kind and not (is_widening and written_before.get(name) == kind)
        ],
        dropped=[name for name in log.columns if name.lower() in before - written],
        foreign=[name for name in log.columns if name.lower() not in before | written],
    )


def require_valid_names(columns: Mapping[str, str]) -> None:
    for name, kind in columns.items():
        for part in (name, *re.findall(r"`((?:[^`]|``)*)`", kind)):
            if _NEEDS_COLUMN_MAPPING.search(part):
                raise PipelineError(
                    f"A Delta column cannot be named {part!r}, with a space or one of ,;{{}}()= in it. "
                    "Give it another name with clean.rename.",
                    code="bad_column_name",
                )


def require_as_we_left_it(
    log: DeltaLog, written_before: Mapping[str, str], columns: Mapping[str, str], partition_by: Sequence[str]
) -> None:
    """Raises where someone else has dropped, renamed or retyped a column of ours, or changed the partitions."""
    changes = schema_changes(log, written_before, columns)
    found = [f"column {name!r} was dropped or renamed" for name in changes.added if name in written_before]
    found += [
        f"column {name!r} is {kind} there, and this step writes {columns[name]}"
        for name in changes.retyped
        for stored_name, kind in log.columns.items()
        if stored_name.lower() == name.lower() and kind != written_before.get(name)
    ]
    if tuple(partition_by) != log.partition_by:
        found.append(f"it is partitioned by {list(log.partition_by)}, not {list(partition_by)}")
    if found:
        raise TableError(
            f"Someone else has changed {log.path}: {'; '.join(found[:3])}. Nothing was written. "
            "Undo that, or change the pipeline to match and run once with --rebuild.",
            code="table_altered",
        )
