"""The escapes of database exports and of Spark's CSV writer, such as \\n, \\" and \\N."""

import re

# UTF-8 has no use for these bytes, so they cannot be taken for data.
NULL_MARK = b"\xff"
MASK = b"\xfe"

_CONTROL_CHARACTERS = dict(zip(b"nrtbfv0Z", b"\n\r\t\b\f\v\0\x1a", strict=True))
# MySQL escapes only the line feed, and leaves a carriage return in a value as it is.
_LONE_RETURN = re.compile(rb"\r(?!\n)")


class Escapes:
    """An escape character. It counts inside quotes, and everywhere in a file that has no quoting."""

    def __init__(self, character: bytes, delimiter: bytes, quote: bytes | None) -> None:
        self.character, self.is_everywhere = character, quote is None
        self._structural = [character, *([quote] if quote else [delimiter, b"\n", b"\r"])]
        self.null, self._quote = character + b"N", quote
        self._null_field = null_field(character, delimiter)

    def masked(self, text: bytes) -> bytes:
        """`text` at the same length, without the escaped characters that could be taken for its structure."""
        if self.character in text:
            for escaped in self._structural:
                text = text.replace(self.character + escaped, MASK * 2)
        return _LONE_RETURN.sub(MASK, text) if self.is_everywhere and b"\r" in text else text

    def is_text_in(self, unquoted: bytes) -> bool:
        """Whether `unquoted`, which may be masked, has an escape character that stands for itself."""
        return not self.is_everywhere and (MASK in unquoted or self.character in self._null_field.sub(b"", unquoted))

    def block_for_arrow(self, block: bytes) -> bytes | None:
        """A regularly quoted block for Arrow, or None if its cells must be taken one by one."""
        if self.character not in block and b"\r" not in block:
            return block
        if self._quote:
            parts = self.masked(block).split(self._quote)
            if self.is_text_in(self._quote.join(parts[::2])) or self.null in b"".join(parts[1::2]):
                return None
        return self._for_arrow(block, marks_nulls=True)

    def cell_for_arrow(self, cell: bytes) -> bytes:
        is_quoted = cell[:1] == self._quote
        if (cell[1:-1] if is_quoted else cell) == self.null:
            return NULL_MARK
        if is_quoted or self.is_everywhere:
            return self._for_arrow(cell, marks_nulls=False)
        return cell.replace(self.character, self.character * 2)

    def _for_arrow(self, text: bytes, marks_nulls: bool) -> bytes:
        """Arrow's escape knows no letters and no null, and only makes the next character literal."""
        escape = self.character
        text = text.replace(escape * 2, MASK)
        if self.is_everywhere and b"\r" in text:
            text = _LONE_RETURN.sub(lambda _: escape + b"r", text.replace(escape + b"\r", escape + b"r"))
        if marks_nulls:
            text = self._null_field.sub(NULL_MARK, text)
        for letter, control in _CONTROL_CHARACTERS.items() if escape in text else ():
            text = text.replace(escape + bytes([letter]), escape + bytes([control]))
        return text.replace(MASK, escape * 2)


def null_field(escape: bytes, delimiter: bytes) -> re.Pattern[bytes]:
    """Matches \\N where it is a whole field."""
    # The literal comes first, because the search for it is fast.
    mark, other = re.escape(escape), rb"[^%s\r\n]" % re.escape(delimiter)
    return re.compile(rb"(?s)%sN(?<!%s..)(?<!%s...)(?!%s)" % (mark, other, mark, other))
