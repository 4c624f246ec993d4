"""How long `layoutflow audit` takes over 5,000 files on S3, when each request is 20 ms late."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.proxy import counting_proxy
from benchmarks.writes import Rows
from layoutflow.stores.registry import table_storage_for
from tests.production.environment import temporary_environment
from tests.production.programs import SEARCH_PATH
from tests.production.stack import Stack

FILE_COUNT, ROWS_PER_FILE, DELAY_SECONDS = 5_000, 1_000, 0.02
TABLE = "s3://benchmark/events"


def s3_audit(rounds: int) -> Rows:
    """Auditing 5,000 files on S3 with 20 ms added to each request; the server and the proxy share the cores"""
    if not all(shutil.which(name, path=SEARCH_PATH) for name in ("weed", "docker-compose")):
        yield {"skipped": "it needs weed and docker-compose, which .ci/run installs"}
        return
    with closing(Stack()) as stack:
        stack.start("s3")
        with temporary_environment(stack.s3_variables()):
            _write_table()
        command = [Path(sys.executable).with_name("layoutflow"), "audit", TABLE, "--json"]
        with (
            counting_proxy(stack.ports[8333], DELAY_SECONDS) as (port, counts),
            temporary_environment(stack.s3_variables(port)),
        ):
            started = time.monotonic()
            audit = subprocess.run(command, stdout=subprocess.PIPE)
            seconds = time.monotonic() - started
    result = json.loads(audit.stdout)
    if (result["file_count"], result["row_count"]) != (FILE_COUNT, FILE_COUNT * ROWS_PER_FILE):
        raise RuntimeError(f"The audit found {result['file_count']} files and {result['row_count']} rows.")
    yield {"seconds": f"{seconds:.1f}", "requests": f"{counts['requests']:,}"}


def _write_table() -> None:
    boto3.Session().client("s3").create_bucket(Bucket=TABLE.split("/")[2])
    pq.write_table(pa.table({"id": range(ROWS_PER_FILE)}), sink := pa.BufferOutputStream())
    storage, content = table_storage_for(TABLE), sink.getvalue()

    def write(number: int) -> None:
        with storage.open_output(f"{TABLE}/day={number % 100}/part-{number}.parquet") as file:
            file.write(content)

    storage.each(write, range(FILE_COUNT))
