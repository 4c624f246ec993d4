"""The layoutflow command on S3: with the standalone cluster and connections, and with local Spark and variables."""

import subprocess
import time

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layoutflow.stores.registry import for_spark, storage_for
from layoutflow_airflow.local import wait_for
from tests.production.programs import program

pytestmark = [pytest.mark.servers, pytest.mark.jvm]

PIPELINE = """
name: visits
warehouse: {bucket}/warehouse
spark:
  connection: cluster
  storage_connection: s3
  metastore: {{uri: "{metastore}", database: cluster}}
  conf: {{spark.cores.max: 2, spark.executor.cores: 1, spark.executor.memory: 900m}}
sources:
  raw: {{path: "{bucket}/in/*.parquet", format: parquet}}
tables:
  visits:
    input: raw
    python: rules:doubled
    layout: {{partition_by: [part], sort_by: [id]}}
    spark: {{conf: {{spark.executor.memory: 800m}}}}
"""
RULES = """
import pyarrow.compute as pc

def with_twice(batches):
    for batch in batches:
        yield batch.append_column("twice", pc.multiply(batch["id"], 2))

def doubled(raw):
    return raw.mapInArrow(with_twice, "id bigint, part bigint, twice bigint")
"""
# Delta ignores a setting whose name is wrong, so it is asked which store it uses.
LOG_STORE_PROBE = """
from pyspark.sql.functions import lit

def with_log_store(frame):
    spark = frame.sparkSession
    log = spark._jvm.org.apache.spark.sql.delta.DeltaLog.forTable(spark._jsparkSession, "{table}")
    store = log.store().getDelegate(log.logPath()).logStoreImpl()
    return frame.select("id", "part", lit(store.getClass().getName()).alias("store"))
"""


def test_a_worker_that_is_killed_in_mid_write_changes_no_row(stack, bucket, metastore, duck, tmp_path):
    stack.start("spark-worker")
    storage, table = storage_for(bucket), f"{bucket}/warehouse/visits"
    for first in range(4):
        ids = range(first, 400_000, 4)
        with storage.open_output(f"{bucket}/in/{first}.parquet") as file:
            pq.write_table(pa.table({"id": ids, "part": [n * 7 % 150 for n in ids]}), file)
    (tmp_path / "visits.yaml").write_text(PIPELINE.format(bucket=bucket, metastore=metastore.uri))
    (tmp_path / "rules.py").write_text(RULES)

    with open(stack.folder / "visits.log", "w") as log:
        command = [program("layoutflow"), "run", tmp_path / "visits.yaml"]
        job = subprocess.Popen(command, env=stack.environment("airflow-scheduler"), stdout=log, stderr=log)
    stack.processes["visits"] = job
    staging = f"{bucket}/warehouse/_layoutflow/visits/staging"
    while job.poll() is None and not (staged := sum("/part-" in file.path for file in storage.walk(staging))):
        time.sleep(0.05)
    assert job.poll() is None, (stack.folder / "visits.log").read_text()
    stack.kill("spark-worker-1")
    assert 0 < staged < 150
    assert job.wait() == 0, (stack.folder / "visits.log").read_text()

    stored = duck("select id, part, twice from '{table}/*/*.parquet'", table=table)
    assert stored == duck("select id, part, 2 * id from '{source}/*.parquet'", source=f"{bucket}/in")
    assert (len(list(storage.walk(table))), list(storage.walk(staging))) == (150, [])
    assert len(metastore.handler.get_partition_names("cluster", "visits", -1)) == 150

    def finished():
        return httpx.get(stack.here("http://spark-master:8090/json/"), trust_env=False).json()["completedapps"]

    application = max(wait_for("the master to see the job end", finished), key=lambda found: found["id"])
    assert (application["name"], application["memoryperexecutor"]) == ("visits.visits", 800)
    logs = [file.read_text() for file in stack.folder.glob(f"shared/spark-work/{application['id']}/*/stderr")]
    assert len(logs) >= 2, "each worker had an executor"
    stack.revive("spark-worker-1")


def test_local_spark_reads_and_writes_awkward_partitions_on_s3(project, bucket, duck):
    parts = ["a b", "é", "50%", "x/y", "a+b", None]
    project.deliver("in.parquet", {"id": range(60), "part": parts * 10})
    project.file.write_text(f"""
        name: local
        warehouse: {bucket}
        sources: {{raw: {{path: in.parquet, format: parquet}}}}
        tables:
          plain: {{input: raw, layout: {{partition_by: [part]}}}}
          logged: {{input: plain, format: delta, clean: {{where: id >= 0}}, layout: {{partition_by: [part]}}}}
          bucketed: {{input: logged, layout: {{partition_by: [part], bucket_by: [id], buckets: 2}}}}
          last: {{input: bucketed, python: "probe:with_log_store"}}
        """)
    (project.folder / "probe.py").write_text(LOG_STORE_PROBE.format(table=for_spark(f"{bucket}/logged")))
    for command in ("doctor", "run"):
        done = subprocess.run([program("layoutflow"), command, project.file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert duck("from '{table}/*.parquet'", table=f"{bucket}/last") == [
        (*row, "layoutflow.ConditionalLogStore") for row in enumerate(parts * 10)
    ]
