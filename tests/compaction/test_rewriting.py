import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from layoutflow.cli.commands import app
from layoutflow.errors import TableError
from layoutflow.formats.parquet.journal import Journal
from layoutflow.submit.job import Job
from layoutflow_spark.write.checksum import checksum
from layoutflow_spark.write.exchange import segments
from tests.awkward_values import AWKWARD
from tests.safety.kills import kill_when


def test_a_file_that_the_owner_adds_meanwhile_only_warns(lake, monkeypatch):
    for number in (1, 2):
        lake.put(f"{number}.parquet", {"id": [number]})
    commit = Journal.commit

    def commit_after_the_owner(*arguments):
        lake.put("3.parquet", {"id": [3]})
        return commit(*arguments)

    monkeypatch.setattr(Journal, "commit", commit_after_the_owner)
    lake.run()
    assert [(found.code, found.blocking) for found in lake.events[-1].audit.findings] == [("small_files", False)]
    assert lake.rows("t") == [(1,), (2,), (3,)]


def test_only_failing_partitions_are_rewritten_and_only_once(lake):
    random = np.random.default_rng(0)
    for number in range(30):
        lake.put(f"day=01/k=a%2Fb/{number}.parquet", {"v": random.integers(0, 1 << 60, 20)})
    lake.put("day=02/k=x/giant.parquet", {"v": random.integers(0, 1 << 60, 40_000)})
    fine = lake.put("day=03/k=x/fine.parquet", {"v": [1]})
    before = lake.rows("t")
    report = lake.run()["tidy"]
    assert (report.write.removed_files, report.write.partitions, report.rows.read) == (31, 2, 40_600)
    assert [file.parent.relative_to(lake.warehouse / "t").as_posix() for file in lake.files("t")] == [
        "day=01/k=a%2Fb",
        *["day=02/k=x"] * 5,
        "day=03/k=x",
    ]
    assert fine.exists() and lake.rows("t") == before
    files = lake.files("t")
    assert lake.run()["tidy"].outcome == "unchanged"
    assert lake.files("t") == files


@pytest.mark.parametrize(
    "options", [{}, {"store_schema": False, "store_decimal_as_integer": True, "compression": "zstd"}]
)
def test_every_type_codec_and_field_is_kept(lake, options):
    rows = AWKWARD.append_column("category", pa.array(["a", "b"] * 3).dictionary_encode()).append_column(
        "tiny", pa.array([255] * 6, pa.uint8())
    )
    rows = rows.append_column(
        pa.field("required", pa.time64("us"), nullable=False, metadata={"PARQUET:field_id": "7"}), [[dt.time(1)] * 6]
    )
    originals = [lake.put(f"{number}.parquet", rows, **options) for number in range(2)]
    expected, footer = pq.read_table(originals), pq.read_metadata(originals[0])
    lake.run()
    (file,) = lake.files("t")
    assert pq.read_table(file).schema == expected.schema
    assert repr(pq.read_table(file).to_pylist()) == repr(expected.to_pylist())
    assert pq.read_metadata(file).schema.equals(footer.schema)
    assert pq.read_metadata(file).row_group(0).column(0).compression == footer.row_group(0).column(0).compression


def test_a_stated_sort_order_and_a_later_column_are_kept(lake):
    order = {"sorting_columns": [pq.SortingColumn(0, descending=True, nulls_first=False)]}
    lake.put("1.parquet", {"k": [5, 1, None]}, **order)
    lake.put("2.parquet", {"k": [4, 2], "later": [Decimal("1.5"), None]}, **order)
    lake.run()
    assert pq.read_table(lake.files("t")).to_pydict() == {
        "k": [5, 4, 2, 1, None],
        "later": [None, Decimal("1.5"), None, None, None],
    }


def test_a_changed_value_fails_the_checksum_and_nothing_is_removed(lake, monkeypatch):
    files = [lake.put(f"{number}.parquet", {"v": ["ab", "cd"]}) for number in range(2)]
    real = segments.read_blocks
    monkeypatch.setattr(
        segments,
        "read_blocks",
        lambda *given: (pa.record_batch({"v": [b"ba", *batch["v"].to_pylist()[1:]]}) for batch in real(*given)),
    )
    with pytest.raises(TableError, match="differ from the originals"):
        lake.run()
    assert lake.files("t") == files


def test_the_checksum_ignores_order_and_batching_but_no_value():
    batch = AWKWARD.to_batches()[0]
    whole = checksum(batch)
    assert whole == checksum(batch.take([5, 3, 1, 0, 2, 4])) == (checksum(batch[:2]) + checksum(batch[2:])) % (1 << 64)
    for position in range(batch.num_columns):
        swapped = batch.set_column(
            position, batch.schema.field(position), batch.column(position).take([1, 0, 2, 3, 4, 5])
        )
        assert checksum(swapped) != whole, batch.schema.names[position]


def test_the_command_forecasts_and_needs_no_java_when_nothing_is_to_do(lake, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", "/nowhere")
    table = str(lake.put("p=1/0.parquet", {"v": [0]}).parents[1])
    assert "no partition needs compaction" in CliRunner().invoke(app, ["compact", table]).stdout
    lake.put("p=1/1.parquet", {"v": [1]})
    assert "about 1 file(s)" in CliRunner().invoke(app, ["compact", table, "--dry-run"]).stdout
    refused = CliRunner().invoke(app, ["compact", table])
    assert (refused.exit_code, "JAVA_HOME" in refused.stderr) == (1, True)
    assert duckdb.sql(f"SELECT count(*) FROM glob('{lake.warehouse}/**')").fetchall() == [(2,)]


@pytest.mark.jvm
@pytest.mark.platform
def test_5000_files_survive_a_sigkill_while_writing_and_one_while_publishing(lake):
    for number in range(5_000):
        lake.put(f"p={number % 5}/{number}.parquet", {"v": [number, -number]})
    before, private = lake.rows("t"), lake.warehouse / "_layoutflow" / "t"
    job = Job(pipeline=lake.pipeline, steps=["tidy"], periods=[dt.date(2026, 1, 1)], audit=True)
    assert kill_when(job, lambda: any(private.glob("staging/*/spill-*")))
    assert len(lake.files("t")) == 5_000
    assert kill_when(job, (private / "records" / "0000000001.json").exists)
    assert not (private / "state.json").exists(), "the signal came too late to test anything"
    assert lake.run()["tidy"].outcome == "unchanged"
    assert len(lake.files("t")) == 5
    assert lake.rows("t") == before


@pytest.mark.parametrize("is_sorted", [True, False])
def test_an_order_that_no_footer_states_is_kept(lake, is_sorted):
    random = np.random.default_rng(0)
    parts = [
        pa.table({"noise": random.random(99), "b": random.random(99), "a": random.integers(0, 9, 99)}) for _ in "abc"
    ]
    order = [("a", "ascending"), ("b", "ascending")]
    for number, rows in enumerate(parts):
        lake.put(f"{number}.parquet", rows.sort_by(order) if is_sorted else rows)
    lake.run()
    everything = pa.concat_tables(parts)
    assert pq.read_table(lake.files("t")) == (everything.sort_by(order) if is_sorted else everything)
