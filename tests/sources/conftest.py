import pickle
from datetime import date
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.deliveries import find_delivery
from layoutflow_spark.read.sources import REJECT_SCHEMA, ReadPlan, Tally, plan_read, splitting, text_blocks


class Outcome(NamedTuple):
    table: pa.Table
    rejects: list[dict]
    plan: ReadPlan
    mapped_items: int
    """How many items the plan sent to the executors."""
    skipped: dict[str, int]

    @property
    def rows(self):
        return [tuple(row.values()) for row in self.table.to_pylist()]

    @property
    def raw_rejects(self):
        return [reject["raw"] for reject in self.rejects]


def shipped(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def read(tmp_path_factory):
    """Reads a path, one file's content, or a mapping of file names to contents."""

    def read(content, format="csv", timezone="UTC", parallelism=2, **settings):
        path = content
        if not isinstance(content, Path):
            path = tmp_path_factory.mktemp("delivery")
            for name, item in (content if isinstance(content, dict) else {f"data.{format}": content}).items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(item, pa.Table):
                    pq.write_table(item, path / name)
                else:
                    (path / name).write_bytes(item if isinstance(item, bytes) else item.encode())
        source = {"path": str(path), "format": format, **settings}
        pipeline = Pipeline(name="p", warehouse="w", sources={"raw": source}, tables={"t": {"input": "raw"}})
        pipeline = Pipeline.model_validate_json(pipeline.model_dump_json())  # As it reaches the job.
        mapped, rejects = [], []

        def run(function, items):
            mapped.extend(items)
            return shipped([shipped(function)(item) for item in shipped(items)])

        delivery = find_delivery(pipeline, "raw", date(2026, 1, 1))
        planned = plan_read(pipeline.sources["raw"], delivery, timezone=timezone, parallelism=parallelism, run=run)
        batches, tally = [], Tally()
        for task in planned.tasks:
            batches += shipped(task).read(rejects.append, noted := Tally())
            tally.add(shipped(noted))
        tally.require_declared_shape(delivery.pattern)
        table = pa.Table.from_batches(batches, planned.schema)
        table.validate(full=True)
        return Outcome(
            table, pa.Table.from_batches(rejects, REJECT_SCHEMA).to_pylist(), planned, len(mapped), +tally.skipped
        )

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of some kilobytes cross as many block and task borders as a large one."""
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 512)
    monkeypatch.setattr(text_blocks, "MAX_RECORD_BYTES", 2048)
    monkeypatch.setattr(splitting, "MIN_TASK_BYTES", 1024)
    monkeypatch.setattr(splitting, "OPENING_COST_BYTES", 0)


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
