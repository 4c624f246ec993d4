from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from layoutflow.errors import DataError
from layoutflow.model.column_types import to_columns

NESTED = {"id": "bigint", "user": "struct<name:string,born:date>", "prices": "array<decimal(20,2)>"}
LINES = '{"id":1,"user":{"name":"","born":"2000-01-02","x":1},"prices":[123456789012345678.91,null]}\n{"id":2}\n'
ROWS = [(1, {"name": "", "born": date(2000, 1, 2)}, [Decimal("123456789012345678.91"), None]), (2, None, None)]


@pytest.mark.parametrize("content", [LINES, "\ufeff" + LINES.replace("\n", "\r\n\r\n"), LINES.rstrip()])
def test_nested_fields_get_their_types(read, content):
    assert read(content, "json", columns=NESTED).rows == ROWS


@pytest.mark.parametrize(
    "line",
    [
        '{"id":3',
        "[1]",
        '{"id":3}{"id":4}',
        '{"id":3,"id":4}',
        '{"id":3,"ID":4,"user":5}',
        '{"id":1.5}',
        '{"id":true}',
        '{"user":{"born":"never"}}',
        '{"user":{"name":"\\ud800"}}',
        '{"prices":[1,0.125]}',
        '{"prices":7}',
        '{"prices":' + "[" * 5000 + "]" * 5000 + "}",
    ],
    ids=lambda line: line[:30],
)
def test_a_bad_line_is_rejected_alone(read, line):
    outcome = read(f"{LINES}{line}\n{LINES}", "json", columns=NESTED)
    assert (outcome.rows, outcome.raw_rejects) == (ROWS * 2, [line])


def test_key_spelling_may_change_far_into_a_file(read):
    content = '{"user_id":1,"a":{"b":1}}\n' * 2000 + '{"userId":2,"a":{"B":3}}\n'
    assert read(content, "json", columns={"user_id": "int", "a": "struct<b:int>"}).rows[-1] == (2, {"b": 3})


def test_values_keep_their_text_across_kinds(read):
    content = '{"s":1.10,"n":"7"}\n{"s":{"a":[1e2,"é"]},"n":8.000}\n'
    assert read(content, "json", columns={"s": "string", "n": "int"}).rows == [("1.10", 7), ('{"a":[1e2,"é"]}', 8)]


def test_maps_epochs_and_null_markers(read):
    columns = {"at": "timestamp", "tags": "map<int,int>", "n": "int"}
    content = '{"at":1767225600000,"tags":{"1":2},"n":-999}\n{"tags":{"x":2}}\n{}\n'
    outcome = read(content, "json", columns=columns, timestamp_format="epoch_millis", null_values="-999")
    assert outcome.rows == [(datetime(2026, 1, 1, tzinfo=UTC), [(1, 2)], None), (None, None, None)]
    assert outcome.raw_rejects == ['{"tags":{"x":2}}']


def test_undeclared_types_hold_every_value_of_every_file(read):
    files = {
        "1.json": '{"n":1,"x":1,"big":9007199254740993,"mixed":1,"day":"2026-01-01","o":{"a":true},"none":null}\n',
        "2.json": '{"n":2,"x":0.5,"big":0.5,"mixed":[1],"o":{"b":[]},"empty":{}}\nbroken\n',
    }
    outcome = read(files, "json")
    assert to_columns(outcome.table.schema) == {
        "n": "bigint",
        "x": "double",
        "big": "string",
        "mixed": "string",
        "day": "string",
        "o": "struct<`a`:boolean,`b`:array<string>>",
        "none": "string",
        "empty": "string",
    }
    assert outcome.table["big"].to_pylist() == ["9007199254740993", "0.5"]
    assert outcome.raw_rejects == ["broken"]


@pytest.mark.parametrize(
    ("content", "message"),
    [('[{"id":1}]', "JSON Lines"), ('{\n "id": 1\n}', "JSON Lines"), ('{"key":1}', "no column 'id'")],
)
def test_a_file_of_another_shape_stops(read, content, message):
    with pytest.raises(DataError, match=rf"data\.json: .*{message}"):
        read(content, "json", columns={"id": "int"})


def test_a_folder_fills_in_for_a_missing_key(read):
    files = {"k=1/x.json": '{"n":1}\n{"n":2,"k":5}\n', "k=x/x.json": '{"n":3}\n'}
    outcome = read(files, "json", columns={"n": "int", "k": "int"})
    assert (outcome.rows, outcome.raw_rejects) == ([(1, 1), (2, 5)], ['{"n":3}'])
