"""Slices: the part of an input that one batch or partition of a table is computed from."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from layoutflow.model.base import Names, Settings, names_as_keys


class Window(Settings):
    """For the partition of one date, the input's partitions of the days around it."""

    before: int = Field(default=0, ge=0, le=3660)
    after: int = Field(default=0, ge=0, le=3660)


SLICE_KINDS = ("<word>", "<window>")
"""Pydantic puts these into an error's location."""
Slice = Annotated[
    Annotated[Literal["batch", "partition", "all"], Tag(SLICE_KINDS[0])] | Annotated[Window, Tag(SLICE_KINDS[1])],
    Discriminator(lambda given: SLICE_KINDS[isinstance(given, Mapping | Window)]),
]


def _without_slices(given: Any) -> Any:
    return names_as_keys(given, lambda name: None)


Inputs = Annotated[
    Mapping[str, Slice | None],
    BeforeValidator(_without_slices, json_schema_input_type=Names | Mapping[str, Slice | None]),
]
