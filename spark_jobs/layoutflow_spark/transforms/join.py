"""The join step."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import DataError, PipelineError
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.layout import Layout
from layoutflow.model.transforms import Join
from layoutflow.plan.inputs import Input, TableInput
from layoutflow_spark.sql_text import column, resolve_columns


def join_all(
    left: DataFrame,
    main: Input,
    joins: Sequence[Join],
    frames: Mapping[str, DataFrame],
    inputs: Mapping[str, Input],
    unique: set[object],
) -> DataFrame:
    """`unique` collects the right sides whose keys have been checked, so that the next batch need not."""
    sides = [(join, _right_side(frames[join.table], join)) for join in joins]
    declared_order = [*left.columns, *(name for _, right in sides for name in right.columns)]
    if all(join.how == "inner" and set(join.keys) <= set(left.columns) for join in joins):
        # Inner joins on the left side's own columns commute. One that needs no shuffle must precede any that does.
        sides.sort(key=lambda side: (not bucketed_alike(main, inputs, side[0]), inputs[side[0].table].byte_count))
    for join, right in sides:
        checked = (frames[join.table], *join.keys.values(), *join.keys)
        left = _join(left, right, join, bucketed_alike(main, inputs, join), is_checked=checked in unique)
        unique |= {checked} if _needs_unique_keys(join) else set()
    return left.select(*(column(name) for name in dict.fromkeys(declared_order) if name in left.columns))


def bucketed_alike(main: Input, inputs: Mapping[str, Input], join: Join) -> bool:
    left, right = layout_of(main), layout_of(inputs[join.table])
    return bool(left.buckets) and (left.buckets, right_names(join, left.bucket_by)) == (right.buckets, right.bucket_by)


def right_names(join: Join, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(join.keys.get(name, name) for name in names)


def layout_of(read: Input) -> Layout:
    return read.description.layout if isinstance(read, TableInput) else Layout()


def _right_side(frame: DataFrame, join: Join) -> DataFrame:
    """The keys under their left names, and the columns to bring in."""
    keys = resolve_columns(frame, join.keys.values(), f"join.keys in {join.table}")
    selected = resolve_columns(frame, join.select, "join.select") or [
        name for name in frame.columns if name != BATCH_COLUMN
    ]
    brought = {name: join.prefix + name for name in selected if name not in keys and join.how not in ("semi", "anti")}
    if shared := sorted({name.lower() for name in join.keys} & {name.lower() for name in brought.values()}):
        raise _name_clash(shared, join)
    named = [*zip(keys, join.keys, strict=True), *brought.items()]
    return frame.select(*(column(name).alias(new) for name, new in named))


def _name_clash(names: Sequence[str], join: Join) -> PipelineError:
    return PipelineError(
        f"join: both sides have {', '.join(names)}. List the columns of {join.table} to keep in select, "
        "give them a prefix, or rename them.",
        code="invalid_transform",
    )


def _needs_unique_keys(join: Join) -> bool:
    return join.relationship == "many_to_one" and join.how not in ("semi", "anti")


def _join(left: DataFrame, right: DataFrame, join: Join, is_bucketed_alike: bool, is_checked: bool) -> DataFrame:
    keys = resolve_columns(left, join.keys, "join.keys")
    for key, right_key in zip(keys, resolve_columns(right, keys, "join.keys"), strict=True):
        kind, right_kind = dict(left.dtypes)[key], dict(right.dtypes)[right_key]
        if kind != right_kind and not join.cast_keys:
            raise PipelineError(
                f"join: {key!r} is {kind} on the left and {right_kind} in {join.table}. That would shuffle, and can "
                "match the wrong rows. Give both one type, or say cast_keys: true.",
                code="invalid_transform",
            )
        right = right.withColumn(key, column(key).cast(kind)) if (key, kind) != (right_key, right_kind) else right
    if shared := sorted(
        {name.lower() for name in left.columns if name not in keys} & {name.lower() for name in right.columns}
    ):
        raise _name_clash(shared, join)
    if _needs_unique_keys(join) and not is_checked:
        _require_unique(right, keys, join)
    if join.strategy == "broadcast":
        right = F.broadcast(right)
    elif join.strategy != "auto" or is_bucketed_alike:
        right = right.hint("merge")
    return left.join(right, keys, join.how)


def _require_unique(right: DataFrame, keys: list[str], join: Join) -> None:
    counted = (
        right.select(*map(column, keys))
        .dropna()
        .groupBy(*map(column, keys))
        .agg(F.count("*").alias("_layoutflow_rows"))
    )
    for *values, count in counted.where("_layoutflow_rows > 1").limit(1).coalesce(1).collect():
        raise DataError(
            f"join: {join.table} has {count:,} rows for {dict(zip(keys, map(str, values), strict=True))}, which would "
            "multiply rows. Dedupe it, or say relationship: many_to_many.",
            code="repeated_key",
        )
