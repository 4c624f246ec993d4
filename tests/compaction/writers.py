"""Five writers, with a column of every type that each can store. They write the rows that have given numbers."""

import datetime as dt
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import NamedTuple

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
from deltalake import write_deltalake

from tests.awkward_values import AWKWARD


class Writer(NamedTuple):
    write: Callable
    ordinary: Mapping
    """The columns that Spark can read."""
    special: Mapping


def _selected(columns, numbers):
    """SQL for these columns, in which every fifth number gives nulls."""
    values = ", ".join(f"CASE WHEN n % 5 <> 0 THEN {value} END AS {name}" for name, value in columns.items())
    return f"SELECT n, {values} FROM (VALUES {', '.join(f'({n})' for n in numbers)}) AS numbers(n)"


_SQL = {
    "flag": "n % 2 = 0",
    **{f"c_{kind}": f"CAST(n % 100 - 50 AS {kind})" for kind in ("tinyint", "smallint", "int", "bigint")},
    **{f"c_{kind}": f"CAST(CASE WHEN n % 7 = 0 THEN 'NaN' ELSE '-0.5' END AS {kind})" for kind in ("float", "double")},
    **{f"decimal_{digits}": f"CAST(n % 99 - 50.25 AS DECIMAL({digits}, 2))" for digits in (4, 9, 18, 20, 38)},
    "text": "concat('é', n)",
    "day": "CASE WHEN n % 2 = 0 THEN DATE '9999-12-31' ELSE DATE '1969-12-31' END",
    "moment": "CASE WHEN n % 2 = 0 THEN TIMESTAMP '9999-12-31 00:00:01' ELSE TIMESTAMP '1969-07-20 20:17:40.5' END",
}
_SPARK = _SQL | {
    "local_time": "TIMESTAMP_NTZ '9999-12-31 00:00:00'",
    "raw": "unhex('ff00')",
    "short_text": "CAST('ab' AS VARCHAR(5))",
    "days": "make_dt_interval(n, 1)",
    "months": "make_ym_interval(1, n)",
    "numbers": "array(n, NULL)",
    "required_numbers": "array(array(1), array(2, 3))",
    "lookup": "map(concat('k', n), array(TIMESTAMP '2026-01-05 10:00:00'))",
    "nested": "named_struct('a', 1, 'b', array(named_struct('c', n, 'd', CAST(n AS DECIMAL(5, 1)))))",
}
_DUCKDB = _SQL | {
    **{f"c_{kind}": f"(n % 100 + 150)::{kind}" for kind in ("utinyint", "usmallint", "hugeint")},
    "c_uinteger": "(4000000000 + n)::UINTEGER",
    "c_ubigint": "(18000000000000000000 + n)::UBIGINT",
    "raw": r"'\xff\x00'::BLOB",
    "instant": "TIMESTAMPTZ '2026-01-05 10:00:00+01'",
    "millis": "TIMESTAMP_MS '2026-01-05 10:00:00.001'",
    "seconds": "TIMESTAMP_S '2026-01-05 10:00:01'",
    "status": "'b'::ENUM('a', 'b')",
    "document": "to_json({'a': n})",
    "numbers": "[n, NULL]",
    "lookup": "MAP {'k': [n]}",
    "nested": "{'a': n, 'b': [{'c': 'x'}]}",
}
_DUCKDB_SPECIAL = {
    "span": "INTERVAL (n) MONTH",
    "id": "md5(n::VARCHAR)::UUID",
    "clock": "TIME '23:59:59.000001'",
    "zoned_clock": "TIMETZ '01:00:00+00'",
    "nanos": "TIMESTAMP_NS '2026-01-05 10:00:00.000000001'",
    "shape": "format('POINT({} 1)', n)::GEOMETRY",
    "anything": "{'a': n}::VARIANT",
    "bits": "'0101'::BIT",
    "either": "n::UNION(number INT, word VARCHAR)",
}


def _write_spark(folder, columns, numbers, chance, spark):
    spark.sql(_selected(columns, numbers)).coalesce(1).write.mode("append").parquet(
        str(folder), compression=chance.choice(["snappy", "zstd", "gzip", "lz4", "lz4_raw", "none"])
    )


def _write_duckdb(folder, columns, numbers, chance, spark):
    options = f"COMPRESSION {chance.choice(['snappy', 'zstd'])}"
    duckdb.execute(f"COPY ({_selected(columns, numbers)}) TO '{folder}/data_{numbers[0]}.parquet' ({options})")


def _cycled(values, kind=None):
    return pa.array((values * 6)[:6], kind)


_ARROW = {name.replace(" with.", "_"): AWKWARD[name].chunk(0) for name in AWKWARD.column_names}
_BEYOND_SPARK_TYPES = {
    **{f"uint{bits}": _cycled([2**bits - 1, 0, None], f"uint{bits}") for bits in (8, 16, 32, 64)},
    "span": _cycled([dt.timedelta(days=1, microseconds=1), None]),
    "zoned": _cycled([dt.datetime(2026, 3, 29, 1), None], pa.timestamp("ms", "Europe/Berlin")),
    "pair": _cycled([[1, 2], [3, None]], pa.list_(pa.int32(), 2)),
    "category": _cycled(["b", None, "a"]).dictionary_encode(),
}
_ARROW_SPECIAL = {
    "clock": _cycled([dt.time(23, 59, 59, 1), None], pa.time64("ns")),
    "nanos": _cycled([1, None], pa.timestamp("ns")),
    "half": _cycled([1.5, -2.0, None], pa.float16()),
    "nothing": pa.nulls(6),
}
_PANDAS = {
    "nullable": pd.array([2**60 + 1, None] * 3, "Int64"),
    "maybe": pd.array([True, None, False] * 2, "boolean"),
    "words": pd.array(["a", None] * 3, "string"),
    "size": pd.Categorical(["large", "small", None] * 2, ["small", "medium", "large"], ordered=True),
    "month": pd.period_range("2026-01", periods=6, freq="M").array,
    "band": pd.interval_range(0, 6).array,
}
_PANDAS_SPECIAL = {
    "id": _cycled([uuid.UUID(int=1).bytes, None], pa.binary(16)).cast(pa.uuid()),
    "vast": _cycled([Decimal(-(10**50)), None], pa.decimal256(60, 2)),
    "clock_in_seconds": _cycled([dt.time(1), None], pa.time32("s")),
}


def _taken(columns, numbers):
    positions = [n % 6 for n in numbers]
    return {"n": numbers} | {name: values.take(positions) for name, values in columns.items()}


def _write_pandas(folder, columns, numbers, chance, spark):
    frame = pd.DataFrame(
        {
            name: pd.arrays.ArrowExtensionArray(values) if isinstance(values, pa.Array) else values
            for name, values in _taken(columns, numbers).items()
        }
    )
    frame.to_parquet(folder / f"part-{numbers[0]}.parquet", compression=chance.choice(["snappy", "gzip", None]))


def _write_polars(folder, columns, numbers, chance, spark):
    frame = pl.DataFrame(pa.table(_taken(columns, numbers)))
    frame = frame.with_columns(level=pl.lit("low", pl.Enum(["low", "high"])))
    frame.write_parquet(folder / f"{numbers[0]:08d}.parquet")


def _write_deltalake(folder, columns, numbers, chance, spark):
    write_deltalake(folder, pa.table(_taken(columns, numbers)), mode="append", schema_mode="merge")


WRITERS = {
    "spark": Writer(_write_spark, _SPARK, {"anything": "parse_json(concat('{\"a\":', n, '}'))", "raw": "unhex('00')"}),
    "duckdb": Writer(_write_duckdb, _DUCKDB, _DUCKDB_SPECIAL),
    "polars": Writer(_write_polars, _ARROW | _BEYOND_SPARK_TYPES, _ARROW_SPECIAL),
    "pandas": Writer(_write_pandas, _ARROW | _BEYOND_SPARK_TYPES | _PANDAS, _ARROW_SPECIAL | _PANDAS_SPECIAL),
    "deltalake": Writer(_write_deltalake, _ARROW, {}),
}
