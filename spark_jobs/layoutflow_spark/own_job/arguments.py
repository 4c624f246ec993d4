"""Turns the arguments of `write_table` into a pipeline of one table, validated as a pipeline file is."""

from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from layoutflow.errors import PipelineError, nearest
from layoutflow.model.base import Location
from layoutflow.model.periods import Day, Hour, Period, start_of
from layoutflow.model.pipeline import InvalidPipelineError, Pipeline
from layoutflow.model.pipeline_file import field_problems
from layoutflow.model.table_ref import TableRef, parse_table_ref

STEP = "write_table"
MODES = ("replace", "replace_partitions", "append")

_SPARKS = "This is Spark's word."
_OTHER_MODES = {
    "overwrite": f'{_SPARKS} Say "replace", or "replace_partitions" for partitionOverwriteMode=dynamic.',
    **dict.fromkeys(
        ("error", "errorifexists", "default", "ignore"),
        f'{_SPARKS} Every mode here can be run again: say "replace", "replace_partitions", or "append" with batch=.',
    ),
    "merge": 'Only a pipeline can merge. Write the changes with mode="append", and read that table in a pipeline, '
    "as a source with format: table, into a table with mode: merge.",
}


class OwnJob(Pipeline):
    """Its one table is at `warehouse` itself, since that folder may have any name."""

    def table_ref(self, name: str) -> TableRef:
        return parse_table_ref(self.warehouse)


def pipeline_of(path: str | Path, settings: Mapping[str, Any], period: Period) -> Pipeline:
    """`settings` are keys of a table in a pipeline file. Raises PipelineError with every problem."""
    mode = settings["mode"]
    if mode not in MODES:
        advice = _OTHER_MODES.get(str(mode).lower()) or nearest(str(mode), MODES)
        raise PipelineError(f"mode: {mode!r} is not allowed. {advice}", code="bad_argument")
    table = _table_at(path)
    whole = {
        "name": "layoutflow_spark",
        "warehouse": "warehouse",
        "period": period.name,
        "timezone": period.timezone,
        # It stands for the frame, and is never opened. Validation assumes nothing of a table's batches or partitions.
        "sources": {"frame": {"format": "table", "path": "frame"}},
        "tables": {STEP: {"input": "frame", **settings}},
    }
    try:
        valid = Pipeline.model_validate(whole)
    except InvalidPipelineError as error:
        raise _refusal(error.problems) from None
    except ValidationError as error:
        raise _refusal(list(field_problems(error))) from None
    return OwnJob.model_construct(None, **(dict(valid) | {"warehouse": table.location}))


def batch_of(mode: str, batch: date | str | None, timezone: str, argument: str = "batch") -> tuple[Period, date]:
    """The length of the call's batch, and its start. Other modes than append run as of today."""
    if mode == "append" and batch is None:
        raise PipelineError(
            'mode="append" needs batch=, the day or hour that these rows are for, such as batch="2026-01-31". '
            "A rerun then replaces that batch, where a plain append would double its rows.",
            code="bad_argument",
        )
    if mode in MODES and mode != "append" and batch is not None:
        raise PipelineError(f'{argument}= is for mode="append". Say that mode, or take it out.', code="bad_argument")
    text = str(batch if batch is not None else datetime.now(Day(timezone).zone).date()).strip()
    period = (Day if len(text) <= len(Day.example) else Hour)(timezone)
    starts = period.parse_argument(argument, text)
    # Two calls within one hour would otherwise replace each other's rows unasked.
    given = start_of(text)
    is_within = isinstance(given, datetime) and (
        period.moment(given.replace(tzinfo=given.tzinfo or period.zone)) != period.moment(starts[0])
    )
    if is_within or len(starts) > 1:
        raise PipelineError(
            f"{argument}: {text!r} is not the start of one hour. A batch is a day or an hour, which a second call "
            f"replaces. Write it like {Day.example}, {Hour.example} or {Hour.example}+01:00.",
            code="bad_argument",
        )
    return period, starts[0]


def _table_at(path: str | Path) -> TableRef:
    try:
        table = parse_table_ref(path)
    except ValueError as error:
        raise PipelineError(f"path: {error}", code="bad_argument") from None
    if not (str(path).strip() and table.name and table.warehouse.rpartition(":/")[2].strip("/")):
        raise PipelineError(
            f"path: {str(path)!r} has no folder above it, where the table's records would go. Give a deeper path.",
            code="bad_argument",
        )
    if "=" in table.name:
        raise PipelineError(
            f"path: {table} is one partition. Give the table's folder, keep the column in the frame, "
            'and say mode="replace_partitions".',
            code="bad_argument",
        )
    return table


def _refusal(problems: list[tuple[Location, str]]) -> InvalidPipelineError:
    return InvalidPipelineError([(where[2:], what) for where, what in problems])
