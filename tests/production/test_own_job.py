"""write_table under a team's own spark-submit, on executors that have only pyarrow and numpy."""

import subprocess
import sys

import pytest

from tests.production.programs import program

pytestmark = [pytest.mark.servers, pytest.mark.jvm]

JOB = """
import sys
from pyspark.sql import SparkSession
from layoutflow_spark import write_table

frame = SparkSession.builder.getOrCreate().range(1000).selectExpr("id", "id % 3 AS part")
for rows in (frame, frame.where("id < 500")):
    write_table(rows, sys.argv[1], layout={"partition_by": "part"}, mode="append", batch="2026-01-01")
"""


def test_a_job_on_the_cluster_writes_to_s3(stack, bucket, duck, tmp_path):
    stack.start("spark-worker")
    (tmp_path / "job.py").write_text(JOB)
    options = ["--master", stack.here("spark://spark-master:7077"), "--executor-memory", "800m"]
    keys = {name: value for name, value in stack.s3_variables().items() if value}
    done = subprocess.run(
        [program("spark-submit"), *options, tmp_path / "job.py", f"{bucket}/t".replace("s3:", "s3a:")],
        env=stack.machine | keys | {"PYSPARK_DRIVER_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert duck("select id, part from '{table}/*/*.parquet'", table=f"{bucket}/t") == [(n, n % 3) for n in range(500)]
