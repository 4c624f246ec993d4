import csv
import gzip
import io
import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow.errors import DataError

COLUMNS = {"n": "int", "text": "string"}


def as_csv(rows, **dialect):
    content = io.StringIO()
    csv.writer(content, **dialect).writerows([COLUMNS, *rows])
    return content.getvalue()


@pytest.mark.parametrize("seed", range(12))
def test_a_split_csv_keeps_its_quoted_line_ends(read, small_blocks, seed):
    chance = random.Random(seed)
    parts = ["\n", "\r\n", '"', ",", "é", "7,row\n", "plain"]
    rows = [(n, "".join(chance.choices(parts, k=chance.randint(1, 6)))) for n in range(500)]
    content = as_csv(rows, quoting=[csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed % 2])
    if seed % 3 == 0:
        content, rows = content.replace("\r\n", '\r\n-1,5" pipe\r\n', 1), [(-1, '5" pipe'), *rows]
    outcome = read(content, columns=COLUMNS, quote='"', parallelism=4)
    assert (outcome.rows, outcome.rejects) == (rows, [])
    assert len(outcome.plan.tasks) > 3
    assert sum(task.byte_count for task in outcome.plan.tasks) == len(content.encode())


def test_a_csv_with_no_provable_border_is_read_whole(read, small_blocks):
    rows = [(n, "\n") for n in range(2000)]
    outcome = read(as_csv(rows), columns=COLUMNS)
    assert outcome.rows == rows
    assert len(outcome.plan.unsplittable) == 1


@pytest.mark.parametrize("position", [0, 245, 499, 750, 999])
def test_an_unclosed_quote_is_found_anywhere_in_a_split_file(read, small_blocks, position):
    content = as_csv([(n, "text") for n in range(1000)]).replace(f"\n{position},", f'\n{position},"')
    with pytest.raises(DataError, match=f'{position},"text.*quote|quote.*{position},"text'):
        read(content, columns=COLUMNS)


@pytest.mark.parametrize(("format", "settings"), [("json", {}), ("text", {"pattern": r"\D+(?P<n>\d+)}"})])
def test_files_of_lines_are_split(read, small_blocks, format, settings):
    outcome = read("".join(f'{{"n":{n}}}\n' for n in range(1000)), format, columns={"n": "int"}, **settings)
    assert outcome.rows == [(n,) for n in range(1000)]
    assert len(outcome.plan.tasks) == 4


def test_parquet_is_split_between_row_groups(read, small_blocks, tmp_path):
    table = pa.table({"n": range(5000)})
    pq.write_table(table, tmp_path / "x.parquet", row_group_size=300)
    outcome = read(tmp_path, "parquet")
    assert (outcome.table, len(outcome.plan.tasks), outcome.plan.unsplittable) == (table, 4, [])


@pytest.mark.parametrize("name", ["x.csv.gz", "x.csv"])
def test_gzip_is_one_task(read, small_blocks, name):
    rows = [(n, "text") for n in range(3000)]
    outcome = read({name: gzip.compress(as_csv(rows).encode())}, columns=COLUMNS)
    assert (outcome.rows, len(outcome.plan.tasks), len(outcome.plan.unsplittable)) == (rows, 1, 1)


@pytest.mark.parametrize(
    ("format", "content", "columns", "opened_by_executors"),
    [("csv", "n\n1\n", {"n": "int"}, 0), ("csv", "n\n1\n", {}, 40), ("parquet", pa.table({"n": [1]}), {}, 40)],
)
def test_small_files_share_a_task_and_a_batch(read, format, content, columns, opened_by_executors):
    outcome = read({f"{number}.{format}": content for number in range(40)}, format, columns=columns)
    assert [batch.num_rows for batch in outcome.table.to_batches()] == [40]
    assert outcome.mapped_items == opened_by_executors


@pytest.mark.parametrize("format", ["csv", "json", "parquet"])
def test_an_empty_delivery_has_only_declared_columns(read, format):
    assert read({"_SUCCESS": ""}, format).table.shape == (0, 0)
    assert read({"_SUCCESS": ""}, format, columns=COLUMNS).table.shape == (0, 2)


def test_executors_need_only_pyarrow_and_numpy():
    script = (
        "import sys, layoutflow_spark.read.scans; print({'pydantic', 'pyspark', 'pandas', 'yaml'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
