"""Cuts large files into splits, and packs the splits into tasks."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from layoutflow.layout.planner import pack_in_order
from layoutflow.sizes import KIB, MIB
from layoutflow.stores.storage import FileInfo
from layoutflow_spark.read.sources import csv_records, json_lines, text_blocks
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.parquet_reader import Footer
from layoutflow_spark.read.sources.tasks import FileSplit, MapOnExecutors, inspect_splits

MIN_TASK_BYTES = 8 * MIB
MAX_TASK_BYTES = 128 * MIB
OPENING_COST_BYTES = 64 * KIB
"""Opening a file takes about as long as reading this many bytes."""


def task_bytes_for(files: Sequence[FileInfo], parallelism: int) -> int:
    """The bytes that one task should read, so that each core gets about two tasks."""
    work = sum(file.size + OPENING_COST_BYTES for file in files)
    return min(MAX_TASK_BYTES, max(MIN_TASK_BYTES, work // (2 * parallelism) + 1))


def _even_cuts(size: int, task_bytes: int) -> list[int]:
    count = -(-size // task_bytes)
    return [size * number // count for number in range(1, count)]


def _cut(file: FileSplit, cuts: Sequence[int]) -> list[FileSplit]:
    ends = sorted({0, *cuts, file.end})
    return [file._replace(start=start, end=end) for start, end in pairwise(ends)] or [file]


def split_parquet(file: FileSplit, footer: Footer, task_bytes: int) -> list[FileSplit]:
    """Cuts a file between row groups."""
    cuts = _even_cuts(file.end, task_bytes) if footer.group_starts else []
    return _cut(file, [min(footer.group_starts, key=lambda start: abs(start - cut)) for cut in cuts])


def _may_split(file: FileInfo, options: ReadOptions) -> bool:
    return not text_blocks.codec_by_name(file.path) and text_blocks.is_utf8(options.encoding)


def split_text(
    files: Sequence[FileSplit], file_format: str, options: ReadOptions, task_bytes: int, run: MapOnExecutors
) -> list[FileSplit]:
    """Cuts uncompressed UTF-8 files between records. Other files stay whole."""
    record_start: Callable[[bytes], int | None] = text_blocks.first_line_start
    if file_format == "csv":
        delimiters, marks = options.delimiter or csv_records.DELIMITERS, csv_records.CsvMarks.of(options)
        record_start = partial(csv_records.first_record_start, delimiters=delimiters, marks=marks)
    elif file_format == "json":
        record_start = json_lines.first_object_start
    probes = [
        file._replace(start=near)
        for file in files
        if _may_split(file.file, options)
        for near in _even_cuts(file.end, task_bytes)
    ]
    cuts: dict[str, list[int]] = {}
    points = inspect_splits(probes, partial(text_blocks.split_point, first_record_start=record_start), run)
    for probe, point in zip(probes, points, strict=True):
        cuts.setdefault(probe.file.path, []).append(point or 0)
    return [split for file in files for split in _cut(file, cuts.get(file.file.path, []))]


def packed(splits: Sequence[FileSplit], task_bytes: int) -> list[tuple[FileSplit, ...]]:
    """The splits of each task. They keep their order, as the rows of neighbours tend to share partitions."""
    costs = [split.end - split.start + OPENING_COST_BYTES for split in splits]
    return [tuple(splits[run.start : run.stop]) for run in pack_in_order(costs, task_bytes)]


def unsplit_text(splits: Sequence[FileSplit], options: ReadOptions, task_bytes: int) -> list[FileInfo]:
    """The files that cannot be split, or should have been and were not."""
    whole = (split.file for split in splits if split.end - split.start == split.file.size)
    return [file for file in whole if file.size > 2 * task_bytes or not _may_split(file, options)]
