"""Finds where CSV records and fields start and end. It follows RFC 4180; a quote in an unquoted field is text."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from pyarrow import csv

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.csv_escapes import Escapes
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.text_blocks import end_of_lines

DELIMITERS = ",\t;|"
QUOTE_ADVICE = "If quotes are plain text in this file, set quote: none; if it writes one as \\\", set escape: '\\'"
# Python's csv module writes \r\r\n on Windows, unless it is told not to.
_LINE = re.compile(rb"([^\r\n]*+)(?:\r{0,2}\n|\r)")
_NO_QUOTE = b"\xfd"
"""A byte that UTF-8 has no use for."""


class CsvMarks(NamedTuple):
    """The characters that a source gives a meaning to, besides the delimiter."""

    quote: bytes | None
    escape: bytes | None
    comment: bytes | None
    keeps_empty_rows: bool
    """Whether delimiters with nothing between them are a row of nulls, and only an empty line is blank."""

    @classmethod
    def of(cls, options: ReadOptions) -> Self:
        quote, escape = options.quote or '"', options.escape or "none"
        return cls(
            None if quote == "none" else quote.encode(),
            # A quote that is escaped by a quote is RFC 4180.
            None if escape in ("none", quote) else escape.encode(),
            options.comment.encode() if options.comment else None,
            options.is_export,
        )


class Record(NamedTuple):
    """A row as it is written, which may span lines."""

    text: bytes
    is_well_quoted: bool
    end: int
    """Where the next record starts."""


class CsvDialect:
    """Takes CSV text with one delimiter apart into records and fields."""

    def __init__(self, delimiter: str, marks: CsvMarks, is_spaced: bool = False) -> None:
        """With `is_spaced`, a space after the delimiter is part of the delimiter."""
        self._is_spaced, self._comment = is_spaced, marks.comment
        self._keeps_empty_rows = marks.keeps_empty_rows
        self.delimiter, self.quote = delimiter.encode(), marks.quote or _NO_QUOTE
        self.filler = self.delimiter + self.quote + b" \t\r\n"
        """The characters of rows that hold nothing."""
        self.escapes = Escapes(marks.escape, self.delimiter, marks.quote) if marks.escape else None
        mark, quote = re.escape(self.delimiter), re.escape(self.quote)
        padding = b"" if delimiter == " " else b" *+"
        opened = padding + quote + _quoted_text(quote)
        bare = rb"(?!%s%s)[^%s\r\n]*+" % (padding, quote, mark)
        field = rb"(?>%s%s%s(?=[%s\r\n])|%s)" % (opened, quote, padding, mark, bare)
        comment = re.escape(marks.comment) + rb"[^\r\n]*+|" if marks.comment else b""
        self._cell = re.compile(
            rb"(?:%s(%s%s%s)%s|%s(%s))%s"
            % (padding, quote, _quoted_text(quote), quote, padding, b" ?" if is_spaced else b"", bare, mark)
        )
        self._record = re.compile(rb"(%s%s(?:%s%s)*+)(?:\r{0,2}\n|\r)" % (comment, field, mark, field))
        self._open_record = re.compile(rb"(?:%s%s)*+%s(%s?)" % (field, mark, opened, quote))
        self._regular_record = re.compile(rb"(?:[^%s\r\n]++|%s[^%s]*+%s)++" % ((quote,) * 4))
        self._may_touch_quote = np.isin(np.arange(256), list(self.delimiter + b"\r\n" + self.quote))

    def parse_options(self, drops_empty_lines: bool) -> csv.ParseOptions:
        """For text from `for_arrow` or `joined`."""
        return csv.ParseOptions(
            delimiter=self.delimiter.decode(),
            quote_char=self.quote != _NO_QUOTE and self.quote.decode(),
            escape_char=self.escapes.character.decode() if self.escapes else False,
            newlines_in_values=True,
            ignore_empty_lines=drops_empty_lines,
        )

    def masked(self, text: bytes) -> bytes:
        return self.escapes.masked(text) if self.escapes else text

    def is_comment(self, record: bytes) -> bool:
        return self._comment is not None and record.startswith(self._comment)

    def _may_have_comment(self, text: bytes) -> bool:
        mark = self._comment
        return mark is not None and (text.startswith(mark) or b"\n" + mark in text or b"\r" + mark in text)

    def _regular_quote_count(self, text: bytes) -> int | None:
        """The number of quotes, if each opens a field, closes one or is doubled, so that counting tells their role."""
        characters = np.frombuffer(text, np.uint8)
        quotes = np.flatnonzero(characters == self.quote[0])
        before_opening = characters.take(quotes[::2] - 1, mode="clip")
        after_closing = characters.take(quotes[1::2] + 1, mode="clip")
        is_regular = self._may_touch_quote[before_opening].all() and self._may_touch_quote[after_closing].all()
        return len(quotes) if is_regular and not self._may_have_comment(text) else None

    def for_arrow(self, block: bytes) -> bytes | None:
        """`block` for Arrow's parser, or None if it must be gone through row by row."""
        masked = self.masked(block)
        if self.quote in masked:
            count = self._regular_quote_count(masked)
            if self._is_spaced or count is None or count % 2:
                return None
        elif self._may_have_comment(masked) or (self._is_spaced and self.escapes):
            return None
        if self.escapes:
            return self.escapes.block_for_arrow(block)
        return block.replace(self.delimiter + b" ", self.delimiter) if self._is_spaced else block

    def end_of_records(self, text: bytes) -> int:
        """The length of the whole records that `text` starts with."""
        text = self.masked(text)
        end = end_of_lines(text)
        if self.quote not in text:
            return end
        if (count := self._regular_quote_count(text)) is None:
            return max((record.end for record in self._whole_records(text[:end], text)), default=0)
        count -= text.count(self.quote, end)
        while count % 2:
            earlier = end_of_lines(text, text.rfind(self.quote, 0, end))
            count, end = count - text.count(self.quote, earlier, end), earlier
        return end

    def _whole_records(self, masked: bytes, text: bytes) -> Iterator[Record]:
        """Yields the records of `text` until a quote stays open or a line has no end."""
        start, record_pattern = 0, self._record if self.quote in masked else _LINE
        while start < len(masked):
            record = found = record_pattern.match(masked, start)
            if not found:
                broken, found = self._open_record.match(masked, start), _LINE.match(masked, start)
                if not broken or not broken[1] or not found:
                    return
                if found.end(1) < broken.end():
                    raise _unclosed_quote(text[start:])
            yield Record(text[start : found.end(1)], record is not None, start := found.end())

    def records(self, block: bytes) -> Iterator[Record]:
        """Yields each record, empty lines and comments too."""
        end, masked = 0, self.masked(block)
        for record in self._whole_records(masked, block):
            end = record.end
            yield record
        if rest := block[end:]:
            if self.quote in masked[end:]:
                raise _unclosed_quote(rest)
            raise DataError(f"the last row, {rest[:80]!r}, ends in an escape. Check `escape`.", code="damaged_file")

    def regular_records(self, block: bytes) -> list[bytes]:
        """The records of a block that `for_arrow` takes, without its empty lines, found faster than by `records`."""
        if self.escapes:
            return [record.text for record in self.records(block) if record.text]
        return self._regular_record.findall(block) if self.quote in block else list(filter(None, block.splitlines()))

    def cells(self, record: bytes) -> list[bytes]:
        """The fields as they are written, with their quotes and escapes."""
        if self.escapes:
            found = self._cell.finditer(self.masked(record) + self.delimiter)
            return [record[slice(*cell.span(cell.lastindex or 0))] for cell in found]
        if self.quote in record or self._is_spaced:
            return [quoted or bare for quoted, bare in self._cell.findall(record + self.delimiter)]
        return record.split(self.delimiter)

    def fields(self, record: bytes) -> list[bytes]:
        """The fields without their quotes."""
        quote, cells = self.quote, self.cells(record)
        if quote not in record:
            return cells
        return [cell[1:-1].replace(quote * 2, quote) if cell[:1] == quote else cell for cell in cells]

    def is_blank(self, record: bytes) -> bool:
        if self._keeps_empty_rows:
            return not record
        return not record.strip(self.filler) and not any(map(bytes.strip, self.fields(record)))

    def joined(self, rows: list[list[bytes]]) -> bytes:
        """Rows of cells as text for Arrow's parser."""
        if self.escapes:
            rows = [list(map(self.escapes.cell_for_arrow, row)) for row in rows]
        return b"".join(self.delimiter.join(row) + b"\n" for row in rows)


dialect_for = cache(CsvDialect)


def _quoted_text(quote: bytes) -> bytes:
    return rb"(?:[^%s]++|%s%s)*+" % (quote, quote, quote)


def _unclosed_quote(text: bytes) -> DataError:
    return DataError(
        f"a quote is not closed in the row that starts {text[:80].splitlines()[0].decode(errors='replace')!r}, "
        f"so the rows after it cannot be told apart. {QUOTE_ADVICE}; else mend the file.",
        code="unclosed_quote",
    )


def first_record_start(window: bytes, delimiters: str, marks: CsvMarks) -> int | None:
    """The first line start in `window` that cannot lie inside quotes, as no valid closing quote follows it."""
    if marks.quote is None:
        line_end = re.search(rb"[^%s]\n" % re.escape(marks.escape or b"\n"), window)
        return line_end.end() if line_end else None
    quote = re.escape(marks.quote)
    closing = re.compile(rb"%s%s( *+(?:[%s\r\n]|\Z))?" % (_quoted_text(quote), quote, re.escape(delimiters.encode())))
    window = dialect_for(delimiters[0], marks).masked(window)
    start = window.find(b"\n") + 1
    while 0 < start < len(window) // 8:
        if window.find(marks.quote, start) < 0 or not (found := closing.match(window, start)) or found[1] is None:
            return start
        start = window.find(b"\n", found.start(1)) + 1
    return None
