"""The clean step: rename, normalize, derive, filter, dedupe, select. Catalyst pushes filters and drops to the scan."""

from collections.abc import Callable, Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from layoutflow.errors import PipelineError
from layoutflow.layout.data_file import BATCH_COLUMN
from layoutflow.model.transforms import Clean, Dedupe
from layoutflow_spark.read.scans import POSITION
from layoutflow_spark.sql_text import column, resolve_columns, whole_condition
from layoutflow_spark.write.spec import HIDDEN_COLUMNS, READ_WEIGHT

_WHITESPACE = " \t\r\n\f\v\u00a0"
_RANK = "_layoutflow_rank"
_NORMALIZERS: dict[str, Callable[[Column], Column]] = {
    "trim": lambda text: F.btrim(text, F.lit(_WHITESPACE)),
    "lower": F.lower,
    "upper": F.upper,
    "collapse_spaces": lambda text: F.regexp_replace(text, f"[{_WHITESPACE}]+", " "),
    "empty_to_null": lambda text: F.when(text != "", text),
}


def clean(frame: DataFrame, settings: Clean) -> DataFrame:
    renamed = dict(zip(resolve_columns(frame, settings.rename, "clean.rename"), settings.rename.values(), strict=True))
    frame = frame.toDF(*(renamed.get(name, name) for name in frame.columns)) if renamed else frame
    for given, normalizers in settings.normalize.items():
        (name,) = resolve_columns(
            frame, [given if given in frame.columns else renamed.get(given, given)], "clean.normalize"
        )
        if (kind := dict(frame.dtypes)[name]) != "string":
            raise PipelineError(
                f"clean.normalize: {name!r} is {kind}, not string. Take it out, or use derive.",
                code="invalid_transform",
            )
        text = column(name)
        for normalizer in normalizers:
            text = _NORMALIZERS[normalizer](text)
        frame = frame.withColumn(name, text)
    for name, expression in settings.derive.items():
        frame = frame.withColumn(name, F.expr(expression))
    if settings.where:
        frame = frame.where(whole_condition(settings.where))
    selected = resolve_columns(frame, settings.select, "clean.select") or [
        name for name in frame.columns if name not in (BATCH_COLUMN, *HIDDEN_COLUMNS)
    ]
    if settings.dedupe:
        frame = _dedupe(frame, settings.dedupe, selected)
    if settings.select:
        kept = [name for name in (BATCH_COLUMN, *HIDDEN_COLUMNS) if name in frame.columns and name not in selected]
        frame = frame.select(*map(column, [*selected, *kept]))
    return frame


def _dedupe(frame: DataFrame, settings: Dedupe, selected: list[str]) -> DataFrame:
    keys = resolve_columns(frame, settings.keys, "clean.dedupe.keys") or selected
    batch = [BATCH_COLUMN] if BATCH_COLUMN in frame.columns else []
    latest_by = resolve_columns(frame, settings.latest_by, "clean.dedupe.latest_by")
    position = [POSITION] if POSITION in frame.columns else []
    return keep_latest(frame, keys + batch if settings.within == "batch" else keys, latest_by + batch + position)


def keep_latest(frame: DataFrame, keys: Sequence[str], latest_by: Sequence[str], tied: str | None = None) -> DataFrame:
    """One row for each key, weighted by how many it stands for. Ties go by content, so that reruns agree.

    A column named `tied` says whether a different row was just as late.
    """
    kinds = {name: kind for name, kind in frame.dtypes if name not in HIDDEN_COLUMNS}
    comparable = {name: F.to_json(column(name)) if "map<" in kind else column(name) for name, kind in kinds.items()}
    # With the null flags, since Spark's hash skips nulls and so cannot tell (1, null) from (null, 1).
    content = F.xxhash64(*comparable.values(), *(column(name).isNull() for name in kinds))
    by_key, latest_first = (
        Window.partitionBy(*(comparable[name] for name in keys)),
        [column(name).desc() for name in latest_by],
    )
    order = by_key.orderBy(*latest_first, content)
    weight = F.col(READ_WEIGHT) if READ_WEIGHT in frame.columns else F.lit(1)
    everything = order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    ranked = frame.withColumns({_RANK: F.row_number().over(order), READ_WEIGHT: F.sum(weight).over(everything)})
    if tied:
        # An ordered window reaches to the last row that sorts equal to this one.
        ranked = ranked.withColumn(tied, F.max(content).over(by_key.orderBy(*latest_first)) != content)
    return ranked.where(F.col(_RANK) == 1).drop(_RANK)
