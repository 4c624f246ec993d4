import json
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
        '{"id":3}4',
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


@pytest.mark.parametrize("columns", [{}, {"n": "bigint", "s": "string"}])
@pytest.mark.parametrize("lines_first", [0, 300])
def test_objects_need_no_line_end_between_them(read, small_blocks, columns, lines_first):
    rows = [(n, ['}{"n":1}{', "}{", "plain"][n % 3]) for n in range(900)]
    objects = [json.dumps({"n": n, "s": text}) + "\n" * (n < lines_first) for n, text in rows]
    outcome = read("".join(objects), "json", columns=columns)
    assert (outcome.rows, outcome.rejects, len(outcome.plan.tasks)) == (rows, [], 4)


def test_a_bad_object_in_a_line_of_many_is_rejected_alone(read):
    content = '{"n":0}\n' * 3000 + '{"n":1}{"n":"x"} {"n":3}'
    outcome = read(content, "json", columns={"n": "int"})
    assert (outcome.rows[-2:], outcome.raw_rejects) == ([(1,), (3,)], ['{"n":"x"}'])


def test_a_leading_underscore_makes_another_key(read):
    content = '{"_id":"a","id":"5"}\n{"_id":"b"}\n'
    assert read(content, "json", columns={"id": "string"}).rows == [("5",), (None,)]
    assert read({"1.json": '{"_id":"a"}', "2.json": '{"id":"5"}'}, "json").rows == [("a", None), (None, "5")]


def test_keys_that_differ_in_case_are_one_column(read):
    outcome = read('{"ID":1,"p":[{"Name":"x"}]}\n{"id":2,"p":[{"name":"y"}]}\n', "json")
    assert outcome.table.to_pydict() == {"ID": [1, 2], "p": [[{"Name": "x"}], [{"Name": "y"}]]}


def test_an_object_with_a_key_in_two_cases_needs_a_declaration(read):
    content = '{"p":{"Name":"x","name":"y"}}\n'
    with pytest.raises(DataError, match=r"column 'p'.*'Name' and 'name'.*string"):
        read(content, "json")
    assert read(content, "json", columns={"p": "string"}).rows == [('{"Name":"x","name":"y"}',)]


PEOPLE = {"id": "int", "full_name": "string"}


def test_a_declared_key_that_no_row_has_stops(read):
    content = '{"id":1,"fullname2":"Bo","boss":{"full_name":"Al"}}\n'
    with pytest.raises(DataError, match=r"no column 'full_name'. Did you mean 'fullname2'.*optional_columns"):
        read(content, "json", columns=PEOPLE)
    assert read(content, "json", columns=PEOPLE, optional_columns="full_name").rows == [(1, None)]


@pytest.mark.parametrize("member", ['"full_name":"Bo"', '"full_name":null', '"Full Name": null'])
def test_one_row_of_a_delivery_is_enough_to_have_a_key(read, small_blocks, member):
    files = {"1.json": '{"id":1}\n' * 500, "2.json": '{"id":1}\n' * 500 + f'{{"id":2,{member}}}\n'}
    assert len(read(files, "json", columns=PEOPLE).rows) == 1001


def test_a_folder_fills_in_for_a_missing_key(read):
    files = {"k=1/x.json": '{"n":1}\n{"n":2,"k":5}\n', "k=x/x.json": '{"n":3}\n'}
    outcome = read(files, "json", columns={"n": "int", "k": "int"})
    assert (outcome.rows, outcome.raw_rejects) == ([(1, 1), (2, 5)], ['{"n":3}'])
