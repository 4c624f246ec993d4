"""Tells what a file is from its first bytes, so that a message can name it."""

import re

SIGNATURE_BYTES = 512
COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh[1-9]1AY&SY",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
    "deflate": rb"x[\x9c\xda]",
    "snappy": rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00",
    "lzo": rb"\x89LZO\x00",
    "Unix compress": rb"\x1f\x9d",
}
_FORMATS = {
    "Parquet": rb"PAR1\x15",
    "ORC": rb"ORC.{0,16}[\x00\x08]",
    "Avro": rb"Obj\x01.{1,200}avro\.",
    "a zip archive or workbook": rb"PK\x03\x04",
    "a 7z archive": rb"7z\xbc\xaf\x27\x1c",
    "a tar archive": rb".{257}ustar {0,2}\x00",
    "an Excel 97 workbook": rb"\xd0\xcf\x11\xe0",
}
_SIGNATURES = {kind: re.compile(signature, re.DOTALL) for kind, signature in (COMPRESSIONS | _FORMATS).items()}


def binary_kind(start: bytes) -> str | None:
    """The compression or the binary format of the file that starts with these bytes, if it is a known one."""
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(start)), None)


def other_than_parquet(start: bytes) -> str | None:
    """What a file is that never was Parquet. None for one that is empty, unknown, or may be damaged Parquet."""
    if not start or start.startswith(b"PAR"):
        return None
    if kind := binary_kind(start):
        return f"compressed with {kind}" if kind in COMPRESSIONS else kind
    return None if b"\0" in start else "text, such as CSV or JSON"
