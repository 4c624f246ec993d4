"""An error keeps its code when the file's and the column's names are added to its message."""

import gzip

import pyarrow as pa
import pytest

from layoutflow.errors import LayoutflowError

NUMBER = {"columns": {"n": "int"}}
CASES = {
    "ambiguous_column": ("N,n_\n1,2\n", NUMBER),
    "ambiguous_dialect": ("n,m\n1,\\N\n", NUMBER),
    "ambiguous_header": ("1,2\n3,4\n", {}),
    "ambiguous_delimiter": ("a,b;c\n1,2;3\n", {}),
    "ambiguous_value": ('n,m\n"1,234",1\n', NUMBER),
    "bad_encoding": (b"n,m\n1,Jos\xe9\n", NUMBER),
    "damaged_file": (gzip.compress(b"n\n1\n")[:-9], NUMBER),
    "missing_column": ("a,b\n1,2\n", NUMBER),
    "row_too_long": ("n\n" + "1" * 5000, NUMBER),
    "type_mismatch": (pa.table({"n": [[1]]}), NUMBER | {"format": "parquet"}),
    "unclosed_quote": ('n,m\n1,"open\n', NUMBER),
    "unknown_compression": (gzip.compress(gzip.compress(b"n\n1\n")), NUMBER),
    "unnamed_column": ("a,,c\n1,2,3\n", {}),
    "unsupported_type": (pa.table({"n": pa.array([1], pa.duration("s"))}), {"format": "parquet"}),
    "wrong_format": ('[{"n": 1}]', NUMBER | {"format": "json"}),
}


@pytest.mark.parametrize("code", CASES)
def test_each_cause_has_its_code(read, small_blocks, code):
    content, settings = CASES[code]
    with pytest.raises(LayoutflowError) as raised:
        read(content, **settings)
    assert raised.value.code == code
