"""Cuts a JSON file into blocks with one object a line, also where objects follow each other with no line end."""

import re
from collections.abc import Iterator

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.tasks import FileSplit
from layoutflow_spark.read.sources.text_blocks import blocks_of, end_of_lines, first_line_start

SAMPLE_BYTES = 1 << 14
_ONE_DOCUMENT = re.compile(rb"\s*(\[\s*\{|\{[ \t]*[\r\n])")
# This cannot lie inside a string: the quote would close it, and only , : } or ] could follow.
_END_BEFORE_OBJECT = re.compile(rb'\}(?=[ \t]*+\{[ \t]*+"\s*+[^\s,:}\]])')


def json_blocks(split: FileSplit, encoding: str) -> Iterator[bytes]:
    """Objects are put on lines of their own if a block starts without line ends. Searching all of it would be slow."""
    for number, block in enumerate(blocks_of(split, encoding, _end_of_objects)):
        if number == split.start == 0 and _ONE_DOCUMENT.match(block):
            raise DataError(
                "this is a JSON array or an indented document, and format: json reads JSON Lines, one object a line. "
                "Convert it, for example with jq -c '.[]'.",
                code="wrong_format",
            )
        yield on_own_lines(block) if _END_BEFORE_OBJECT.search(block, 0, SAMPLE_BYTES) else block


def on_own_lines(block: bytes) -> bytes:
    return _END_BEFORE_OBJECT.sub(b"}\n", block)


def _end_of_objects(text: bytes) -> int:
    end = end_of_lines(text)
    return max((found.end() for found in _END_BEFORE_OBJECT.finditer(text, end)), default=end)


def first_object_start(window: bytes) -> int | None:
    line_start = first_line_start(window)
    found = _END_BEFORE_OBJECT.search(window, 0, line_start or len(window))
    return found.end() if found else line_start
