"""Writes a DataFrame as a table of ours."""

import time
import uuid
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.audit.inspection import audit_run
from layoutflow.audit.text import failure_message
from layoutflow.errors import AuditError, DataError
from layoutflow.formats.retry import retry_on_conflict
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.checks import Checks
from layoutflow.model.expressions import constant
from layoutflow.model.layout import AuditLimits, Layout
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import Format
from layoutflow.results import AuditResult, RunReport
from layoutflow_spark.checks.for_table import with_checks
from layoutflow_spark.checks.verdict import warnings_of
from layoutflow_spark.engine import Engine
from layoutflow_spark.own_job.arguments import STEP, batch_of, pipeline_of
from layoutflow_spark.own_job.planning import plan_call, with_rows
from layoutflow_spark.own_job.session import (
    borrowed,
    path_as_spark_takes_it,
    require_fit_session,
    session_of,
    time_zone_of,
)
from layoutflow_spark.run.maintenance import maintain
from layoutflow_spark.run.new_rows import NewRows
from layoutflow_spark.run.publish import staging_for
from layoutflow_spark.run.step_inputs import StepInputs
from layoutflow_spark.run.table_write import write_new_rows
from layoutflow_spark.transforms.chain import columns_of, distributed
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import change_spec, table_columns


def write_table(
    frame: DataFrame,
    path: str | Path,
    *,
    mode: str,
    layout: Layout | Mapping[str, Any] | None = None,
    batch: date | str | None = None,
    format: Format | None = None,
    checks: Checks | Mapping[str, Any] | None = None,
    audit: AuditLimits | Mapping[str, Any] | None = None,
    allow_empty: bool = False,
) -> AuditResult:
    """Writes the frame to the table at `path` in one commit, and returns the table's audit.

    `mode` is "replace", "replace_partitions" for just the partitions that the frame has rows for, or "append" with the
    day or hour as `batch`, which a rerun replaces. The other arguments are a pipeline file's keys of those names.
    `mode` has no default, since Spark's "overwrite" is either of the first two, by a setting of the session.
    A failed check or a blocking finding raises a LayoutflowError.
    """
    spark = session_of(frame)
    period, start = batch_of(mode, batch, time_zone_of(spark))
    settings = {"layout": layout, "mode": mode, "format": format, "checks": checks, "audit": audit}
    pipeline = pipeline_of(path_as_spark_takes_it(spark, path), settings | {"allow_empty": allow_empty}, period)
    require_fit_session(spark, pipeline.table_ref(STEP).location, pipeline.tables[STEP].format)
    _require_distinct_names(frame)
    if batch is not None:
        frame = frame.drop(BATCH_COLUMN).withColumn(BATCH_COLUMN, F.expr(constant(start)))
    with borrowed(spark) as engine:
        report = retry_on_conflict(lambda: _write(engine, pipeline, start, frame))
    result = audit_run(pipeline, STEP, report)
    if not result.passed:
        raise AuditError(failure_message(result), code="audit_failed")
    return result


def _write(engine: Engine, pipeline: Pipeline, start: date, frame: DataFrame) -> RunReport:
    """One attempt. It computes the frame once, and all its checks and files are of those rows."""
    started, produced = time.monotonic(), columns_of(frame)
    change = plan_call(pipeline, start, produced)
    with staging_for(change) as staging, engine.held:
        columns = table_columns(change, produced)
        exchange = exchange_for(engine, with_checks(change_spec(change, columns, staging.path), change, columns))
        exchange.add_frame(distributed(frame, change.table.layout))
        change = with_rows(change, exchange.totals)
        inputs = StepInputs(engine, change, staging.path)
        inputs.read_counts.read[""] = exchange.totals.row_count
        outcome = write_new_rows(inputs, NewRows(columns, exchange), staging)
    details: dict[str, Any] = dict(outcome) | {
        "version": outcome.version if change.target.compacts_in_commit else maintain(engine, change),
        "findings": (*outcome.findings, *warnings_of(outcome.checks)),
        "seconds": time.monotonic() - started,
    }
    return RunReport.of(uuid.uuid4().hex, STEP, change.periods, "committed", change.summary, **details)


def _require_distinct_names(frame: DataFrame) -> None:
    names = [name.lower() for name in frame.columns]
    if repeated := [name for name in frame.columns if names.count(name.lower()) > 1]:
        raise DataError(
            f"The frame has the column {repeated[0]!r} twice, which no reader could tell apart. Drop or rename one.",
            code="ambiguous_column",
        )
