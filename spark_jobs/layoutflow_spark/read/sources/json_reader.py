"""Reads JSON Lines. Arrow parses each block; a block that it refuses is parsed line by line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json

from layoutflow_spark.read.sources.json_lines import SAMPLE_BYTES, json_blocks
from layoutflow_spark.read.sources.json_values import Number, keys_for, objects_in, shaped, text_shape
from layoutflow_spark.read.sources.names import missing_column, name_key
from layoutflow_spark.read.sources.tally import Tally
from layoutflow_spark.read.sources.tasks import FileSplit, RawRows, WantedColumns, as_array, record_picker
from layoutflow_spark.read.sources.text_blocks import lines_of, parts_of

_SUGGESTED_KEYS = 1000


def parse_block(block: bytes, schema: pa.Schema | None = None) -> pa.Table:
    """Parses with Arrow. Raises ArrowInvalid unless each line is one object and each key has one kind of value."""
    table = json.read_json(
        pa.py_buffer(block),
        json.ReadOptions(use_threads=False, block_size=len(block) + 1),
        json.ParseOptions(explicit_schema=schema),
    )
    line_count = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    if table.num_rows != line_count and table.num_rows != len(lines_of(block)):
        raise pa.ArrowInvalid("objects and lines differ in number")
    return table


def read_json(split: FileSplit, wanted: WantedColumns, tally: Tally) -> Iterator[RawRows]:
    """Yields the rows of one split of a JSON Lines file."""
    target = pa.struct(list(wanted.schema))
    first_keys: list[str] = []
    has_values = False
    required = wanted.required_in(split)
    for block in json_blocks(split, wanted.options.encoding):
        top = block[: block.find(b"\n", SAMPLE_BYTES) + 1 or None]
        sample = [value for _, value in objects_in(top) if isinstance(value, dict)]
        first_keys = first_keys or list({key: None for members in sample for key in members})
        for rows in _rows_of(block, target, sample, wanted):
            filled = {name for name, values in rows.columns.items() if values.null_count < len(values)}
            has_values = has_values or bool(filled)
            tally.found_keys |= filled
            tally.required_keys |= required if rows.row_count else set()
            yield rows
        tally.found_keys |= {name for name in required - tally.found_keys if _has_key(block, name)}
    tally.sample_keys.update(first_keys[: max(0, _SUGGESTED_KEYS - len(tally.sample_keys))])
    has_no_wanted_key = not has_values and {*map(name_key, first_keys)}.isdisjoint(map(name_key, target.names))
    if first_keys and has_no_wanted_key and required:
        raise missing_column(min(required), first_keys)


def _has_key(block: bytes, name: str) -> bool:
    """Whether an object has this key, whose values are all null or rejected. Arrow reads an absent key as null too."""
    key = name_key(name)
    # Only lines with something like the key are parsed. Letters beyond ASCII have too many spellings for that.
    likeness = f'"{key.lstrip("_")}"'.encode() if key.isascii() else b""
    if likeness not in (squeezed := block.translate(None, b" \t_-").lower()):
        return False
    lines = (line for line, bare in zip(block.split(b"\n"), squeezed.split(b"\n"), strict=True) if likeness in bare)
    objects = (value for line in lines for _, value in objects_in(line) if isinstance(value, dict))
    return any(key in map(name_key, members) for members in objects)


def _rows_of(
    block: bytes, target: pa.DataType, sample: list[dict[str, Any]], wanted: WantedColumns
) -> Iterator[RawRows]:
    # Arrow would turn a marker like -999 into a number before it can be recognised.
    if any(re.match(r"-?\d|true|false", text) for text in wanted.options.null_values):
        yield _line_by_line(block, target, wanted)
    elif rows := _all_at_once(block, target, sample):
        yield rows
    else:
        yield from (
            _all_at_once(part, target, sample) or _line_by_line(part, target, wanted) for part in parts_of(block)
        )


def _all_at_once(block: bytes, target: pa.DataType, sample: list[dict[str, Any]]) -> RawRows | None:
    # ArrowInvalid is a ValueError too.
    with suppress(ValueError, pa.ArrowNotImplementedError):
        written = _written_type(sample, target)
        table = parse_block(block, pa.schema(list(written)))
        if not _has_other_spellings(pa.struct(list(table.schema)), written):
            columns = {name: as_array(table[field.name]) for name, field in zip(target.names, written, strict=True)}
            return RawRows(columns, table.num_rows, record_picker(lambda: lines_of(block)))
    return None


def _written_type(sample: list[Any], target: pa.DataType) -> pa.DataType:
    """What Arrow must be told to expect, to read values like those of `sample` without loss."""
    types = pa.types
    if types.is_struct(target):
        objects = [value for value in sample if isinstance(value, dict)]
        keys = keys_for(target, {key: None for members in objects for key in members})
        written = [(keys.get(field.name, field.name), field.type) for field in target]
        return pa.struct([(key, _written_type([item.get(key) for item in objects], kind)) for key, kind in written])
    if types.is_list(target):
        items = [item for value in sample if isinstance(value, list) for item in value]
        return pa.list_(_written_type(items, target.value_type))
    first = next((value for value in sample if value is not None), None)
    if types.is_map(target) or isinstance(first, bool):
        return target if types.is_map(target) else pa.bool_()
    if isinstance(first, Number):
        return target if types.is_decimal(target) else pa.float64() if types.is_floating(target) else pa.int64()
    is_text = first is not None or types.is_temporal(target) or target == pa.binary()
    return pa.string() if is_text else pa.float64() if types.is_floating(target) else target


def _has_other_spellings(found: pa.DataType, written: pa.DataType) -> bool:
    """Whether a wanted key also came in another case or spacing, which Arrow takes for another key."""
    if pa.types.is_list(written):
        return _has_other_spellings(found.value_type, written.value_type)
    if not pa.types.is_struct(written):
        return False
    unexpected = {name_key(key) for key in set(found.names) - set(written.names)}
    return any(
        name_key(field.name) in unexpected or _has_other_spellings(found.field(field.name).type, field.type)
        for field in written
    )


def _line_by_line(block: bytes, target: pa.DataType, wanted: WantedColumns) -> RawRows:
    kept, objects, malformed = [], [], []
    for line, value in objects_in(block):
        try:
            if isinstance(value, str):
                raise ValueError(value)
            objects.append(shaped(value, target, wanted.options.decimal_separator or "."))
            kept.append(line)
        except ValueError as error:
            malformed.append((line.decode(), str(error)))
    columns = dict(zip(target.names, pa.array(objects, text_shape(target)).flatten(), strict=True))
    return RawRows(columns, len(kept), record_picker(lambda: kept), malformed)
