"""Reads text files, splitting each line into columns with a regular expression."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from layoutflow.errors import PipelineError
from layoutflow_spark.read.sources.faults import nulled
from layoutflow_spark.read.sources.names import locate, missing_column
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.tally import Tally
from layoutflow_spark.read.sources.tasks import FileSplit, RawRows, WantedColumns
from layoutflow_spark.read.sources.text_blocks import blocks_of

LINE_COLUMN = "value"
# Escapes and character classes are passed over, so that only a real opening bracket is seen.
_GROUP_START = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|(\((?:\?P?<(\w+)>|(?!\?)))")


def _groups(options: ReadOptions) -> tuple[str, list[str]]:
    """The pattern with a numbered name on every group, as Arrow requires, and the names that the user gave."""
    names: list[str] = []

    def numbered(token: re.Match[str]) -> str:
        if not token[1]:
            return token[0]
        names.append(token[2] or "")
        return f"(?P<g{len(names)}>"

    pattern = f"^(?:{_GROUP_START.sub(numbered, options.pattern or f'(?P<{LINE_COLUMN}>.*)')})\\s*$"
    return pattern, names


def line_columns(options: ReadOptions) -> pa.Schema:
    names = _groups(options)[1]
    if not any(names):
        raise PipelineError(
            "The groups of `pattern` have no names. Name them, as in (?P<host>...), or set `columns`.",
            code="unnamed_column",
        )
    return pa.schema([(name, pa.string()) for name in names if name])


def read_lines(split: FileSplit, wanted: WantedColumns, tally: Tally) -> Iterator[RawRows]:
    """Yields the rows of one split of a text file. A line that does not match is malformed."""
    pattern, names = _groups(wanted.options)
    if not any(names) or not wanted.options.pattern:
        names = wanted.schema.names[: len(names)]
    positions = locate(wanted.schema.names, names)
    if missing := wanted.required_in(split) - set(positions):
        raise missing_column(min(missing), names)
    for block in blocks_of(split, wanted.options.encoding):
        every_line = block.splitlines()
        lines = pa.array([line for line in every_line if line and not line.isspace()], pa.string())
        tally.skipped["blank"] += len(every_line) - len(lines)
        groups = pc.extract_regex(lines, pattern)
        malformed = [(line, "does not match the pattern") for line in lines.filter(groups.is_null()).to_pylist()]
        if malformed:
            lines, groups = lines.filter(groups.is_valid()), groups.drop_null()
        captured = {name: groups.field(position) for name, position in positions.items()}
        columns = {name: nulled(texts, pc.equal(texts, "")) for name, texts in captured.items()}
        yield RawRows(columns, len(lines), partial(_lines_at, lines), malformed)


def _lines_at(lines: pa.Array, positions: Sequence[int]) -> list[str]:
    return list(lines.take(positions).to_pylist())
