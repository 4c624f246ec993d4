"""Values on which Parquet writers tend to disagree."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa

_TIMES = [
    dt.datetime(1, 1, 2),
    dt.datetime(1582, 10, 10, 1),
    dt.datetime(1899, 12, 31, 23, 59, 59, 999_999),
    dt.datetime(9999, 12, 30),
    dt.datetime(2026, 3, 29, 2, 30),
    None,
]
_FLOATS = [float("nan"), -0.0, float("inf"), None, float("-inf"), 1.5]

AWKWARD = pa.table(
    {
        "id": pa.array(range(6), pa.int32()),
        "flag": [True, False, None, True, True, False],
        "tiny_int": pa.array([-128, 127, None, 0, 1, 2], pa.int8()),
        "long": [-(2**63), 2**63 - 1, None, 0, -1, 42],
        "double": _FLOATS,
        "float": pa.array(_FLOATS, pa.float32()),
        "price": pa.array([Decimal("-9999999.99"), Decimal("0.01"), None, 0, 1, 2], pa.decimal128(9, 2)),
        "total": pa.array([Decimal("9" * 14 + ".9999"), -1, None, 0, 1, 2], pa.decimal128(18, 4)),
        "huge": pa.array([Decimal("-" + "9" * 28 + "." + "9" * 10), 1, None, 0, 1, 2], pa.decimal128(38, 10)),
        "day": [time and time.date() for time in _TIMES],
        "instant": pa.array(_TIMES, pa.timestamp("us", "UTC")),
        "wall_clock": pa.array(_TIMES, pa.timestamp("us")),
        "text with.dots": ["", "é", None, "😀 five", "\uffff", "a" * 70],
        "raw": [b"\xff\xfe\x80", b"", None, b"\x00", b"abcd", b"abcde"],
        "numbers": [[1.0, None, float("nan")], [], None, [2.0], [3.0], [4.0]],
        "lookup": pa.array([[("a", 1), ("b", None)], [], None, [("c", 3)], [], []], pa.map_(pa.string(), pa.int32())),
        "nested": [
            {"a": 1, "b": [{"c": "x"}]},
            {"a": None, "b": None},
            None,
            {"a": 2, "b": [None]},
            {"a": 3, "b": []},
            None,
        ],
    }
)
