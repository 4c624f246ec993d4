"""Each line of a CSV file is a row, is rejected, or is counted as skipped."""

import pytest

from layoutflow.errors import DataError
from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.definition import definition_of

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


@pytest.mark.parametrize("values", [["ls | wc", "cat x | sort", "ps | grep y"], ["a;b", "c;d", "e"], ["Li, Bo"]])
def test_the_header_of_one_column_is_not_taken_for_a_title(read, values):
    content = "\n".join(["cmd", *values, values[0]])
    with pytest.raises(DataError, match=r"header of one column.*`delimiter`"):
        read(content)
    assert read(content, delimiter="\t").table.to_pydict() == {"cmd": [*values, values[0]]}
    assert "`delimiter`" in read(content, columns={"cmd": "string"}).rejects[0]["reason"]


def test_a_null_in_an_export_does_not_make_a_title_of_its_header(read):
    with pytest.raises(DataError, match="header of one column"):
        read("tags\n\na;b\nc;d\n", quoted_nulls=False)


def test_a_header_with_unnamed_columns_is_not_taken_for_a_title(read):
    content = "name,,\nAnn,x,y\nBob,z,w\n"
    with pytest.raises(DataError, match=r"unnamed columns.*`columns`"):
        read(content)
    assert read(content, columns={"name": "string"}).rows == [("Ann",), ("Bob",)]


@pytest.mark.parametrize(
    ("top", "settings"),
    [
        ("Shops\nshop,town\nA,Hull", {}),
        ("Shops\nshop\ttown\nA\tHull", {}),
        ("Shops\nshop;town\nA;1", {}),
        ("Shops,\nshop,town\nA,1", {}),
        ("Shops\n\nshop;town\nA;Hull", {}),
        ("Shops,\n,\nshop,town\nA,Hull", {}),
        ('Shops\n"shop";"town"\nA;Hull', {}),
        ("Shops\nshop;town\nA;Hull", {"delimiter": ";"}),
    ],
)
def test_a_title_with_one_reading_is_skipped(read, top, settings):
    outcome = read(top, **settings)
    assert (outcome.table.column_names, len(outcome.rows), outcome.skipped["title"]) == (["shop", "town"], 1, 1)


def test_a_stated_header_may_be_numbers(read):
    content = "store,1,2\na,10,20\nb,11,21\n"
    with pytest.raises(DataError, match="header: true"):
        read(content)
    assert read(content, header=True).table.column_names == ["store", "1", "2"]
    with pytest.raises(DataError, match="reads as data"):
        read("id,,\n1,a,b\n2,c,d\n", header=True)


def test_a_stated_header_is_the_same_definition():
    def definition(**settings):
        sources = {"raw": {"path": "in", "format": "csv", "columns": {"a": "int"}, **settings}}
        return definition_of(Pipeline(name="p", warehouse="w", sources=sources, tables={"t": {"input": "raw"}}), "t")

    assert definition(header=True) == definition() != definition(header=False)


def test_a_customer_may_be_called_total(read):
    assert read("customer,note,n\nShell,,100\nBP,,250\nTotal,,170\n").rows[-1] == ("Total", None, "170")
    by_chance = read("name,sales,stations\nShell,50,1\nBP,70,2\nTotal,31,3\n")
    assert (by_chance.raw_rejects, by_chance.skipped) == (["Total,31,3"], {})
    assert "keep_totals" in read(SALES + "Total,9.00,\n").rejects[0]["reason"]
    for amount in ("3.75", "9.00"):
        assert read(f"{SALES}Total,{amount},\n", keep_totals=True).rows == [*ROWS, ("Total", amount, None)]


def test_a_full_row_of_units_is_rejected_only_by_its_types(read):
    content = "time,temp\ns,degC\n1,2\n3,4\n"
    assert read(content).rows[0] == ("s", "degC")
    assert read(content, columns={"time": "int", "temp": "int"}).raw_rejects == ["s,degC"]
