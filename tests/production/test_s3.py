"""Storage, commits and audits against a real S3 server, without Spark."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow import audit_table
from layoutflow.errors import SetupError, TransientError
from layoutflow.formats import staging
from layoutflow.formats.parquet.journal import Journal
from layoutflow.formats.parquet.staging import JournalStaging
from layoutflow.formats.staging import staged_path
from layoutflow.formats.table_state import TableState
from layoutflow.stores.registry import storage_for
from tests.production.environment import temporary_environment
from tests.safety import compaction_checks, conversion_checks, rename_checks
from tests.safety.commit_checks import COMMITS, RIVALS, check_faults, check_races

pytestmark = pytest.mark.servers
AWKWARD = ["a b", "é", "50%", "x/y", "a+b", "q?#&", "k=v", None]


def declare(project, warehouse, text):
    project.declare(text)
    project.pipeline = project.pipeline.model_copy(update={"warehouse": warehouse})


def parquet(rows):
    pq.write_table(pa.table(rows), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("fault", "kind"), [*(("crash", kind) for kind in COMMITS), ("error", "correction"), ("lost_answer", "correction")]
)
def test_a_fault_at_any_operation_leaves_the_old_table_or_the_new(project, bucket, fault, kind):
    assert check_faults(project, bucket, kind, fault, every=1 if fault == "crash" else 3) > 3


@pytest.mark.parametrize("rival", RIVALS)
def test_a_rival_at_every_fifth_operation_loses_and_doubles_nothing(project, bucket, rival):
    assert check_races(project, bucket, "correction", rival, every=5) > 6


@pytest.mark.parametrize("table_format", ["parquet", "delta"])
def test_a_renamed_table_arrives_whole_after_a_crash(project, bucket, table_format):
    assert rename_checks.check(project, bucket, table_format, "crash", every=6) > 3


def test_a_compaction_of_another_jobs_table_survives_a_kill_and_its_owner(project, bucket):
    owner = "overwrite_with_the_same_names"
    assert compaction_checks.check_faults(project, f"{bucket}/killed", "crash", owner, every=2) > 8
    assert compaction_checks.check_races(project, f"{bucket}/raced", owner, every=3) > 15


@pytest.mark.parametrize("source", conversion_checks.OTHER)
def test_a_conversion_survives_a_kill(project, bucket, source):
    assert conversion_checks.check_faults(project, source, "crash", every=5, root=bucket) > 2


def test_a_file_that_is_rewritten_just_before_its_delete_stays(bucket, monkeypatch):
    storage, path = storage_for(bucket), f"{bucket}/file"
    storage.write(path, b"old")
    listed, look = storage.info(path), type(storage).info

    def look_then_rewrite(self, path):
        found = look(self, path)
        storage.write(path, b"new")
        return found

    with monkeypatch.context() as patch:
        patch.setattr(type(storage), "info", look_then_rewrite)
        storage.delete_unchanged(listed)
    assert storage.read(path) == b"new"
    storage.delete_unchanged(storage.info(path))
    assert storage.read(path) is None


def test_only_one_of_many_creates_wins(bucket):
    storage = storage_for(bucket)
    with ThreadPoolExecutor(4) as pool:
        for name in range(2):
            won = list(pool.map(lambda n, name=name: storage.create(f"{bucket}/{name}", bytes([n])), range(4)))
            assert won.count(True) == 1
            assert storage.read(f"{bucket}/{name}") == bytes([won.index(True)])


@pytest.mark.parametrize("order", ["[]", "[id]"])
def test_sources_and_awkward_partitions_in_many_files(project, bucket, duck, order):
    ids = range(60_000)
    rows = {"id": ids, "part": [AWKWARD[max(0, n % 20 - 12)] for n in ids], "text": [f"{hash((n,)):x}" for n in ids]}
    storage_for(bucket).write(f"{bucket}/in/rows.parquet", parquet(rows))
    declare(
        project,
        f"{bucket}/warehouse",
        f"""
        sources: {{raw: {{path: "{bucket.replace("s3:", "s3a:")}/in/*.parquet", format: parquet}}}}
        tables: {{rows: {{input: raw, layout: {{partition_by: [part], sort_by: {order}, target_file_size: 64KiB}}}}}}
        """,
    )
    assert project.run()["rows"].write.files > 15
    stored = duck("select id, part, text from '{table}/*/*.parquet'", table=f"{bucket}/warehouse/rows")
    assert stored == duck("from '{source}/rows.parquet'", source=f"{bucket}/in")
    assert project.run()["rows"].outcome == "unchanged"


def test_a_relayout_in_parts_and_expiry_need_no_landing_files(project, bucket, duck, monkeypatch):
    monkeypatch.setattr("layoutflow.plan.relayout.PART_BYTES", 1)
    text = f"""
        sources: {{raw: {{path: "{bucket}/in/{{date}}", format: parquet, columns: {{id: %s, day: date}}}}}}
        tables: {{rows: {{input: raw, mode: append, layout: {{partition_by: [day]}}, %s}}}}
    """
    storage, days = storage_for(bucket), [date(2026, 1, number) for number in (1, 2, 3)]
    for day, name in product(days, "ab"):
        storage.write(f"{bucket}/in/{day}/{name}.parquet", parquet({"id": pa.array([day.day], "int32"), "day": [day]}))
    declare(project, f"{bucket}/warehouse", text % ("int", ""))
    project.run("2026-01-01", through="2026-01-03")
    storage.delete(f"{bucket}/in/2026-01-03/a.parquet")
    declare(project, f"{bucket}/warehouse", text % ("bigint", "retain: 2d"))
    project.run("2026-01-03", relayout=True)
    stored = duck("select id, typeof(id) from '{table}/*/*.parquet'", table=f"{bucket}/warehouse/rows")
    assert sorted(stored) == [(2, "BIGINT")] * 2 + [(3, "BIGINT")] * 2


def test_audit_and_compaction_see_past_the_first_page_of_a_listing(project, bucket, duck):
    storage, table = storage_for(bucket), f"{bucket}/clicks"
    storage.each(lambda n: storage.write(f"{table}/k={n % 2}/{n}.parquet", parquet({"id": [n]})), range(1010))
    before = audit_table(table)
    assert (before.passed, before.file_count, before.row_count) == (False, 1010, 1010)
    declare(project, f"{bucket}/warehouse", f"compact: {{clicks: {{path: '{table}'}}}}")
    project.run()
    assert audit_table(table).file_count == 2
    assert duck("select id, k from '{table}/*/*.parquet'", table=table) == [(n, n % 2) for n in range(1010)]


def test_the_sweep_removes_a_silent_writers_files_and_uploads(bucket, s3_client, monkeypatch):
    journal = Journal(f"{bucket}/table")
    state = journal.open().model_copy(update={"version": 1})
    for name in ("1-overtaken", "3-later"):
        journal.storage.write(f"{staged_path(journal.table, name)}/heartbeat", b"")
    prefix = staged_path(journal.table, "1-overtaken").removeprefix("s3://tests/")
    s3_client.create_multipart_upload(Bucket="tests", Key=f"{prefix}/half-written")

    def remaining():
        with JournalStaging(journal, state):
            pass
        uploads = s3_client.list_multipart_uploads(Bucket="tests", Prefix=prefix).get("Uploads", ())
        return [file.path.split("/")[-2] for file in journal.storage.walk(journal.folder)], len(uploads)

    assert remaining() == (["1-overtaken", "3-later"], 1)
    monkeypatch.setattr(staging, "ABANDONED_AFTER_SECONDS", -5)
    assert remaining() == (["3-later"], 0)


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "does not accept the keys"),
        ({"AWS_ACCESS_KEY_ID": "wrong-key"}, "does not accept the keys"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "keys is missing"),
    ],
)
def test_wrong_keys_are_explained_and_not_shown(bucket, variables, advice):
    with temporary_environment(variables), pytest.raises(SetupError, match=advice) as caught:
        audit_table(f"{bucket}/table")
    assert "wrong-" not in str(caught.value)


def test_a_refused_read_of_data_is_explained(bucket):
    with temporary_environment({"AWS_SECRET_ACCESS_KEY": "wrong"}), pytest.raises(SetupError, match="denies access"):
        storage_for(bucket).open(f"{bucket}/file.parquet")


def test_a_missing_bucket_is_not_an_empty_table(s3_client):
    with pytest.raises(SetupError, match="The bucket does not exist"):
        audit_table("s3://absent/table")


@pytest.fixture
def careless_server(stack):
    """Holds nothing, and answers every upload with `status`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            is_listing = "list-type" in self.path
            body = b"<ListBucketResult/>" if is_listing else b"<Error><Code>NoSuchKey</Code></Error>"
            self.send_response(200 if is_listing else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_PUT(self):
            server.uploads.append(self.path.rpartition("/")[2])
            self.send_response(server.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.uploads, server.status = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with temporary_environment(stack.s3_variables(server.server_port) | {"AWS_MAX_ATTEMPTS": "1"}):
            yield server
        server.shutdown()


def test_a_server_that_ignores_conditions_is_refused_before_any_data_is_written(careless_server):
    with pytest.raises(SetupError, match="If-None-Match"), JournalStaging(Journal("s3://bucket/t"), TableState()):
        pass
    assert set(careless_server.uploads) == {"heartbeat"}


def test_a_failing_server_is_worth_a_retry(careless_server):
    careless_server.status = 503
    with pytest.raises(TransientError, match=r"s3://bucket/file: the request to http://127\.0\.0\.1:\d+ failed"):
        storage_for("s3://bucket").write("s3://bucket/file", b"")
