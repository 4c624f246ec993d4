"""In a task: turns rows into a DataFrame's rows of blocks, and those back into the rows of files."""

import os
import pickle
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import xor
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa

from layoutflow.sizes import MIB
from layoutflow_spark.read.scans import Rows
from layoutflow_spark.tasks import TaskScope
from layoutflow_spark.write.exchange.blocks import Block, BlockFile, Packed, unpacked
from layoutflow_spark.write.exchange.grouping import Intake, grouped_blocks
from layoutflow_spark.write.exchange.interface import FileTask
from layoutflow_spark.write.exchange.key_ranges import SPLIT_BYTES, split_by_range
from layoutflow_spark.write.exchange.segments import SegmentSlice, rows_of
from layoutflow_spark.write.planned_file import GroupKey, PlannedFile
from layoutflow_spark.write.spec import WriteSpec

BATCH_BYTES = 8 * MIB
NO_SLOT = -1
Batches = Iterator[pa.RecordBatch]
Row = dict[str, Any]

_BLOCK = {"position": "bigint", "rows": "bigint", "raw_bytes": "bigint", "crc": "bigint", "content": "binary"}
GROUPED = {"folder": "string", "slot": "int", "intake": "binary", **_BLOCK}
"""A task's blocks. `position` is the raw bytes of the group before them. One last row has only `intake`."""
RANGED = {"group": "int", "segment": "bigint", "origin": "bigint", **_BLOCK}
"""Blocks by key range. `origin` is the XOR of the marks of the blocks that were split, in one of the rows."""


class TaskPlan(NamedTuple):
    """What one task writes. Segments go by their number in the whole exchange."""

    slices: Mapping[PlannedFile, Sequence[SegmentSlice[int]]]
    marks: Mapping[int, int]
    """For each segment, the XOR of the marks that its blocks had when they were counted."""


def group_scans(scope: TaskScope, spec: WriteSpec, scans: Sequence[bytes], numbers: Batches) -> Batches:
    mine = [pickle.loads(scans[number]) for batch in numbers for number in batch.column(0).to_pylist()]
    return _group(scope, spec, lambda intake: (rows for scan in mine for rows in scan.rows(intake.totals.read_counts)))


def group_batches(scope: TaskScope, spec: WriteSpec, names: Sequence[str], batches: Batches) -> Batches:
    return _group(scope, spec, lambda _: (Rows(batch.rename_columns(names)) for batch in batches))


def _group(scope: TaskScope, spec: WriteSpec, source: Callable[[Intake], Iterable[Rows]]) -> Batches:
    def rows() -> Iterator[Row]:
        intake, positions = Intake(), Counter[GroupKey]()
        with scope.entered() as errors:
            for (folder, slot), block in grouped_blocks(spec, source(intake), intake):
                group = {"folder": folder, "slot": NO_SLOT if slot is None else slot}
                yield group | _row(block, positions[folder, slot])
                positions[folder, slot] += block.raw_bytes
        yield {"intake": pickle.dumps(errors[0] if errors else intake)}

    return _as_batches(rows(), GROUPED)


def split_blocks(spec: WriteSpec, boundaries: Mapping[int, pa.RecordBatch], batches: Batches) -> Batches:
    def rows() -> Iterator[Row]:
        held: dict[int, list[Row]] = defaultdict(list)
        position = held_bytes = 0

        def flush() -> Iterator[Row]:
            nonlocal position
            while held:
                group, blocks = held.popitem()
                origin = reduce(xor, (block["mark"] for block in blocks))
                for segment, block in split_by_range([unpacked(b["content"]) for b in blocks], boundaries[group], spec):
                    yield {"group": group, "segment": segment, "origin": origin} | _row(block, position)
                    position, origin = position + block.raw_bytes, 0

        for row in _as_rows(batches):
            held[row["group"]].append(row)
            if (held_bytes := held_bytes + row["raw_bytes"]) >= SPLIT_BYTES:
                yield from flush()
                held_bytes = 0
        yield from flush()

    return _as_batches(rows(), RANGED)


def run_task[Result](
    function: FileTask[Result], spec: WriteSpec, plans: Sequence[bytes], batches: Iterable[pa.RecordBatch]
) -> dict[int, Result]:
    """Returns the result by the task's number, or nothing if the blocks are not those that were counted."""
    # Spark names the executor's scratch disks here, and clears them also after a crash.
    scratch = os.environ["SPARK_LOCAL_DIRS"].split(",")
    with TemporaryDirectory(dir=scratch[os.getpid() % len(scratch)]) as folder:
        file, number = BlockFile(folder), None
        arrived: dict[int, list[tuple[int, int, int, Block]]] = defaultdict(list)
        for row in _as_rows(batches):
            number, block = row["writer"], file.append(Packed(row["content"], row["rows"], row["raw_bytes"]))
            arrived[row["number"]].append((row["task"], row["position"], row["mark"], block))
        file.close()
        if number is None:
            return {}
        plan: TaskPlan = pickle.loads(plans[number])
        if plan.marks != {at: reduce(xor, (mark for _, _, mark, _ in found)) for at, found in arrived.items()}:
            return {}
        # Blocks arrive in any order, and two tasks that share a segment must cut it alike.
        segments = {at: tuple(block for *_, block in sorted(found)) for at, found in arrived.items()}
        slices = {
            planned: [SegmentSlice(segments[at], start, stop) for at, start, stop in parts]
            for planned, parts in plan.slices.items()
        }
        return {number: function(list(slices), partial(rows_of, spec, slices))}


def _row(block: Packed, position: int) -> Row:
    content = memoryview(block.content)
    sizes = {"rows": block.rows, "raw_bytes": block.raw_bytes}
    return {"position": position, **sizes, "crc": zlib.crc32(content), "content": content}


def _as_batches(rows: Iterable[Row], columns: Mapping[str, str]) -> Iterator[pa.RecordBatch]:
    types = {"string": pa.string(), "int": pa.int32(), "bigint": pa.int64(), "binary": pa.binary()}
    schema, held, size = pa.schema({name: types[kind] for name, kind in columns.items()}), [], 0
    for row in rows:
        held.append(row)
        if (size := size + len(row.get("content", b""))) >= BATCH_BYTES:
            yield pa.RecordBatch.from_pylist(held, schema)
            held, size = [], 0
    yield pa.RecordBatch.from_pylist(held, schema)


def _as_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    for batch in batches:
        for row, content in zip(batch.drop_columns("content").to_pylist(), batch["content"], strict=True):
            yield row | {"content": content.as_buffer()}
