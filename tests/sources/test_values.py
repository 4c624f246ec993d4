import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from layoutflow.errors import DataError

COMMA = {"decimal_separator": ","}
POINT = {"decimal_separator": "."}
BERLIN = {"timezone": "Europe/Berlin"}
DAY = date(2026, 4, 13)


def utc(*fields):
    return datetime(*fields, tzinfo=UTC)


@pytest.fixture
def read_value(read):
    """Reads `text` alone, and beside a bad value, which takes its column off the fast path."""

    def read_value(kind, text, settings):
        alone, beside = (read(f'v\n"{text}"\n{more}', columns={"v": kind}, **settings) for more in ("", "?\n"))
        assert (beside.rows, beside.raw_rejects) == (alone.rows, [*alone.raw_rejects, "?"])
        return alone

    return read_value


@pytest.mark.parametrize(
    ("kind", "text", "settings", "expected"),
    [
        ("int", " +007 ", {}, 7),
        ("int", "\N{MINUS SIGN}3.0", {}, -3),
        ("int", "1e3", {}, 1000),
        ("bigint", "1.23456789012E+11", {}, 123456789012),
        ("double", "4.41237E+15", {}, 4.41237e15),
        ("int", "1,234,567", {}, 1234567),
        ("int", "1 234", {}, 1234),
        ("int", "1,234", POINT, 1234),
        ("int", "1.234", COMMA, 1234),
        ("int", " - ", {"null_values": "-"}, None),
        ("tinyint", "-128", {}, -128),
        ("bigint", "9223372036854775807", {}, 2**63 - 1),
        ("decimal(10,2)", "12,50", COMMA, Decimal("12.5")),
        ("decimal(10,2)", "1.234,5", COMMA, Decimal("1234.5")),
        ("decimal(10,2)", "1,234.500", {}, Decimal("1234.5")),
        ("decimal(2,2)", ".5", {}, Decimal("0.5")),
        ("decimal(38,0)", "9" * 38, {}, Decimal("9" * 38)),
        ("double", "1.5E-3", {}, 0.0015),
        ("double", "-Infinity", {}, -math.inf),
        ("boolean", "Yes", {}, True),
        ("boolean", "FALSE", {}, False),
        *[
            ("date", text, {}, DAY)
            for text in (
                *("2026-04-13", "2026/4/13", "20260413", "13.04.2026", "4/13/2026", "13-APR-2026"),
                *("April 13th, 2026", "2026-04-13 00:00:00"),
            )
        ],
        ("date", "03/04/2026", {"date_format": "%d/%m/%Y"}, date(2026, 4, 3)),
        ("date", "03/04/26", {"date_format": "MM/dd/yy"}, date(2026, 3, 4)),
        ("date", "2026-03-04", {"date_format": "%Y-%d-%m"}, date(2026, 4, 3)),
        ("date", "0001-01-01", {}, date.min),
        ("timestamp", "2026-04-13T10:00:00.5+05:30", BERLIN, utc(2026, 4, 13, 4, 30, 0, 500000)),
        ("timestamp", "2026-04-13 10:00:00 UTC", BERLIN, utc(2026, 4, 13, 10)),
        ("timestamp", "2026-04-13 10:00:00", BERLIN, utc(2026, 4, 13, 8)),
        ("timestamp", "2026-04-13", BERLIN, utc(2026, 4, 12, 22)),
        ("timestamp", "2050-07-01 12:00:00", BERLIN, utc(2050, 7, 1, 10)),
        ("timestamp", "2026-10-25 02:30:00", BERLIN | {"repeated_times": "earlier"}, utc(2026, 10, 25, 0, 30)),
        ("timestamp", "2026-10-25 02:30:00", BERLIN | {"repeated_times": "later"}, utc(2026, 10, 25, 1, 30)),
        ("timestamp", "13/Apr/2026:10:00:00 -0700", {}, utc(2026, 4, 13, 17)),
        ("timestamp", "Mon, 13 Apr 2026 10:00:00 GMT", {}, utc(2026, 4, 13, 10)),
        ("timestamp", "4/13/2026 12:05 AM", {}, utc(2026, 4, 13, 0, 5)),
        ("timestamp", "03/04/2026 1:05 pm", {"date_format": "%d/%m/%Y"}, utc(2026, 4, 3, 13, 5)),
        ("timestamp", "03.04.2026 10h05", {"timestamp_format": "dd.MM.yyyy HH'h'mm"}, utc(2026, 4, 3, 10, 5)),
        ("timestamp", "2026-04-13 10:00:00.123456000", {}, utc(2026, 4, 13, 10, 0, 0, 123456)),
        ("timestamp", "2026-04-13 10:00:00.0000019", {"nanoseconds": "truncate"}, utc(2026, 4, 13, 10, 0, 0, 1)),
        (
            "timestamp",
            "1767225600.25",
            BERLIN | {"timestamp_format": "epoch_seconds"},
            utc(2026, 1, 1, 0, 0, 0, 250000),
        ),
        ("timestamp", "0", {"timestamp_format": "epoch_millis"}, utc(1970, 1, 1)),
        ("timestamp", "-1000", {"timestamp_format": "epoch_millis"}, utc(1969, 12, 31, 23, 59, 59)),
        ("timestamp", "1767225600000001000", {"timestamp_format": "epoch_nanos"}, utc(2026, 1, 1, 0, 0, 0, 1)),
        ("timestamp_ntz", "2026-03-29 02:30:00", BERLIN, datetime(2026, 3, 29, 2, 30)),
    ],
)
def test_a_value_is_read_exactly(read_value, kind, text, settings, expected):
    assert read_value(kind, text, settings).rows == [(expected,)]


@pytest.mark.parametrize(
    ("kind", "text", "settings"),
    [
        ("int", "1.5", {}),
        ("int", "2147483648", {}),
        ("int", "1,23", POINT),
        ("int", "NA", {}),
        ("tinyint", "0xFF", {}),
        ("bigint", "4.41237E+15", {}),
        ("bigint", "1E+11", {}),
        ("decimal(20,0)", "4,41237E+15", COMMA),
        ("timestamp", "1767225600", {"timestamp_format": "epoch_millis"}),
        ("timestamp", "1767225600000", {"timestamp_format": "epoch_micros"}),
        ("timestamp", "1767225600000", {"timestamp_format": "epoch_nanos"}),
        ("decimal(10,2)", "0.125", {}),
        ("decimal(10,2)", "123456789", {}),
        ("decimal(10,2)", "12.50", COMMA),
        ("decimal(10,2)", str(2**128 + 1), {}),
        ("decimal(38,10)", "9" * 30, {}),
        ("double", "1e999", {}),
        ("double", "1e-999", {}),
        ("float", "1" + "0" * 40, {}),
        ("boolean", "2", {}),
        ("date", "2026-02-30", {}),
        ("date", "0000-01-01", {}),
        ("date", "2026-04-13 10:00", {}),
        ("date", "04/13/2026", {"date_format": "%d/%m/%Y"}),
        ("timestamp", "2026-04-13 24:00:00", {}),
        ("timestamp", "2026-04-13 10:00:00 EST", {}),
        ("timestamp", "2026-04-13 10:00:00.1234567", {}),
        ("timestamp", "2026-03-29 02:30:00", BERLIN),
        ("timestamp", "1767225600000", {"timestamp_format": "epoch_seconds"}),
        ("timestamp_ntz", "2026-04-13T10:00:00+02:00", {}),
    ],
)
def test_a_value_that_would_change_rejects_its_row(read_value, kind, text, settings):
    outcome = read_value(kind, text, settings)
    assert (outcome.rows, outcome.raw_rejects) == ([], [f'"{text}"'])


@pytest.mark.parametrize(
    ("kind", "text", "setting"),
    [
        ("int", "1,234", "decimal_separator"),
        ("int", "1.000", "decimal_separator"),
        ("double", "1.234,5", "decimal_separator"),
        ("date", "03/04/2026", "date_format"),
        ("date", "13/04/26", "date_format"),
        ("timestamp", "03/04/2026 10:00", "timestamp_format"),
        ("timestamp", "1767225600", "timestamp_format"),
        ("timestamp", "2026-10-25 02:30:00", "repeated_times"),
    ],
)
def test_an_ambiguous_value_stops_and_names_the_setting(read_value, kind, text, setting):
    with pytest.raises(DataError, match=rf"data\.csv: column 'v': .*'{text}'.*{setting}"):
        read_value(kind, text, BERLIN)


def test_each_column_may_have_its_own_format(read):
    outcome = read(
        "us,uk,iso,s,ms\n03/04/2026,03/04/2026,2026-04-13,1767225600,1767225600000\n",
        columns={"us": "date", "uk": "date", "iso": "date", "s": "timestamp", "ms": "timestamp"},
        date_format={"us": "MM/dd/yyyy", "uk": "%d/%m/%Y"},
        timestamp_format={"s": "epoch_seconds", "ms": "epoch_millis"},
    )
    assert outcome.rows == [(date(2026, 3, 4), date(2026, 4, 3), DAY, utc(2026, 1, 1), utc(2026, 1, 1))]
