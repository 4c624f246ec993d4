"""Decides a delivery's schema, and shares its files out among tasks."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from layoutflow.column_types import to_schema
from layoutflow.hive_paths import partition_values
from layoutflow.sizes import KIB, MIB
from layoutflow.storage import FileInfo
from layoutflow.storage_paths import is_hidden, name, parent
from layoutflow_spark.sources import csv_records, text_blocks
from layoutflow_spark.sources.csv_reader import csv_columns, read_csv
from layoutflow_spark.sources.json_columns import json_columns, united_json_columns
from layoutflow_spark.sources.json_reader import read_json
from layoutflow_spark.sources.line_reader import line_columns, read_lines
from layoutflow_spark.sources.names import locate
from layoutflow_spark.sources.options import ReadOptions
from layoutflow_spark.sources.parquet_reader import Footer, footer_of, read_parquet
from layoutflow_spark.sources.schemas import checked_columns, united_columns, with_folder_columns
from layoutflow_spark.sources.tasks import Piece, Reader, ReadTask, Wanted, naming_file

if TYPE_CHECKING:
    from layoutflow.deliveries import Delivery
    from layoutflow.model import Source

MIN_TASK_BYTES = 8 * MIB
MAX_TASK_BYTES = 128 * MIB
OPENING_COST_BYTES = 64 * KIB
MAX_OPENS_ON_DRIVER = 32

Result = TypeVar("Result")
Run = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_READERS: dict[str, Reader] = {"csv": read_csv, "json": read_json, "text": read_lines, "parquet": read_parquet}


@dataclass(frozen=True)
class ReadPlan:
    schema: pa.Schema
    tasks: Sequence[ReadTask]
    unsplittable: Sequence[FileInfo]
    """Files that one task must read whole, however large."""
    plain_parquet_rows: int | None
    """The row count, where Spark's own Parquet reader is sure to give the same rows."""


def plan_read(source: "Source", delivery: "Delivery", *, timezone: str, parallelism: int, run: Run) -> ReadPlan:
    """`run(function, items)` maps on the executors. It is used where many files must be opened."""
    options = ReadOptions.of(source, timezone)
    work = sum(file.size + OPENING_COST_BYTES for file in delivery.files)
    task_bytes = min(MAX_TASK_BYTES, max(MIN_TASK_BYTES, work // (2 * parallelism) + 1))
    files = [Piece(file, 0, file.size, _folder_values(file, delivery, source)) for file in delivery.files]
    declared = to_schema(source.columns)
    if source.format == "parquet":
        footers = _look_into(files, _footer, run)
        pieces = [piece for pair in zip(files, footers, strict=True) for piece in _split_parquet(*pair, task_bytes)]
        found = [(file, footer.schema) for file, footer in zip(files, footers, strict=True)]
        schema = checked_columns(declared, found, options) if declared else united_columns(found)
        unsplittable = [file.file for file, footer in zip(files, footers, strict=True) if len(footer.group_starts) == 1]
    else:
        pieces = _split_text(files, source.format, options, task_bytes, run)
        schema = declared or _text_columns(files, pieces, source.format, options, run)
        unsplittable = [
            piece.file
            for piece in pieces
            if piece.end - piece.start == piece.file.size
            and (piece.file.size > 2 * task_bytes or not _may_split(piece.file, options))
        ]
        footers = []
    schema = schema if declared else with_folder_columns(schema, files)
    wanted = Wanted(schema, bool(declared), options)
    tasks = [ReadTask(_READERS[source.format], wanted, pack) for pack in _packed(pieces, task_bytes)]
    return ReadPlan(schema, tasks, unsplittable, _plain_rows(files, footers, schema))


def _folder_values(file: FileInfo, delivery: "Delivery", source: "Source") -> dict[str, str | None]:
    """A declared column may also come from a folder that the path itself spells out."""
    if not source.columns:
        return partition_values(parent(file.path.removeprefix(delivery.root)))
    values = partition_values(parent(file.path))
    if not values:
        return values
    return {column: list(values.values())[at] for column, at in locate(source.columns, list(values)).items()}


def _look_into(pieces: Sequence[Piece], look: Callable[[Piece], Result], run: Run, far: bool = False) -> list[Result]:
    named = partial(_in_named_file, look)
    return run(named, pieces) if far or len(pieces) > MAX_OPENS_ON_DRIVER else [named(piece) for piece in pieces]


def _in_named_file(look: Callable[[Piece], Result], piece: Piece) -> Result:
    with naming_file(piece.file.path):
        return look(piece)


def _footer(piece: Piece) -> Footer:
    return footer_of(piece.file)


def _text_columns(
    files: Sequence[Piece], pieces: Sequence[Piece], file_format: str, options: ReadOptions, run: Run
) -> pa.Schema:
    if file_format == "text":
        return line_columns(options)
    if file_format == "json":
        is_large = sum(piece.file.size for piece in files) > MIN_TASK_BYTES
        return united_json_columns(_look_into(pieces, partial(json_columns, options=options), run, is_large))
    return united_columns(list(zip(files, _look_into(files, partial(csv_columns, options=options), run), strict=True)))


def _even_cuts(size: int, task_bytes: int) -> list[int]:
    count = -(-size // task_bytes)
    return [size * number // count for number in range(1, count)]


def _cut(file: Piece, cuts: Sequence[int]) -> list[Piece]:
    ends = sorted({0, *cuts, file.end})
    return [file._replace(start=start, end=end) for start, end in pairwise(ends)] or [file]


def _split_parquet(file: Piece, footer: Footer, task_bytes: int) -> list[Piece]:
    cuts = _even_cuts(file.end, task_bytes) if footer.group_starts else []
    return _cut(file, [min(footer.group_starts, key=lambda start: abs(start - cut)) for cut in cuts])


def _may_split(file: FileInfo, options: ReadOptions) -> bool:
    return not text_blocks.codec_by_name(file.path) and text_blocks.is_utf8(options.encoding)


def _split_text(
    files: Sequence[Piece], file_format: str, options: ReadOptions, task_bytes: int, run: Run
) -> list[Piece]:
    record_start: Callable[[bytes], int | None] = text_blocks.first_line_start
    if file_format == "csv":
        record_start = partial(csv_records.first_record_start, delimiters=options.delimiter or csv_records.DELIMITERS)
    probes = [
        file._replace(start=near)
        for file in files
        if _may_split(file.file, options)
        for near in _even_cuts(file.end, task_bytes)
    ]
    cuts: dict[str, list[int]] = {}
    points = _look_into(probes, partial(text_blocks.split_point, first_record_start=record_start), run)
    for probe, point in zip(probes, points, strict=True):
        cuts.setdefault(probe.file.path, []).append(point or 0)
    return [piece for file in files for piece in _cut(file, cuts.get(file.file.path, []))]


def _packed(pieces: Sequence[Piece], task_bytes: int) -> Iterator[tuple[Piece, ...]]:
    """Neighbours stay together, as their rows tend to share partitions."""
    pack: list[Piece] = []
    pack_bytes = 0
    for piece in pieces:
        cost = piece.end - piece.start + OPENING_COST_BYTES
        if pack and pack_bytes + cost // 2 > task_bytes:
            yield tuple(pack)
            pack, pack_bytes = [], 0
        pack.append(piece)
        pack_bytes += cost
    if pack:
        yield tuple(pack)


def _plain_rows(files: Sequence[Piece], footers: Sequence[Footer], schema: pa.Schema) -> int | None:
    def is_plain(file: Piece, footer: Footer) -> bool:
        path, found = file.file.path, dict(zip(footer.schema.names, footer.schema.types, strict=True))
        # Spark takes these characters for a glob, and key=value folders for columns.
        is_plain_path = not is_hidden(name(path)) and not re.search(r"[][{}*?\\:=]", path.rpartition("://")[2])
        return footer.is_plain and is_plain_path and all(found.get(field.name) == field.type for field in schema)

    return sum(footer.row_count for footer in footers) if footers and all(map(is_plain, files, footers)) else None
