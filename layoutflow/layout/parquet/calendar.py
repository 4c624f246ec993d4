"""Tells from a Parquet footer whether Spark stored old dates in the Julian calendar."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow.parquet as pq

SPARK_VERSION_KEY = b"org.apache.spark.version"
SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
LEGACY_DATES_KEY = b"org.apache.spark.legacyDateTime"
LEGACY_INT96_KEY = b"org.apache.spark.legacyINT96"
TIME_ZONE_KEY = b"org.apache.spark.timeZone"


class Calendar(NamedTuple):
    """Which values Spark converts from the Julian calendar as it reads a file, and in which time zone."""

    legacy_dates: bool = False
    """Dates, and timestamps other than INT96."""
    legacy_int96: bool = False
    time_zone: bytes | None = None

    @property
    def is_legacy(self) -> bool:
        return self.legacy_dates or self.legacy_int96


def calendar_of(footer_keys: Mapping[bytes, bytes], has_int96: bool) -> Calendar:
    """Spark changed calendars in 3.0, and for INT96 in 3.1. Before 2.4 it recorded its schema but not its version."""
    version = footer_keys.get(SPARK_VERSION_KEY, b"2" if SPARK_SCHEMA_KEY in footer_keys else b"")
    is_spark_2 = version.partition(b".")[0] == b"2"
    dates = is_spark_2 or LEGACY_DATES_KEY in footer_keys
    int96 = has_int96 and (is_spark_2 or version.startswith(b"3.0.") or LEGACY_INT96_KEY in footer_keys)
    return Calendar(dates, int96, footer_keys.get(TIME_ZONE_KEY) if dates or int96 else None)


def has_legacy_calendar(footer: pq.FileMetaData) -> bool:
    """Whether a date before 1582, or a time before 1900, means something else to Spark than to other readers."""
    has_int96 = any(column.physical_type == "INT96" for column in footer.schema)
    return calendar_of(footer.metadata or {}, has_int96).is_legacy
