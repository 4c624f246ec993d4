"""Converted values with the reasons why some failed, and the array helpers that the converters share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]


class Converted(NamedTuple):
    """A column in its new type, and the positions whose values did not fit."""

    values: pa.Array
    faults: dict[int, str]
    """The reason for each position that failed. What `values` holds there means nothing."""


def shown(value: object) -> str:
    """`value` quoted and shortened for a message."""
    return repr(value if len(str(value)) <= 60 else str(value)[:60] + "...")


def mask_of(flags: pa.Array) -> Mask:
    """`flags` as a numpy mask, in which null is false."""
    mask: Mask = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def nulled(values: pa.Array, where: Any) -> pa.Array:
    """`values` with null at the positions that `where` marks."""
    return pc.if_else(where, pa.scalar(None, values.type), values)


def faults_at(where: Mask, values: pa.Array, reason: str) -> dict[int, str]:
    """A message of the value and `reason` for each position that `where` marks."""
    positions = np.flatnonzero(where)
    texts = values.take(positions).cast(pa.string()).to_pylist()
    return {position: f"{shown(text)} {reason}" for position, text in zip(positions.tolist(), texts, strict=True)}


def cast_or_none(values: pa.Array, target: pa.DataType) -> pa.Array | None:
    try:
        # Arrow words an error for every value that fails, so a few are tried first.
        values.slice(0, 32).cast(target)
        return values.cast(target)
    except pa.ArrowInvalid:
        return None


def parse_distinct(values: pa.Array, parse: Callable[[pa.Array], Converted]) -> Converted:
    """Parses each distinct value once. `parse` sees no nulls."""
    encoded = values.dictionary_encode()
    parsed, faults = parse(encoded.dictionary)
    if faults:
        codes = encoded.indices.fill_null(-1).to_numpy()
        faults = {int(position): faults[codes[position]] for position in np.flatnonzero(np.isin(codes, list(faults)))}
    return Converted(parsed.take(encoded.indices), faults)
