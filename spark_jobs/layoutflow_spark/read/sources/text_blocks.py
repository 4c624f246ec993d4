"""Reads a text file as UTF-8 blocks of whole records, and finds where a large one can be split."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa

from layoutflow.errors import DataError
from layoutflow.layout.file_kinds import COMPRESSIONS, SIGNATURE_BYTES, binary_kind
from layoutflow.sizes import MIB, format_size
from layoutflow.stores.registry import storage_for
from layoutflow.stores.storage import Storage
from layoutflow_spark.read.sources.tasks import FileSplit

BLOCK_BYTES = 2 * MIB
MAX_RECORD_BYTES = 4 * MIB

_CODEC_BY_SUFFIX = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
# Hadoop's framings of these have no signature.
_UNREAD_SUFFIXES = ("deflate", "snappy", "lzo", "lzo_deflate", "lzma")
# The longer marks come first, as one of UTF-32 starts like one of UTF-16.
_ENCODING_BY_BOM = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    codecs.BOM_UTF8: "utf-8",
}
# Without a mark, Latin letters in UTF-16 or UTF-32 are valid UTF-8 too, with a NUL beside each.
_WIDE_LETTERS = re.compile(rb"(?:[^\0]\0{1,3}){4}|(?:\0{1,3}[^\0]){4}")


def codec_by_name(path: str) -> str | None:
    return _CODEC_BY_SUFFIX.get(path.rpartition(".")[2].lower())


def codec_of(path: str, file: pa.NativeFile, encoding: str) -> str | None:
    """The compression of a file. Raises if it is one that Arrow cannot undo, or if the file is no text."""
    start = file.read_at(min(SIGNATURE_BYTES, file.size()), 0) if file.size() else b""
    if (kind := binary_kind(start)) in _CODEC_BY_SUFFIX.values():
        return kind
    if not kind and (suffix := path.rpartition(".")[2].lower()) in _UNREAD_SUFFIXES:
        raise _unknown_compression(suffix)
    _require_text(start, encoding)
    return codec_by_name(path)


def _require_text(start: bytes, encoding: str, unpacked_from: str | None = None) -> None:
    if (kind := binary_kind(start)) in COMPRESSIONS:
        raise _unknown_compression(f"{kind} inside {unpacked_from}" if unpacked_from else str(kind))
    if kind:
        advice = "Set format: parquet" if kind == "Parquet" else "Unpack or convert it"
        raise DataError(f"this is not text but {kind}. {advice}.", code="wrong_format")
    marked = next((name for mark, name in _ENCODING_BY_BOM.items() if start.startswith(mark)), None)
    if marked and not codecs.lookup(encoding).name.startswith(marked):
        raise DataError(
            f"this starts with the byte order mark of {marked}, so it is not {encoding}. Set `encoding` to {marked}.",
            code="bad_encoding",
        )
    if _WIDE_LETTERS.match(start) and not codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
        raise DataError(
            f"this has a NUL beside each letter, so it is not {encoding}. Set `encoding`: utf-16-le or utf-16-be.",
            code="bad_encoding",
        )


def _unknown_compression(kind: str) -> DataError:
    return DataError(
        f"this is compressed with {kind}, which cannot be read. Deliver it plain, or as gzip, bzip2, zstd or lz4.",
        code="unknown_compression",
    )


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def damage_as_data_error(kind: str, storage: Storage) -> Iterator[None]:
    """Turns Arrow's complaints about a file's bytes into a DataError, and lets storage failures pass."""
    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        # Arrow raises OSError both for bad bytes and for a failing disk or store, which a retry may mend.
        if storage.is_store_failure(error):
            raise
        raise DataError(
            f"this is cut off, damaged or not {kind} ({str(error).strip()}). Deliver it again.", code="damaged_file"
        ) from None


def _chunks(split: FileSplit, encoding: str) -> Iterator[bytes]:
    path = split.file.path
    with storage_for(path).open(path) as file:
        codec = codec_of(path, file, encoding)
        if not codec and is_utf8(encoding):
            for at in range(split.start, split.end, BLOCK_BYTES):
                yield file.read_at(min(BLOCK_BYTES, split.end - at), at)
            if file.size() != split.file.size:
                raise FileNotFoundError(path)
            return
        if codec and not split.file.size:
            raise DataError(
                f"this is cut off: even an empty {codec} file has some bytes. Deliver it again.", code="damaged_file"
            )
        file.seek(0)
        # The decompressor asks for 64 KiB at a time, which on an object store would be a request each.
        stream = pa.input_stream(file, compression=codec, buffer_size=min(BLOCK_BYTES, split.file.size))
        with damage_as_data_error(codec or "text", storage_for(path)):
            _require_text(first := stream.read(BLOCK_BYTES), encoding, codec)
            chunks: Iterator[bytes] = chain([first], iter(lambda: stream.read(BLOCK_BYTES), b""))
            yield from chunks if is_utf8(encoding) else (text.encode() for text in codecs.iterdecode(chunks, encoding))


def lines_of(block: bytes) -> list[bytes]:
    return [line for line in block.splitlines() if line and not line.isspace()]


def end_of_lines(text: bytes, before: int | None = None) -> int:
    """The length of the whole lines that `text` starts with."""
    return text.rfind(b"\n", 0, before) + 1 or text.rfind(b"\r", 0, before) + 1


def blocks_of(
    split: FileSplit, encoding: str, end_of_records: Callable[[bytes], int] = end_of_lines
) -> Iterator[bytes]:
    """Yields a split as UTF-8 blocks of whole records. Each ends with a line end, unless its record never ends."""
    pending = b""
    try:
        for number, chunk in enumerate(_chunks(split, encoding)):
            if end := end_of_records(pending) if pending else 0:
                yield _checked(pending[:end])
            if len(pending) - end > MAX_RECORD_BYTES:
                raise DataError(
                    f"the row that starts {pending[end : end + 60].decode(errors='replace')!r} is over "
                    f"{format_size(MAX_RECORD_BYTES)}, the limit. Look there for an unclosed quote or lost line ends.",
                    code="row_too_long",
                )
            is_first = number == 0 and split.start == 0
            pending = chunk.removeprefix(codecs.BOM_UTF8) if is_first else pending[end:] + chunk
        if pending := pending.removesuffix(b"\x1a"):
            pending += b"" if pending.endswith(b"\n") else b"\n"
            end = end_of_records(pending)
            yield from (_checked(block) for block in (pending[:end], pending[end:]) if block)
    except UnicodeError as error:
        found = str(error)
        if isinstance(error, UnicodeDecodeError):
            found = repr(error.object[max(0, error.start - 20) : error.end + 20])
        raise DataError(
            f"{found} is not {encoding}. Set `encoding` to the one that the file was saved in, "
            "such as windows-1252 or utf-16.",
            code="bad_encoding",
        ) from None


def parts_of(block: bytes, end_of_records: Callable[[bytes], int] = end_of_lines) -> Iterator[bytes]:
    """Cuts `block` into smaller ones, so that a bad row slows down only its neighbours."""
    start = 0
    while start < len(block):
        end = start + (end_of_records(block[start : start + BLOCK_BYTES // 16]) or len(block))
        yield block[start:end]
        start = end


def _checked(block: bytes) -> bytes:
    if not block.isascii():
        block.decode()
    return block


def split_point(split: FileSplit, first_record_start: Callable[[bytes], int | None]) -> int | None:
    """The start of a record soon after the start of `split`, if one can be proven."""
    file, near = split.file, split.start
    with storage_for(file.path).open(file.path) as opened:
        if codec_of(file.path, opened, "utf-8"):
            return None
        # A record that is open at `near` ends within this window, or the task before refuses it.
        start = first_record_start(opened.read_at(min(MAX_RECORD_BYTES + 2 * BLOCK_BYTES, file.size - near), near))
    return None if start is None else near + start


def first_line_start(window: bytes) -> int | None:
    return window.find(b"\n") + 1 or None
