import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv, orc
from typer.testing import CliRunner

from layoutflow import audit_table
from layoutflow.audit.inspection import audit_run, expectation_for
from layoutflow.audit.rules import check
from layoutflow.audit.summary import summarize
from layoutflow.cli.commands import app
from layoutflow.errors import AuditError
from layoutflow.formats.listing import Listing
from layoutflow.formats.registry import open_table
from layoutflow.layout.data_file import DataFile, by_folder
from layoutflow.model.layout import AuditLimits
from layoutflow.model.table_ref import PathRef
from layoutflow.sizes import GIB, KIB, MIB
from tests.project import SHARED_DATA, needs_shared_data


def put(folder, name, rows=None):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(rows or {"n": [1, 2]}), folder / name)


def codes(result):
    return {found.code: found.blocking for found in result.findings}


def findings_for(sizes, **limits):
    listing = Listing(by_folder(DataFile(path, size, 9) for path, size in sizes.items()))
    return {
        found.code: found
        for found in check(listing, expectation_for(open_table(PathRef("/nowhere")), None, None, AuditLimits(**limits)))
    }


def test_small_and_oversized_files_name_the_worst_partitions():
    found = findings_for(
        {
            "p=a/1": KIB,
            "p=a/2": KIB,
            "p=b/1": KIB,
            "p=b/2": KIB,
            "p=b/3": KIB,
            "p=c/1": GIB,
            "p=d/1": KIB,
            "p=d/2": 512 * MIB,
        }
    )
    assert found["small_files"].worst == ("p=b (3 small files)", "p=a (2 small files)")
    assert found["oversized_files"].worst == ("p=c (1 GiB)",)


def test_buckets_advise_a_count_and_show_skew():
    found = findings_for(
        {f"part-00000-u_{bucket:05d}.c000.parquet": 9 * GIB if bucket == 3 else GIB for bucket in range(4)}
    )
    assert found["bucket_size"].remedy.startswith("Use buckets: 48,")
    assert found["skewed_buckets"].worst == ("bucket 3 (9 GiB)",)
    assert not any(item.blocking for item in found.values())
    assert findings_for({f"part-0000{task}-u_00001.c000.parquet": 200 * MIB for task in range(2)})[
        "bucket_files"
    ].blocking


def test_far_too_small_partitions_warn():
    assert not findings_for({f"day={day}/f": MIB for day in range(400)})["small_partitions"].blocking
    assert findings_for({f"day={day}/f": 100 * MIB for day in range(400)}) == {}


def test_the_users_limits():
    found = findings_for({"p=a/1": 200 * MIB, "p=a/2": 200 * MIB}, max_files=1, max_files_per_partition=1, min_rows=19)
    assert {code: (item.measured, item.limit) for code, item in found.items()} == {
        "too_many_files": (2, 1),
        "too_many_files_per_partition": (2, 1),
        "too_few_rows": (18, 19),
    }


def test_the_result_stays_small_at_50_000_partitions():
    listing = Listing(by_folder(DataFile(f"k={key}/f", 1_000 + key, 1) for key in range(50_000)))
    result = summarize(
        "/t", "parquet", listing, expectation_for(open_table(PathRef("/nowhere")), None, None, AuditLimits()), (), None
    )
    assert sum(cell.members for cell in result.partitions) == sum(bar.file_count for bar in result.histogram) == 50_000
    assert len(result.model_dump_json()) < 100_000


def test_a_foreign_table_with_everything_wrong(tmp_path):
    put(tmp_path, "p=a/1.parquet")
    put(tmp_path, "p=b/1.parquet", {"n": ["x"]})
    put(tmp_path, "_temporary/0/1.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "p=c").mkdir()
    (tmp_path / "p=c/empty.parquet").touch()
    (tmp_path / "p=d").mkdir()
    (tmp_path / "p=d/cut.parquet").write_bytes((tmp_path / "p=a/1.parquet").read_bytes()[:-9])
    result = audit_table(tmp_path)
    assert codes(result) == {"unreadable_files": True, "leftover_staging": True, "mixed_schemas": False}
    assert (result.file_count, result.row_count, result.partition_count) == (4, 3, 4)
    assert audit_table(tmp_path, limits=AuditLimits(warn=["unreadable_files", "leftover_staging"])).passed
    assert audit_table(tmp_path, partitions={"p": "a"}).row_count == 2


def test_a_missing_path_or_partition_never_passes(tmp_path):
    put(tmp_path, "t/p=a/1.parquet")
    assert (
        codes(audit_table(tmp_path / "typo"))
        == codes(audit_table(tmp_path / "t", partitions={"p": "z"}))
        == {"missing_table": True}
    )


@pytest.fixture
def written(project):
    project.deliver("in.parquet", {"p": [1, 2], "v": [3, 4]})
    project.declare(
        "sources: {raw: {path: in.parquet, format: parquet}}\ntables: {t: {input: raw, layout: {partition_by: p}}}"
    ).run()
    return project


def test_our_table_is_held_to_its_commits(written):
    first, second = written.files("t")
    shutil.copy(first, first.with_name("stray.parquet"))
    with pytest.raises(AuditError, match=r"stray_files.*p=1 \(1 files\)"):
        written.run()
    first.unlink()
    pq.write_table(pa.table({"v": [1, 2, 3]}), second)
    assert codes(audit_table(written.warehouse / "t")) == {
        "stray_files": True,
        "missing_files": True,
        "changed_files": True,
    }


def test_a_step_audit_demands_this_runs_report(written):
    assert codes(audit_run(written.pipeline, "t", None)) == {"no_commit": True}


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "file_count", "row_count"),
    [
        ("simple_table", 5, 3),
        ("table-with-dv-small", 1, 8),
        ("table_with_column_mapping", 2, 5),
        ("delta-0.8-empty", 0, 0),
        ("delta-0.8.0-null-partition", 2, 2),
        ("delta-0.8.0-special-partition", 2, 2),
    ],
)
def test_public_delta_tables(name, file_count, row_count):
    result = audit_table(SHARED_DATA / "delta" / name)
    assert (result.format, result.file_count, result.row_count) == ("delta", file_count, row_count)
    assert codes(result).keys() <= {"small_files"}


def test_delta_counts_live_files_under_escaped_names(tmp_path):
    from deltalake import write_deltalake

    write_deltalake(tmp_path, pa.table({"p": ["a/b", "50%"], "v": [1, 2]}), partition_by=["p"])
    write_deltalake(
        tmp_path, pa.table({"p": ["a/b", "50%", None], "v": [1, 2, 3]}), partition_by=["p"], mode="overwrite"
    )
    result = audit_table(tmp_path)
    assert (result.passed, result.file_count, result.row_count, result.partition_count) == (True, 3, 3, 3)


def test_the_commands_exit_statuses(written):
    def call(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    table = written.warehouse / "t"
    passed = call("audit", table, "--json", "--html", written.folder / "page.html")
    assert (passed.exit_code, json.loads(passed.stdout)["row_count"]) == (0, 2)
    assert "<html" in (written.folder / "page.html").read_text()
    assert call("audit", table, "--max-files", 1).exit_code == 1
    assert call("audit", table, "--target-file-size", "big").exit_code == 2
    assert call("validate", written.file).exit_code == 0
    assert call("validate", written.file, "absent.yaml").exit_code == 2
    assert call("run", written.file, "--start", "2026-01-02", "--end", "2026-01-01").exit_code == 2


@pytest.mark.parametrize(("write", "named"), [(orc.write_table, "ORC"), (csv.write_csv, "CSV")])
def test_a_table_of_another_format_is_not_called_damaged(tmp_path, write, named):
    write(pa.table({"n": [1, 2]}), tmp_path / "000000_0")
    (found,) = audit_table(str(tmp_path)).findings
    assert (found.code, named in found.message, "remove" in found.remedy) == ("unreadable_files", True, False)
