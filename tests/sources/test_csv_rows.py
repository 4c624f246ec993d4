"""Each line of a CSV file is a row, is rejected, or is counted as skipped."""

import pytest

from layoutflow.errors import DataError

SALES = "shop,amount,day\nHull,1.50,2026-01-02\nYork,2.25,2026-01-03\n"
ROWS = [("Hull", "1.50", "2026-01-02"), ("York", "2.25", "2026-01-03")]
TEXTS = dict.fromkeys(("shop", "amount", "day"), "string")
with_and_without_columns = pytest.mark.parametrize("columns", [{}, TEXTS], ids=["found", "declared"])


@with_and_without_columns
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_skipped_rows_are_counted(read, columns, line_end):
    content = "Sales,,\n\n" + SALES.replace("York", ",,\n\nYork") + "Total,3.75,\n,,\n"
    outcome = read(content.replace("\n", line_end), columns=columns)
    assert (outcome.rows, outcome.rejects, outcome.skipped) == (ROWS, [], {"title": 1, "blank": 4, "total": 1})


def test_blank_lines_of_a_large_file_are_counted_once(read, small_blocks):
    outcome = read("Title\nn,m\n" + "1,2\n\n" * 2000)
    assert (len(outcome.rows), outcome.skipped) == (2000, {"title": 1, "blank": 2000})


def test_a_total_is_skipped_only_if_it_adds_up(read):
    assert read(SALES + "Total,9.00,2026-01-04\n").rows == [*ROWS, ("Total", "9.00", "2026-01-04")]
    outcome = read(SALES + "Total,9.00,\n")
    assert (outcome.rows, outcome.raw_rejects) == (ROWS, ["Total,9.00,"])


@pytest.mark.parametrize(
    "content",
    [
        "1,Ann,Hull\n2,Bo,York\n",
        "Ann,2026-01-02\n",
        "#Version: 1\n#Fields: day status\n2026-01-05\t200\n2026-01-05\t404\n2026-01-06\t200\n",
        "id,,\n1,a,b\n2,c,d\n",
    ],
)
def test_a_row_of_data_is_not_taken_for_the_header(read, content):
    with pytest.raises(DataError, match=r"reads as data.*header: false"):
        read(content)


@pytest.mark.parametrize("header", ["land,2024,2025", "0,1,2", "land,2026-01-01,2026-01-02", "land,area,10"])
def test_a_header_may_have_numbers(read, header):
    assert read(f"{header}\nPeru,5,6\nMali,7,8\n").table.column_names == header.split(",")


def test_a_decimal_comma_does_not_make_a_title_of_the_header(read):
    outcome = read("n;price;note\n1;2,50\n2;3,75;late\n3;4,00\n")
    assert (outcome.rows, outcome.raw_rejects) == ([("2", "3,75", "late")], ["1;2,50", "3;4,00"])


@pytest.mark.parametrize("row", ["Bath,9.00,2026-01-01", ",9.00,"])
def test_data_above_the_header_is_rejected(read, row):
    outcome = read(f"Made on:,2026-01-05,\n{row}\n{SALES}", columns=TEXTS)
    assert (outcome.rows, outcome.raw_rejects, outcome.skipped) == (ROWS, [row], {"title": 1})


def test_a_row_of_units_is_rejected(read):
    outcome = read(SALES.replace("Hull", ",EUR,\nHull"))
    assert (outcome.rows, outcome.raw_rejects) == (ROWS, [",EUR,"])


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_empty_row_of_a_single_column_is_null(read, line_end):
    outcome = read('n\n1\n""\n\n4\n\n'.replace("\n", line_end), columns={"n": "int"})
    assert (outcome.rows, outcome.skipped) == ([(1,), (None,), (None,), (4,)], {"blank": 1})


def test_a_space_in_a_single_column_is_a_value(read):
    assert read("s\n \n\n,\nx\n", columns={"s": "string"}).rows == [(" ",), (None,), ("x",)]


FIRST_TWO = {"header": False, "columns": {"a": "string", "b": "string"}}


def test_the_first_fields_of_lines_of_any_length(read):
    outcome = read({"1.log": "#v1\na,b,c\nd,e,f,g\nh,i,j\n", "2.log": "k,l,m,n,o\n"}, **FIRST_TWO)
    assert (outcome.rows, outcome.raw_rejects) == ([("a", "b"), ("d", "e"), ("h", "i"), ("k", "l")], ["#v1"])


def test_a_longer_row_among_whole_ones_is_rejected(read):
    outcome = read("a,b\nU,c,d\nU,e,f\n", **FIRST_TWO)
    assert outcome.raw_rejects == ["U,c,d", "U,e,f"]
    assert "extra_fields: ignore" in outcome.rejects[0]["reason"]


@pytest.mark.parametrize("settings", [FIRST_TWO, {"header": False}])
def test_a_file_with_one_more_field_stops(read, settings):
    files = {"load.csv": "a,b\n", "changes.csv": "U,a,c\n"}
    with pytest.raises(DataError, match=r"changes\.csv has 3 fields.*load\.csv has 2.*extra_fields"):
        read(files, **settings)


def test_extra_fields_can_be_ignored_or_rejected(read):
    files = {"1.csv": "a,b\nc,d,e\n", "2.csv": "f,g,h\n"}
    assert read(files, extra_fields="ignore", **FIRST_TWO).rows == [("a", "b"), ("c", "d"), ("f", "g")]
    assert read(files, extra_fields="reject", **FIRST_TWO).raw_rejects == ["c,d,e", "f,g,h"]
