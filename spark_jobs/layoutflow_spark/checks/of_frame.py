"""Looks at rows that go to a format's own writer, and so pass through no exchange."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from layoutflow_spark.checks.passing_rows import observing
from layoutflow_spark.checks.spec import CheckSpec, Observed
from layoutflow_spark.collecting import collected
from layoutflow_spark.read.scans import Rows
from layoutflow_spark.sql_text import column
from layoutflow_spark.tasks import map_frame


def observe_frame(spec: CheckSpec, frame: DataFrame, is_small: bool) -> list[Observed]:
    """Only the columns that the checks need leave the JVM."""
    spec = replace(spec, schema=spec.schema_of([*spec.naming, *spec.needed]))
    frame = frame.select(*map(column, spec.schema.names))
    if is_small and (found := collected(frame)):
        return [_observe(spec, found[1])]
    return map_frame(partial(_observe, spec), frame)[1]


def _observe(spec: CheckSpec, batches: Iterable[pa.RecordBatch]) -> Observed:
    found: list[Observed] = []
    deque(observing(spec, map(Rows, batches), found), maxlen=0)
    return Observed.of(found)
