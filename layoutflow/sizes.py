"""Byte counts as people write and read them."""

import re

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Units are binary however they are spelled, as in Spark: 256m, 256mb and 256MiB are one size."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size. Write it like 256MiB or 1GiB.")
    return int(float(match[1]) * (1 << 10 * " kmgt".index((match[2] or " ").lower())))


def format_size(byte_count: float) -> str:
    for unit, size in (("TiB", 1 << 40), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if byte_count >= size:
            return f"{byte_count / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{byte_count:.0f} B"
