"""File sizes, order and guards, through the real writer and without a JVM."""

from itertools import pairwise

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.shapes import SHAPES
from layoutflow.errors import AuditError, DataError, PipelineError
from layoutflow.sizes import KIB
from layoutflow_spark.write.exchange import key_ranges

TARGET = 128 * KIB


def write(project, rows, layout, extra="", **options):
    project.deliver("in.parquet", rows)
    project.declare(
        f"sources: {{raw: {{path: in.parquet, format: parquet}}}}\n"
        f"tables: {{t: {{input: raw, layout: {layout}, {extra}}}}}"
    )
    return project.run(**options)["t"]


def sizes_by_partition(project):
    sizes = {}
    for file in project.files("t"):
        sizes.setdefault(file.parent, []).append(file.stat().st_size)
    return sizes


@pytest.mark.parametrize("sort_by", ["[]", "[user_id]"])
@pytest.mark.parametrize("shape", SHAPES)
def test_files_land_on_their_target_on_a_first_run(project, shape, sort_by):
    rows = SHAPES[shape](600_000 if shape == "compressible" else 60_000, 0, days=2)
    target = TARGET // 4 if shape == "compressible" else TARGET
    write(project, rows, f"{{partition_by: [date, dept], sort_by: {sort_by}, target_file_size: {target}}}")
    partitions = sizes_by_partition(project).values()
    assert all(max(sizes) <= 2 * target and sum(size < target / 2 for size in sizes) <= 1 for sizes in partitions)
    in_large = [size for sizes in partitions if sum(sizes) >= 4 * target for size in sizes]
    assert in_large or shape == "uniform"
    assert sum(abs(size / target - 1) <= 0.2 for size in in_large) >= 0.95 * len(in_large)
    fingerprint = "count(*), sum(hash(event_id, ts, user_id, url, date, dept))"
    assert project.rows("t", fingerprint) == duckdb.sql(f"SELECT {fingerprint} FROM rows").fetchall()


def test_only_the_partition_whose_estimate_missed_is_written_again(project):
    random = np.random.default_rng(1)
    noise = [random.bytes(100) for _ in range(30_000)]
    misleading = noise[:13_000] + [b"x" * 100] * 4_000 + noise[17_000:]
    report = write(
        project,
        {"p": ["even"] * 30_000 + ["misleading"] * 30_000, "v": noise + misleading},
        "{partition_by: p, target_file_size: 256KiB}",
    )
    assert report.write.recut_partitions == 1
    assert report.write.planned_files < report.write.files == len(project.files("t"))
    assert all(0.8 <= file.stat().st_size / (256 * KIB) <= 1.2 for file in project.files("t"))


@pytest.mark.parametrize("sort_bytes", [1 << 30, 1 << 20], ids=["in memory", "by key range"])
@pytest.mark.parametrize("sort_by", ["n", "word, n", "maybe", "same"])
def test_sorted_files_do_not_overlap(project, monkeypatch, sort_bytes, sort_by):
    monkeypatch.setattr(key_ranges, "SORT_BYTES", sort_bytes)
    random = np.random.default_rng(2)
    n = random.integers(0, 5_000, 120_000)
    rows = {
        "n": n,
        "word": np.array(["é", "a", "Z"])[n % 3],
        "maybe": pa.array(n, mask=n % 7 == 0),
        "same": n * 0,
        "pad": [random.bytes(40) for _ in n],
    }
    write(project, rows, f"{{sort_by: [{sort_by}], target_file_size: 512KiB}}")
    keys = [
        list(
            zip(
                *(
                    pq.read_table(file)[name].fill_null(-1 if name != "word" else "").to_pylist()
                    for name in sort_by.split(", ")
                ),
                strict=True,
            )
        )
        for file in project.files("t")
    ]
    assert len(keys) >= 8
    assert all(file == sorted(file) for file in keys)
    assert all(first[-1] <= second[0] for first, second in pairwise(keys))
    assert project.rows("t", "count(DISTINCT pad), count(*)") == [(120_000, 120_000)]


def test_max_rows_per_file_and_compression(project):
    write(project, {"n": range(2_501)}, "{max_rows_per_file: 1000, compression: zstd}")
    footers = [pq.read_metadata(file) for file in project.files("t")]
    assert sorted(footer.num_rows for footer in footers) == [833, 834, 834]
    assert {footer.row_group(0).column(0).compression for footer in footers} == {"ZSTD"}


def test_each_partition_has_one_file_for_each_of_its_buckets(project):
    write(
        project, {"k": range(1_000), "p": [n % 3 for n in range(1_000)]}, "{partition_by: p, bucket_by: k, buckets: 4}"
    )
    assert [len(sizes) for sizes in sizes_by_partition(project).values()] == [4, 4, 4]


def test_polars_reads_only_the_partition_of_a_date_filter(project):
    write(project, SHAPES["uniform"](1_000, 0, days=3), "{partition_by: date}")
    expected = project.rows("t", "count(*) FILTER (date = '2026-01-02')")[0][0]
    schema = pl.scan_parquet(project.warehouse / "t").collect_schema()
    for file in project.files("t"):
        if "2026-01-02" not in str(file):
            file.write_bytes(b"reading this would fail")
    scan = pl.scan_parquet(
        project.warehouse / "t", schema={name: kind for name, kind in schema.items() if name != "date"}
    )
    assert len(scan.filter(pl.col("date") == pl.date(2026, 1, 2)).collect()) == expected > 0


@pytest.mark.parametrize(
    ("layout", "error", "words"),
    [
        ("{partition_by: user_id}", DataError, "at least 12,000 partitions.*bucket_by or sort_by"),
        ("{max_rows_per_file: 10, file_limit: 100}", DataError, "1,200 files.*file_limit"),
        ("{partition_by: userid}", PipelineError, "Did you mean 'user_id'"),
        ("{partition_by: share}", PipelineError, "'share' is double"),
    ],
)
def test_a_hopeless_layout_is_refused_before_any_file_is_published(project, layout, error, words):
    with pytest.raises(error, match=words):
        write(project, {"user_id": range(12_000), "share": [0.5] * 12_000}, layout)
    assert not (project.warehouse / "t").exists()


def test_output_that_would_fail_its_audit_does_not_replace_good_output(project):
    write(project, {"p": [1], "v": [1]}, "{partition_by: p}", "audit: {max_files: 2}")
    with pytest.raises(AuditError, match="3 files; max_files is 2"):
        write(project, {"p": [1, 2, 3], "v": [7, 8, 9]}, "{partition_by: p}", "audit: {max_files: 2}")
    assert project.rows("t", "p, v") == [(1, 1)]


def test_a_dry_run_predicts_every_step_and_writes_nothing(project):
    project.deliver("in.parquet", SHAPES["zipf"](60_000, 0, days=2))
    project.declare("""
        sources: {raw: {path: in.parquet, format: parquet}}
        tables:
          first: {input: raw}
          t: {input: first, layout: {partition_by: date, target_file_size: 256KiB}}
    """)
    planned = project.run(dry_run=True)["t"]
    assert planned.outcome == "planned"
    assert not project.warehouse.exists()
    real = project.run()["t"].write
    assert (planned.write.partitions, planned.write.planned_files) == (2, pytest.approx(real.files, abs=2))
    assert planned.write.planned_bytes == pytest.approx(real.bytes, rel=0.15)


def test_a_large_gzip_file_is_a_warning(project, monkeypatch):
    import gzip

    monkeypatch.setattr("layoutflow_spark.run.step_inputs.LARGE_UNSPLITTABLE_BYTES", 10)
    (project.folder / "in.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    project.declare("sources: {raw: {path: in.csv.gz, format: csv}}\ntables: {t: {input: raw}}")
    assert [(found.code, found.blocking) for found in project.run()["t"].findings] == [("unsplittable_input", False)]


def test_a_dry_run_warns_of_a_poor_layout(project):
    report = write(project, {"k": range(1_000), "v": range(1_000)}, "{bucket_by: k, buckets: 4}", dry_run=True)
    assert [(found.code, found.remedy[:15]) for found in report.findings] == [("bucket_size", "Use buckets: 1,")]
