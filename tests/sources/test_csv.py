import bz2
import gzip
import lzma
import zlib
from decimal import Decimal

import pytest

from layoutflow.errors import DataError, MissingInputError
from layoutflow_spark.read.sources import Tally

COLUMNS = {"id": "int", "full_name": "string", "amount": "decimal(10,2)"}
CLEAN = "id,full_name,amount\n1,José,12.50\n2,Bo,\n"
ROWS = [(1, "José", Decimal("12.50")), (2, "Bo", None)]

SAME_ROWS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "stated delimiter": "sep=~\n" + CLEAN.replace(",", "~"),
    "header case and spacing": CLEAN.replace("id,full_name,amount", " ID ,Full Name,AMOUNT"),
    "order": "amount,id,full_name\n12.50,1,José\n,2,Bo\n",
    "extra column": "id,note,full_name,amount\n1,a;b,José,12.50\n2,,Bo,\n",
    "title": 'Sales "Q1", all regions\nExported:,today\n\n' + CLEAN,
    "title that names a column": "amount\n" + CLEAN,
    "blank and empty rows": 'id,full_name,amount\n\n,,\n1,José,12.50\n  \n"","",""\n2,Bo,\n,\n\n',
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "end-of-file mark": CLEAN + "\x1a",
    "all quoted": '"id","full_name","amount"\n"1","José","12.50"\n"2","Bo",""\n',
    "spaces around quotes": 'id, full_name, amount\n1, "José" , 12.50\n2, "Bo", \n',
    "space after each delimiter": CLEAN.replace(",", ", "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter on rows only": "id,full_name,amount\n1,José,12.50,\n2,Bo,,\n",
    "trailing delimiter on header only": CLEAN.replace("amount", "amount,"),
    "gzip without its suffix": gzip.compress(CLEAN.encode()),
    "gzip of two members": gzip.compress(CLEAN[:25].encode()) + gzip.compress(CLEAN[25:].encode()),
}


@pytest.mark.parametrize("content", SAME_ROWS.values(), ids=SAME_ROWS)
def test_untidy_files_give_the_clean_result(read, content):
    outcome = read(content, columns=COLUMNS)
    assert (outcome.rows, outcome.rejects) == (ROWS, [])


@pytest.mark.parametrize("name", ["_x.csv", "a b [1] (é).csv", "x.CSV.GZ", "x.csv.bz2"])
def test_every_data_file_is_read(read, name):
    pack = {"GZ": gzip.compress, "bz2": bz2.compress}.get(name.rpartition(".")[2], bytes)
    assert read({name: pack(CLEAN.encode()), "_SUCCESS": "", ".x.crc": "x"}, columns=COLUMNS).rows == ROWS


def test_quotes_follow_rfc_4180(read):
    content = 'a,b\n"say ""hi""","x,y"\n"two\r\nlines",""\n5" pipe,back\\\n'
    assert read(content).rows == [('say "hi"', "x,y"), ("two\r\nlines", None), ('5" pipe', "back\\")]


def test_columns_are_matched_file_by_file(read):
    files = {"1.csv": "a,b\n1,2\n", "2.csv": "B;A\n4;3\n"}
    assert read(files, columns={"a": "int", "b": "int"}).rows == [(1, 2), (3, 4)]


def test_ragged_and_mistyped_rows_are_rejected_with_their_text(read):
    bad = ["3,Cy", "4,Smith, Di,", '5,"Ed" Jr,1', "id,full_name,amount", 'x,"two\nlines",1', "6,Flo,1.234"]
    outcome = read(CLEAN + "\n\n".join(bad) + "\n7,Gus,\n8,Hal,\n", columns=COLUMNS)
    assert outcome.rows == [*ROWS, (7, "Gus", None), (8, "Hal", None)]
    assert outcome.raw_rejects == bad
    assert all(reject["file"].endswith("/data.csv") for reject in outcome.rejects)
    assert outcome.rejects[0]["reason"] == "has 2 fields where 3 are expected"
    assert outcome.rejects[4]["reason"] == "id: 'x' is not a value of type int"


def test_a_bad_value_is_traced_to_its_row_in_a_regular_file(read):
    outcome = read('a,b\r\n\r\n1,"x\r\ny"\r\n\r\n?,z\r\n', columns={"a": "int", "b": "string"})
    assert (outcome.rows, outcome.raw_rejects) == ([(1, "x\r\ny")], ["?,z"])


def test_a_value_behind_the_trailing_delimiter_rejects_its_row(read):
    outcome = read("1|a|\n2|b|c\n3|c|\n", header=False, columns={"n": "int", "s": "string"})
    assert (outcome.rows, outcome.raw_rejects) == ([(1, "a"), (3, "c")], ["2|b|c"])


def test_a_row_with_values_only_in_other_columns_is_kept(read):
    assert read("a,b\n,1\n,\n", columns={"a": "int"}).rows == [(None,)]


def test_spaces_in_values_are_kept(read):
    assert read("a,b\n x , y \n").rows == [(" x ", " y ")]
    assert read('a, b\nx, " y, z"\n"x","z"\n').rows == [("x", " y, z"), ("x", "z")]


@pytest.mark.parametrize("bad", ["x,y", '"x",y', "1,2,3"])
def test_one_bad_row_among_many_is_found(read, bad):
    lines = [f"{n},some text of a usual length" for n in range(9000)]
    outcome = read("\n".join(["n,s", *lines[:7000], bad, *lines[7000:]]), columns={"n": "int"})
    assert (outcome.table["n"].to_pylist(), outcome.raw_rejects) == (list(range(9000)), [bad])


def test_a_repeated_header_is_not_data(read):
    assert read("a,b\nx,y\na,b\n").raw_rejects == ["a,b"]


def test_headerless_columns_are_taken_by_position(read):
    assert read("1\ta,b\tx\n2\tc\ty\n", header=False, columns={"n": "int", "s": "string"}).rows == [
        (1, "a,b"),
        (2, "c"),
    ]


def test_undeclared_columns_are_strings_from_all_files(read):
    outcome = read({"1.csv": "Report,\nzip,n,\n02155,1,\n", "2.csv": "ZIP|city\n00501|X\n", "3.csv": ""})
    assert outcome.table.to_pydict() == {"zip": ["02155", "00501"], "n": ["1", None], "city": [None, "X"]}


def test_optional_columns_null_markers_and_folders(read):
    files = {"day=07/1.csv": "a\nNA\n", "day=08/2.csv": "a,b\nx,NA\n"}
    columns = {"a": "string", "b": "int", "day": "int"}
    assert read(files, columns=columns, optional_columns="b", null_values="NA").rows == [
        (None, None, 7),
        ("x", None, 8),
    ]


@pytest.mark.parametrize("encoding", ["windows-1252", "latin1", "utf-16", "utf-16-be", "utf-8-sig"])
def test_encoding_takes_the_usual_names(read, encoding):
    assert read(CLEAN.encode(encoding), columns=COLUMNS, encoding=encoding).rows == ROWS


@pytest.mark.parametrize("content", ["", "\n\n", "id,full_name,amount"])
def test_a_file_without_rows_gives_none(read, content):
    assert read(content, columns=COLUMNS).rows == []


STOPS = {
    "latin-1": (CLEAN.encode("latin1"), r"Jos\\xe9.*`encoding`"),
    "utf-16": (CLEAN.encode("utf-16"), "`encoding`"),
    **{name: (CLEAN.replace("é", "e").encode(name), "NUL.*`encoding`") for name in ("utf-16-le", "utf-16-be")},
    "decimal comma": ("id;full_name;amount\n1;Bo;12,50\n", "'amount'.*'12,50'.*decimal_separator"),
    "missing column": ("id,full_name,amont\n1,Bo,2\n", "no column 'amount'. Did you mean 'amont'"),
    "no header": ("1,Bo,2\n", "`header`"),
    "column twice": ("id,full_name,amount,amount\n1,Bo,2,3\n", "could be column 'amount'"),
    "unclosed quote": (CLEAN + '3,"Cy,1\n' + "4,Di,1\n" * 1000, 'quote is not closed.*3,"Cy'),
    "two unclosed quotes": (CLEAN + '3,"Cy,1\n4,Di,1\n5,"Ed,1\n', 'quote is not closed.*3,"Cy'),
    "unclosed quote in the header": ('"' + CLEAN, "quote is not closed"),
    "cut-off gzip": (gzip.compress((CLEAN * 100).encode())[:-12], "cut off"),
    "gzip without its checksum": (gzip.compress(CLEAN.encode())[:-4], "cut off"),
    "workbook": (b"PK\x03\x04....", "zip archive"),
    "xz": (lzma.compress(CLEAN.encode()), "compressed with xz"),
    "deflate": (zlib.compress(CLEAN.encode()), "compressed with deflate"),
    "gzip twice": (gzip.compress(gzip.compress(CLEAN.encode())), "gzip inside gzip"),
    "endless line": (CLEAN + "x" * 9_000_000, "over 4 MiB"),
    "too many columns": ("id,full_name,amount" + ",x" * 20_000 + "\n", "10,000 columns"),
}


@pytest.mark.parametrize(("content", "message"), STOPS.values(), ids=STOPS)
def test_what_cannot_be_read_names_the_file_and_the_cause(read, content, message):
    with pytest.raises(DataError, match=rf"/data\.csv: .*{message}"):
        read(content, columns=COLUMNS)


def test_a_compression_without_a_signature_is_known_by_its_suffix(read):
    with pytest.raises(DataError, match="compressed with snappy"):
        read({"000000_0.snappy": b"\0\0\0\x08\0\0\0\x0a\x08\x1c\xff"})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("saved_as", "named"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
def test_a_byte_order_mark_of_another_encoding_stops(read, pack, saved_as, named):
    with pytest.raises(DataError, match=f"Set `encoding` to {named}"):
        read(pack(CLEAN.encode(saved_as)), encoding="windows-1252")


def test_two_possible_delimiters_stop(read):
    with pytest.raises(DataError, match="`delimiter`"):
        read("a,b;c\n1,2;3\n")
    assert read("a,b;c\n1,2;3\n", delimiter=";").rows == [("1,2", "3")]


def test_a_file_that_changes_after_planning_is_not_half_read(read, tmp_path):
    file = tmp_path / "growing.csv"
    file.write_text("a\n1\n")
    (task,) = read(file).plan.tasks
    file.write_text("a\n12\n")
    with pytest.raises(MissingInputError, match=r"growing\.csv"):
        list(task.read(print, Tally()))


def test_a_heading_that_spans_columns_is_not_taken_for_the_header(read):
    content = "Who,,Money\n" + CLEAN
    with pytest.raises(DataError, match="column 2 has no name"):
        read(content)
    assert read(content, columns=COLUMNS).rows == ROWS
