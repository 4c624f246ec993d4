"""On the driver: has Spark count the blocks by segment, and shuffle each segment to the tasks that write it.

Spark computes a lost part of the cache again, and a query need not give the same rows twice. So each block has a mark,
a hash of its content and place. No file is written from blocks whose marks differ from those that were counted.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import xor

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from layoutflow.errors import ConflictError
from layoutflow.layout.planner import Profile
from layoutflow_spark.engine import Engine
from layoutflow_spark.read.scans import Scan
from layoutflow_spark.tasks import TaskScope, Workers, map_frame, numbered, result_of
from layoutflow_spark.write.exchange.blocks import block_bytes, unpacked
from layoutflow_spark.write.exchange.interface import Exchange, FileTask, Totals
from layoutflow_spark.write.exchange.key_ranges import KeySamples, boundaries_of_large_groups
from layoutflow_spark.write.exchange.segments import in_order, profile_of, slices_of
from layoutflow_spark.write.exchange.shuffle import block_rows
from layoutflow_spark.write.exchange.shuffle.block_rows import GROUPED, NO_SLOT, RANGED, Batches, TaskPlan
from layoutflow_spark.write.planned_file import GroupKey, PlannedFile
from layoutflow_spark.write.spec import WriteSpec

# Without it, a cached query keeps all of its shuffle partitions, however small.
_FOR_QUERIES = {"spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true"}
_FOR_BLOCKS = {"spark.sql.execution.arrow.maxBytesPerBatch": str(block_rows.BATCH_BYTES)}
_PLACED = ("group", "segment", "origin", "task", "position", "mark", "rows", "raw_bytes", "content")


class ShuffleExchange(Exchange):
    def __init__(self, engine: Engine, spec: WriteSpec) -> None:
        super().__init__(engine, spec)
        self._cached: list[DataFrame] = []
        self._added: list[DataFrame] = []
        self._raw_bytes = Counter[GroupKey]()
        self._key_samples: list[KeySamples] = []
        self._task_count = self._mark = 0
        self._segments: list[tuple[int, int, int]] = []
        """The group, the name within it and the mark of each."""
        self._segments_of: dict[GroupKey, list[int]] = defaultdict(list)
        self._profiles: dict[GroupKey, Profile] = {}

    def add_scans(self, scans: Sequence[Scan], workers: Workers) -> None:
        if scans:
            # Pickled one by one, so that a task loads only its own.
            task = partial(block_rows.group_scans, self._scope, self.spec, list(map(pickle.dumps, scans)))
            self._add(self._engine.spark.range(len(scans), numPartitions=len(scans)), task)

    def add_frame(self, frame: DataFrame, is_small: bool = False) -> DataFrame:
        return self._add(numbered(frame), partial(block_rows.group_batches, self._scope, self.spec, frame.columns))

    def arrange(self) -> Mapping[GroupKey, Profile]:
        if not (groups := list(self._raw_bytes)):
            return {}
        with self._settings(_FOR_BLOCKS):
            self._placed = self._place(groups)
            sums = F.sum("rows"), F.sum("raw_bytes"), F.bit_xor("mark"), F.bit_xor("origin")
            counted = sorted(self._placed.groupBy("group", "segment").agg(*sums).collect())
        if reduce(xor, (origin for *_, origin in counted), 0) != self._mark:
            raise _changed()
        sizes = defaultdict(list)
        for group, name, rows, raw_bytes, mark, _ in counted:
            self._segments_of[groups[group]].append(len(self._segments))
            self._segments.append((group, name, mark))
            sizes[groups[group]].append((rows, raw_bytes))
        self._profiles = {group: profile_of(each) for group, each in sizes.items()}
        return self._profiles

    def few_rows(self, group: GroupKey) -> tuple[pa.RecordBatch, int]:
        number, *_ = self._segments[self._segments_of[group][0]]
        if not (block := self._placed.where(F.col("group") == number).select("content", "raw_bytes").head()):
            raise _changed()
        return in_order(unpacked(pa.py_buffer(block.content)), self.spec), block.raw_bytes

    def map[Result](self, function: FileTask[Result], tasks: Sequence[Sequence[PlannedFile]]) -> list[Result]:
        if not tasks:
            return []
        plans, routes = [], []
        for writer, files in enumerate(tasks):
            slices = {
                file: slices_of(file, self._segments_of[file.group], self._profiles[file.group]) for file in files
            }
            needed = {part.segment: self._segments[part.segment] for parts in slices.values() for part in parts}
            routes += [(group, name, number, writer) for number, (group, name, _) in needed.items()]
            plans.append(pickle.dumps(TaskPlan(slices, {number: mark for number, (*_, mark) in needed.items()})))
        with self._settings(_FOR_BLOCKS):
            table = self._table(routes, "group", "segment", "number", "writer")
            routed = self._placed.join(table, ["group", "segment"]).drop("group", "segment", "origin")
            shuffled = routed.repartitionById(len(tasks), F.col("writer").cast("int"))
            _, answers = map_frame(partial(block_rows.run_task, function, self.spec, plans), shuffled)
        results = {writer: result for answer in answers for writer, result in answer.items()}
        if len(results) < len(tasks):
            raise _changed()
        return [results[writer] for writer in range(len(tasks))]

    def close(self) -> None:
        while self._cached:
            self._cached.pop().unpersist()

    @property
    def _scope(self) -> TaskScope:
        return TaskScope.of(self._engine.context)

    @contextmanager
    def _settings(self, settings: Mapping[str, str]) -> Iterator[None]:
        with self._engine.sql_settings(settings):
            self._engine.spark  # noqa: B018  This puts them in force.
            yield

    def _add(self, source: DataFrame, task: Callable[[Batches], Batches]) -> DataFrame:
        with self._settings(_FOR_QUERIES):
            blocks = self._cache(source, task, GROUPED, self._task_count)
            sums = F.sum("raw_bytes"), F.bit_xor("mark")
            # Spark adds up the groups, since each task may have rows of all of them.
            owner = F.when(F.col("intake").isNotNull(), F.col("task")).alias("owner")
            counted = blocks.groupBy(owner, "intake", "folder", "slot").agg(*sums).collect()
        intakes = sorted((row.owner, row.intake) for row in counted if row.intake)
        parts = [self.totals]
        for number, content in intakes:
            intake = result_of(pickle.loads(content))
            parts.append(intake.totals)
            self._key_samples.append(intake.key_samples)
            self._task_count = number + 1
        for *_, folder, slot, raw_bytes, mark in sorted(row for row in counted if not row.intake):
            self._raw_bytes[folder, None if slot == NO_SLOT else slot] += raw_bytes
            self._mark ^= mark
        self.totals = Totals.of(parts, self._raw_bytes)
        self._added.append(blocks)
        return blocks

    def _cache(
        self, source: DataFrame, task: Callable[[Batches], Batches], columns: Mapping[str, str], first_task: int
    ) -> DataFrame:
        schema = ", ".join(f"`{name}` {kind}" for name, kind in columns.items())
        self._cached.append(source.mapInArrow(task, schema).persist(StorageLevel.DISK_ONLY))
        blocks = self._cached[-1].withColumn("task", F.spark_partition_id() + first_task)
        return blocks.withColumn("mark", F.xxhash64("task", "position", "crc"))

    def _place(self, groups: Sequence[GroupKey]) -> DataFrame:
        """All blocks, each with the number of its group and the name of its segment. Names rise along the group."""
        boundaries = boundaries_of_large_groups(self._key_samples, self._raw_bytes, self.spec)
        rules = []
        for number, group in enumerate(groups):
            # Without an order, a segment is a block's worth: from neighbouring tasks, or a stretch of one task's.
            (folder, slot), size = group, self._raw_bytes[group]
            span = size if self.spec.row_order else block_bytes(self.spec)
            stride = max(1, self._task_count * span // size)
            rules.append((folder, NO_SLOT if slot is None else slot, number, stride, span, group in boundaries))
        table = self._table(rules, "folder", "slot", "group", "stride", "span", "is_split")
        blocks = reduce(DataFrame.union, self._added).join(table, ["folder", "slot"])
        segment = F.expr("shiftleft(task DIV stride, 32) + position DIV span")
        whole = blocks.where("NOT is_split").withColumns({"segment": segment, "origin": F.col("mark")}).select(*_PLACED)
        if not boundaries:
            return whole
        by_number = {number: boundaries[group] for number, group in enumerate(groups) if group in boundaries}
        large = blocks.where("is_split").select("group", "mark", "raw_bytes", "content")
        split = self._cache(large, partial(block_rows.split_blocks, self.spec, by_number), RANGED, 0).select(*_PLACED)
        return split if len(boundaries) == len(groups) else whole.union(split)

    def _table(self, rows: Sequence[tuple[object, ...]], *names: str) -> DataFrame:
        """A small table for a join that leaves the blocks where they are."""
        return F.broadcast(self._engine.spark.createDataFrame(pa.table(list(zip(*rows, strict=True)), names)))


def _changed() -> ConflictError:
    return ConflictError("Spark had to compute some rows again, and they came out differently.", code="conflict")
