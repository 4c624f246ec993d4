"""Finds where CSV records and fields start and end. It follows RFC 4180; a quote in an unquoted field is text."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.text_blocks import end_of_lines

DELIMITERS = ",\t;|"
_LINE = re.compile(rb"[^\r\n]+")
_REGULAR_RECORD = re.compile(rb'(?:[^"\r\n]++|"[^"]*+")++')
_QUOTE = ord('"')
_QUOTED_TEXT = rb'(?:[^"]++|"")*+'


class CsvDialect:
    """Takes CSV text with one delimiter apart into records and fields."""

    def __init__(self, delimiter: str, is_spaced: bool = False) -> None:
        """With `is_spaced`, a space after the delimiter is part of the delimiter."""
        self._is_spaced = is_spaced
        self.delimiter = delimiter.encode()
        mark = re.escape(self.delimiter)
        padding = b"" if delimiter == " " else b" *+"
        bare = rb'(?!%s")[^%s\r\n]*+' % (padding, mark)
        quoted = rb'%s"(%s)"%s' % (padding, _QUOTED_TEXT, padding)
        field = rb"(?>%s(?=[%s\r\n])|%s)" % (quoted, mark, bare)
        self._field = re.compile(rb"(?:%s|(%s))%s" % (quoted, bare, mark))
        self._record = re.compile(rb"%s(?:%s%s)*+(?=[\r\n])" % (field, mark, field))
        self._open_record = re.compile(rb'(?:%s%s)*+%s"%s("?)' % (field, mark, padding, _QUOTED_TEXT))
        self._may_touch_quote = np.isin(np.arange(256), list(self.delimiter + b'\r\n"'))

    def _is_regular(self, text: bytes) -> bool:
        """Whether each quote opens a field, closes one or is doubled, so that counting quotes tells their role."""
        if b'"' not in text:
            return True
        characters = np.frombuffer(text, np.uint8)
        quotes = np.flatnonzero(characters == _QUOTE)
        before_opening = characters.take(quotes[::2] - 1, mode="clip")
        after_closing = characters.take(quotes[1::2] + 1, mode="clip")
        return bool(self._may_touch_quote[before_opening].all() and self._may_touch_quote[after_closing].all())

    def as_rfc_4180(self, block: bytes) -> bytes | None:
        """`block` for a strict parser, or None if it must be gone through row by row."""
        if b'"' not in block:
            return self._unspaced(block)
        is_strict = not self._is_spaced and self._is_regular(block) and _quote_count(block, len(block)) % 2 == 0
        return block if is_strict else None

    def _unspaced(self, text: bytes) -> bytes:
        return text.replace(self.delimiter + b" ", self.delimiter) if self._is_spaced else text

    def end_of_records(self, text: bytes) -> int:
        """The length of the whole records that `text` starts with."""
        end = end_of_lines(text)
        if b'"' not in text:
            return end
        if not self._is_regular(text):
            return max((stop for _, stop, _ in self._spans(text[:end])), default=-1) + 1
        quote_count = _quote_count(text, end)
        while quote_count % 2:
            earlier = end_of_lines(text, text.rfind(b'"', 0, end))
            quote_count, end = quote_count - text.count(b'"', earlier, end), earlier
        return end

    def _spans(self, text: bytes) -> Iterator[tuple[int, int, bool]]:
        """Yields the start and stop of each record and whether it is well quoted, until a quote stays open."""
        start = 0
        while start < len(text):
            if record := self._record.match(text, start):
                stop = record.end()
            else:
                broken = self._open_record.match(text, start)
                if not broken or not broken[broken.re.groups]:
                    return
                stop = next(_LINE.finditer(text, start)).end()
                if stop < broken.end():
                    raise _unclosed_quote(text[start:])
            yield start, stop, record is not None
            start = stop + 1

    def records(self, block: bytes) -> Iterator[tuple[bytes, bool]]:
        """Yields each record, which may span lines, and whether it is well quoted."""
        if b'"' not in block:
            yield from ((line[0], True) for line in _LINE.finditer(block))
            return
        stop = -1
        for start, stop, is_well_quoted in self._spans(block):
            if start < stop:
                yield block[start:stop], is_well_quoted
        if stop + 1 < len(block):
            raise _unclosed_quote(block[stop + 1 :])

    def regular_records(self, block: bytes) -> list[bytes]:
        """The records of a block that `as_rfc_4180` takes, found faster than by `records`."""
        return _REGULAR_RECORD.findall(block) if b'"' in block else list(filter(None, block.splitlines()))

    def fields(self, record: bytes) -> list[bytes]:
        if b'"' not in record:
            return self._unspaced(record).split(self.delimiter)
        space = b" " if self._is_spaced else b""
        found = self._field.findall(record + self.delimiter)
        return [quoted.replace(b'""', b'"') or bare.removeprefix(space) for quoted, bare in found]

    def is_blank(self, record: bytes) -> bool:
        return not record.strip(self.delimiter + b' \t"') and not any(map(bytes.strip, self.fields(record)))

    def joined(self, fields: list[bytes]) -> bytes:
        return self.delimiter.join(b'"%s"' % field.replace(b'"', b'""') for field in fields)


dialect_for = cache(CsvDialect)


def _quote_count(text: bytes, end: int) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8, end) == _QUOTE))


def _unclosed_quote(text: bytes) -> DataError:
    return DataError(
        f"a quote is not closed in the row that starts {text[:80].splitlines()[0].decode(errors='replace')!r}, "
        'so the rows after it cannot be told apart. Mend the file: a quote inside quotes is written "".',
        code="unclosed_quote",
    )


def first_record_start(window: bytes, delimiters: str) -> int | None:
    """The first line start in `window` that cannot lie inside quotes, as no valid closing quote follows it."""
    closing = re.compile(rb'%s"( *+(?:[%s\r\n]|\Z))?' % (_QUOTED_TEXT, re.escape(delimiters.encode())))
    start = window.find(b"\n") + 1
    while 0 < start < len(window) // 8:
        if window.find(b'"', start) < 0 or not (quote := closing.match(window, start)) or quote[1] is None:
            return start
        start = window.find(b"\n", quote.start(1)) + 1
    return None
