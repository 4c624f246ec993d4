"""A Delta table of ours that a test also changes with other tools."""

import json

import pyarrow as pa
import pytest

DAYS = ("2026-01-01", "2026-01-02", "2026-01-03")
FIRST, SECOND, THIRD = DAYS
MODES = {
    "append": "input: raw, mode: append",
    "replace": "input: raw, mode: replace",
    "replace_partitions": "input: taken, mode: replace_partitions",
    "merge": "input: raw, mode: merge, merge: {keys: id, delete_when: v = 0}",
}
DOWNSTREAM = """
      whole: {input: t}
      by_p: {input: t, mode: replace_partitions, layout: {partition_by: p}}
"""
every_mode = pytest.mark.parametrize("mode", MODES)


class Shared:
    """The table `t`, with the first day loaded."""

    def __init__(self, project, mode, downstream="", spark=None):
        self.project, self.path, self.spark, self.mode = project, project.warehouse / "t", spark, mode
        self.name = f"delta.`{self.path}`"
        self.downstream = downstream
        self.declare()
        self.load(FIRST, [(1, "a", 10), (2, "b", 20)])

    def declare(self, partition_by="p"):
        taken = "taken: {input: raw, mode: append, layout: {partition_by: p}}" * (self.mode == "replace_partitions")
        table = f"t: {{{MODES[self.mode]}, format: delta, layout: {{partition_by: {partition_by}}}}}"
        self.project.declare(
            'sources: {raw: {path: "{date}.parquet", format: parquet}}\n'
            f"tables:\n      {taken}\n      {table}{self.downstream}"
        )

    def load(self, day, rows, **more):
        columns = dict(zip(("id", "p", "v"), zip(*rows, strict=True), strict=True))
        self.project.deliver(f"{day}.parquet", {**columns, "v": pa.array(columns["v"], pa.int32()), **more})
        return self.project.run(day)

    def sql(self, *statements):
        for statement in statements:
            self.spark.sql(statement.replace("TABLE_", self.name)).collect()

    def rows(self, columns="id, p, v"):
        """As Delta's own reader has them, since deltalake lacks some of the features that these tests turn on."""
        found = self.spark.sql(f"SELECT {columns} FROM {self.name} ORDER BY ALL").collect()
        return list(map(tuple, found))

    def kept(self, rows):
        """Those of the first day's rows that the second day's run leaves."""
        return [] if self.mode == "replace" else rows

    def actions(self, version):
        return [json.loads(line) for line in (self.path / f"_delta_log/{version:020d}.json").read_text().splitlines()]
