"""Stops where CSV text has two readings, and `quote` or `escape` has not said which is meant."""

import re

import numpy as np

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.csv_escapes import null_field
from layoutflow_spark.read.sources.csv_records import CsvDialect
from layoutflow_spark.read.sources.faults import shown
from layoutflow_spark.read.sources.options import ReadOptions


def may_hide_rows(block: bytes, dialect: CsvDialect, width: int, row_count: int) -> bool:
    """A quick test of a regularly quoted block: whether a record starts and ends on lines as wide as a row."""
    if dialect.quote not in block:
        return False
    characters = np.frombuffer(dialect.masked(block), np.uint8)
    is_line_end = characters == ord("\n" if 0 <= block.find(b"\n") < len(block) - 1 else "\r")
    if np.count_nonzero(is_line_end) == row_count:
        return False
    is_delimiter = characters == dialect.delimiter[0]
    if np.count_nonzero(is_delimiter) == row_count * (width - 1):
        return False
    ends = np.flatnonzero(is_line_end)
    is_quoted = np.flatnonzero(characters == dialect.quote[0]).searchsorted(ends) % 2 == 1
    delimiter_counts = np.diff(np.flatnonzero(is_delimiter).searchsorted(ends), prepend=0)
    edges = np.flatnonzero(np.diff(is_quoted, prepend=False))
    is_whole = delimiter_counts[edges] == width - 1
    return bool((is_whole[:-1:2] & is_whole[1::2]).any())


def require_clear_quoting(record: bytes, cells: list[bytes], dialect: CsvDialect, width: int) -> None:
    """Raises if `record` would also make sense in a file that has no quoting."""
    lines = [line for line in dialect.masked(record).splitlines() if line]
    is_prose = dialect.delimiter == b"," and any(b", " in cell for cell in cells)
    # Only the lines with the two quotes count, so that a ragged row between them hides nothing.
    outer_widths = {line.count(dialect.delimiter) + 1 for line in lines[:1] + lines[-1:]}
    if len(lines) > 1 and not is_prose and outer_widths == {width} != {1}:
        raise DataError(
            f"the {len(lines):,} lines from {shown(record.splitlines()[0].decode())} on are one row if quotes enclose "
            f"values, and {len(lines):,} rows if quotes are plain text. Set quote: '\"' or quote: none.",
            code="ambiguous_dialect",
        )
    for cell in cells:
        if dialect.escapes and not cell.startswith(dialect.quote) and dialect.escapes.is_text_in(cell):
            raise DataError(
                f"{shown(cell.decode())} has the escape character outside quotes. Set quote: none if it escapes there, "
                "as in a database's text export, or quote: '\"' if it is plain text there, as Spark writes it.",
                code="ambiguous_dialect",
            )


def require_clear_backslashes(block: bytes, dialect: CsvDialect, options: ReadOptions) -> None:
    """Raises on the signs of a database's text export: \\N for null, and beside it escapes such as \\n."""
    if b"\\" not in block:
        return
    if "\\N" in options.null_values:
        found = re.search(rb"\\[\\nrt\n%s]" % re.escape(dialect.delimiter), block)
    else:
        found = null_field(b"\\", dialect.delimiter).search(block)
    if found:
        line = block[block.rfind(b"\n", 0, found.start()) + 1 : found.end() + 20].splitlines()[0]
        raise DataError(
            f"{found[0].decode().strip()} in the line {line[-80:].decode(errors='ignore')} may be an escape. "
            "For a text export of PostgreSQL, MySQL or Redshift, set `delimiter`, escape: '\\' and quote: none. "
            "If backslashes are plain text, set escape: none.",
            code="ambiguous_dialect",
        )
