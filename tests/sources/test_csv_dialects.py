import random

import pytest

from layoutflow.errors import DataError

COLUMNS = {"n": "int", "text": "string", "more": "string"}
DATABASE = {"quote": "none", "escape": "\\", "empty_nulls": False}
PARTS = ["\n", "\r\n", "\r", "\t", "|", ",", '"', "\\", "\\N", "\\n", "N", "é", "#", "7\trow", "plain"]


def escaped(text, replacements):
    return "".join(replacements.get(character, character) for character in text)


def prefixed(characters):
    return {character: "\\" + character for character in characters}


def as_spark(text):
    needs_quotes = not text or set(text) & set(',"\r\n')
    return '"' + escaped(text, prefixed('\\"')) + '"' if needs_quotes else text


# How each writes a text, its null and its delimiter, and the settings that read it.
WRITERS = {
    "postgres text": (
        lambda text: escaped(text, {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}),
        "\\N",
        "\t",
        DATABASE | {"null_values": "\\N"},
    ),
    "postgres csv": (lambda text: '"' + text.replace('"', '""') + '"', "", ",", {"quote": '"', "quoted_nulls": False}),
    "mysql": (lambda text: escaped(text, prefixed("\\\t\n")), "\\N", "\t", DATABASE),
    "mysql enclosed": (
        lambda text: '"' + escaped(text, prefixed('\\"\n')) + '"',
        "\\N",
        ",",
        {"quote": '"', "escape": "\\", "quoted_nulls": False},
    ),
    "redshift": (lambda text: escaped(text, prefixed("\\|\r\n")), "\\N", "|", DATABASE),
    "redshift addquotes": (
        lambda text: '"' + escaped(text, prefixed('\\|\r\n"')) + '"',
        '"\\N"',
        "|",
        {"quote": '"', "escape": "\\", "quoted_nulls": False},
    ),
    "spark": (as_spark, "", ",", {"quote": '"', "escape": "\\", "quoted_nulls": False}),
    "single quotes": (lambda text: f"'{text}'", "", ";", {"quote": "'", "quoted_nulls": False, "escape": "none"}),
}


@pytest.mark.parametrize("has_odd_lines", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_an_export_comes_back_as_it_was(read, small_blocks, writer, has_odd_lines):
    write, null, delimiter, settings = WRITERS[writer]
    chance = random.Random(writer)

    def value():
        text = "".join(chance.choices(PARTS, k=chance.randint(0, 4)))
        # Spark writes the text \N as the databases write null, and a last \r of MySQL's reads as part of a line end.
        is_lost = (writer == "spark" and text == "\\N") or (writer == "mysql" and text.endswith("\r"))
        return None if is_lost or chance.random() < 0.1 else text

    rows = [(n, value(), value()) for n in range(1500)]
    lines = [delimiter.join([str(n), *(null if text is None else write(text) for text in texts)]) for n, *texts in rows]
    odd = {n: "# it's 5\" long\n\n" for n in range(0, len(lines), 40) if has_odd_lines}
    content = "".join(f"{odd.get(n, '')}{line}\n" for n, line in enumerate(lines))
    settings = {"escape": "none"} | settings | ({"comment": "#"} if odd else {})
    outcome = read(content, columns=COLUMNS, header=False, delimiter=delimiter, **settings)
    assert (outcome.rows, outcome.rejects) == (rows, [])
    assert outcome.skipped == ({"comment": len(odd), "blank": len(odd)} if odd else {})
    assert len(outcome.plan.tasks) > 1


def test_control_characters_and_the_text_of_a_rejected_row(read):
    outcome = read("1\t\\0\\Z\\b\\f\\v\t\\N\nx\ta\\\nb\t\n", columns=COLUMNS, header=False, **DATABASE)
    assert (outcome.rows, outcome.raw_rejects) == ([(1, "\0\x1a\b\f\v", None)], ["x\ta\\\nb\t"])


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("columns", [{}, {"n": "string"}])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_two_stray_quotes_do_not_swallow_rows(read, delimiter, columns, line_end):
    content = 'n|title|k\n1|"Start|5\n2|plain|6\n\n3|Disc 7"|7\n4|last|8\n'.replace("|", delimiter).replace(
        "\n", line_end
    )
    with pytest.raises(DataError, match=r"3 rows if quotes are plain text.*quote: none"):
        read(content, columns=columns)
    assert read(content, columns=columns, quote="none").table["n"].to_pylist() == ["1", "2", "3", "4"]
    assert read(content, columns=columns, quote='"').table["n"].to_pylist() == ["1", "4"]


@pytest.mark.parametrize("settings", [{}, {"header": False, "columns": {"n": "string", "a": "string"}}])
def test_stray_quotes_in_different_columns_stop_too(read, settings):
    with pytest.raises(DataError, match="quote: none"):
        read('n\ta\tb\n1\tx\t"y\n2\t7"\tz\n3\tx\ty\n', **settings)


def test_a_value_of_several_lines_needs_no_setting(read):
    assert read('n,to\n1,"4 Mill Lane\nHull, UK"\n2,"a\nb"\n').rows == [("1", "4 Mill Lane\nHull, UK"), ("2", "a\nb")]


@pytest.mark.parametrize(
    ("line", "settings", "advice"),
    [
        ("1\t\\N", {}, "escape: none"),
        ("1\ta\\nb", {"null_values": "\\N"}, "escape: none"),
        ("1\ta\\nb", {"escape": "\\"}, "quote: none"),
        ('1\t"a\\""', {}, "set escape"),
    ],
)
def test_a_backslash_with_two_readings_stops(read, line, settings, advice):
    with pytest.raises(DataError, match=advice):
        read(f"n\ttext\n{line}\n", **settings)


def test_backslashes_can_be_plain_text(read):
    content = "n\ttext\n1\tC:\\new\n2\t\\N\n"
    assert read(content, escape="none", null_values="\\N").rows == [("1", "C:\\new"), ("2", None)]


def test_a_row_that_another_dialect_would_read_names_the_settings(read):
    (reject,) = read('n,text\n1,"say \\"hi\\" now"\n2,x\n').rejects
    assert "quote: none" in reject["reason"] and "escape: '\\'" in reject["reason"]


def test_quoted_null_markers_can_be_kept(read):
    content = 'n,text\n1,""\n2,\n3,"NULL"\n4,NULL\n'
    assert read(content, null_values="NULL").table["text"].to_pylist() == [None] * 4
    assert read(content, null_values="NULL", quoted_nulls=False).table["text"].to_pylist() == ["", None, "NULL", None]


def test_a_comment_mark_inside_a_value_is_text(read):
    outcome = read('// made today\nn,text\n1,"a\n// b"\n// 2,c\n3,// d\n', comment="//")
    assert (outcome.rows, outcome.skipped) == ([("1", "a\n// b"), ("3", "// d")], {"comment": 2})


@pytest.mark.parametrize("ragged", ["2\tb\textra", "2"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_ragged_row_does_not_hide_stray_quotes(read, ragged, line_end):
    content = f'id\ts\n1\t"a\n{ragged}\n3\tc"\n4\td\n'.replace("\n", line_end)
    with pytest.raises(DataError, match="quote: none"):
        read(content)
    outcome = read(content, quote="none")
    assert (len(outcome.rows), outcome.raw_rejects) == (3, [ragged])


def test_json_over_several_lines_needs_no_setting(read):
    assert read('n,doc\n1,"[\n1,\n2,\n3\n]"\n').rows == [("1", "[\n1,\n2,\n3\n]")]


@pytest.mark.parametrize(
    "settings",
    [
        {"quoted_nulls": False},
        {"quote": "none", "escape": "\\"},
        {"quote": '"', "escape": "\\"},
        {"quote": "none", "escape": "none", "null_values": "\\N"},
    ],
)
def test_every_row_of_an_export_is_data(read, settings):
    def rows(content, **more):
        outcome = read(content, delimiter=",", **settings, **more)
        assert (outcome.rejects, outcome.skipped) == ([], {})
        return outcome.rows

    assert rows("s\na\n\nb\n\n\n") == [("a",), (None,), ("b",), (None,), (None,)]
    assert rows("a,b\n,\n1,2\n3,4\n,\n") == [(None, None), ("1", "2"), ("3", "4"), (None, None)]
    assert rows("a,b\nShell,1\nBP,1\nTotal,2\n")[-1] == ("Total", "2")
    assert rows("a,b\n,x\n1,2\n3,4\n")[0] == (None, "x")
    assert rows("\n\n", header=False, columns={"n": "int"}) == [(None,)] * 2
    assert rows(",,\n,,\n", header=False, columns=COLUMNS) == [(None,) * 3] * 2


def test_a_guessed_delimiter_is_the_first_advice(read):
    content, settings = "Smith, John\nDoe, Jane\n", DATABASE | {"header": False, "columns": {"name": "string"}}
    reason = read(content, **settings).rejects[0]["reason"]
    assert reason.index("`delimiter`") < reason.index("extra_fields")
    assert read(content, delimiter="\t", **settings).rows == [("Smith, John",), ("Doe, Jane",)]
