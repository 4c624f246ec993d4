from datetime import UTC, datetime

import pytest

from layoutflow.errors import DataError

PATTERN = r'(?P<host>\S+) \S+ \S+ \[(?<at>[^]]+)\] "(GET|POST) (?P<path>[^ (]*)[^"]*" \d+ (?P<bytes>\S+)'
LINE = '192.0.2.1 - - [10/Oct/2026:13:55:36 -0700] "GET /a HTTP/1.1" 200 -'


def test_an_access_log_is_taken_apart(read):
    columns = {"at": "timestamp", "path": "string", "bytes": "int"}
    outcome = read(f"{LINE}\r\n\n{LINE} more\n{LINE}x\n", "text", pattern=PATTERN, columns=columns, null_values="-")
    assert outcome.rows == [(datetime(2026, 10, 10, 20, 55, 36, tzinfo=UTC), "/a", None)]
    assert outcome.raw_rejects == [f"{LINE} more", f"{LINE}x"]


def test_named_groups_are_the_undeclared_columns(read):
    assert read(LINE, "text", pattern=PATTERN).table.column_names == ["host", "at", "path", "bytes"]


def test_unnamed_groups_go_by_position(read):
    assert read("a=1\n=2\n", "text", pattern=r"(\w*)=(\d)", columns={"k": "string", "v": "int"}).rows == [
        ("a", 1),
        (None, 2),
    ]


def test_without_a_pattern_the_line_is_the_value(read):
    assert read(' a, "b \n', "text").table.to_pydict() == {"value": [' a, "b ']}


def test_a_column_without_a_group_stops(read):
    with pytest.raises(DataError, match=r"no column 'hots'\. Did you mean 'host'"):
        read(LINE, "text", pattern=PATTERN, columns={"hots": "string"})
