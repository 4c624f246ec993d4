"""Partition values come back as they went in, in any reader, locale and time zone, or are refused."""

import os
import subprocess
import sys
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow.errors import DataError
from layoutflow.formats.staging import Staging
from layoutflow_spark import read_table

PIPELINE = """
sources: {raw: {path: in.parquet, format: parquet}}
tables:
  parts: {input: raw, layout: {partition_by: [part]}}
  again: {input: parts}
"""
TEXTS = [
    *("01", "1", "1.0", "é", "日本", "a b", " a ", "a/b", "a=b", "a+b", "100%", "%41", "a:b", "*?[x]{y}", "a\\b"),
    *("'\"#", "a\nb", "..", "_x", ".x", "NULL", "null", "A", "a", "x._COPYING_", "a,b&c;<d>|", None),
]


def write(project, values):
    project.declare(PIPELINE).deliver("in.parquet", {"id": range(len(values)), "part": values})
    project.run()
    return str(project.warehouse / "parts")


@pytest.mark.parametrize(
    "values",
    [
        TEXTS,
        ["01", "1"],
        [-1, 0, 2**62, None],
        [True, False, None],
        [date(1, 1, 1), date(9999, 12, 31), None],
        [Decimal("-0.50"), Decimal("100.00"), None],
    ],
)
def test_values_keep_their_stored_type(project, values):
    write(project, values)
    assert project.rows("again", "id, part") == list(enumerate(values))


def test_other_readers_get_the_same_texts_with_their_defaults(project):
    path = write(project, TEXTS)
    assert project.rows("parts", "id, part") == list(enumerate(TEXTS))
    assert pl.read_parquet(path).sort("id")["part"].to_list() == TEXTS
    assert {row["id"]: row["part"] for row in pq.read_table(path).to_pylist()} == dict(enumerate(TEXTS))


@pytest.mark.jvm
def test_spark_gets_the_same_texts(project, spark):
    path = write(project, TEXTS)
    for frame in (spark.read.parquet(path), read_table(spark, path)):
        assert [row.part for row in frame.orderBy("id").collect()] == TEXTS


@pytest.mark.jvm
@pytest.mark.parametrize("values", [["01", "1"], pa.array([], pa.string())])
def test_the_stored_schema_serves_where_spark_would_guess_or_fail(project, spark, values):
    frame = read_table(spark, write(project, values))
    assert dict(frame.dtypes)["part"] == "string"
    assert sorted(row.part for row in frame.collect()) == list(values)


@pytest.mark.parametrize("value", ["", "__HIVE_DEFAULT_PARTITION__", "a\0b", "x" * 300, "é" * 130])
def test_a_value_that_would_not_come_back_is_refused_before_writing(project, value):
    write(project, ["fine"])
    with pytest.raises(DataError, match="Partition column 'part'"):
        write(project, ["other", value])
    assert project.rows("parts", "part") == [("fine",)]


def test_values_that_differ_only_in_case_are_refused_on_a_disk_that_folds_case(project, monkeypatch):
    monkeypatch.setattr(Staging, "folds_case", True)
    with pytest.raises(DataError, match="one folder on this disk"):
        write(project, ["a", "A"])


@pytest.mark.jvm
def test_the_command_keeps_accents_and_days_in_any_locale_and_zone(project):
    project.declare("""
        timezone: America/New_York
        sources: {raw: {path: "entrée/*.parquet", format: parquet}}
        tables:
          parts: {input: raw, layout: {partition_by: [part]}}
          again: {input: parts, clean: {derive: {day: to_date(ts)}}, layout: {partition_by: [part]}}
    """)
    project.deliver("entrée/é.parquet", {"part": ["é", "e"], "ts": [datetime(2026, 1, 2, 3, tzinfo=UTC)] * 2})
    hostile = {"LANG": "C", "LC_ALL": "C", "TZ": "Pacific/Kiritimati"}
    command = [Path(sys.executable).with_name("layoutflow"), "run", project.file]
    done = subprocess.run(command, env=os.environ | hostile, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert project.rows("again", "part, day") == [("e", date(2026, 1, 1)), ("é", date(2026, 1, 1))]


@pytest.mark.jvm
def test_only_the_pipelines_zone_decides_a_rows_day(project):
    project.declare("""
        timezone: Europe/Berlin
        sources: {raw: {path: in.csv, format: csv, columns: {ts: timestamp}}}
        tables: {hours: {input: raw, clean: {derive: {day: to_date(ts)}}, layout: {partition_by: [day]}}}
    """)
    starts = (datetime(2026, 3, 28, tzinfo=UTC), datetime(2026, 10, 24, tzinfo=UTC))
    hours = [((start + timedelta(hours=hour)).isoformat(),) for start in starts for hour in range(72)]
    project.deliver("in.csv", [*hours, ("2026-06-01 00:10:00",), ("2026-06-01 23:50:00",)], "ts")
    project.run()
    counts = Counter(str(day) for (day,) in project.rows("hours", "day"))
    assert (counts["2026-03-29"], counts["2026-10-25"], counts["2026-06-01"]) == (23, 25, 2)
