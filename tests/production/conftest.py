"""One set of servers for all of these tests. Each starts when a test first needs it."""

import shutil
import uuid
from pathlib import Path

import boto3
import duckdb
import pytest

from layoutflow.stores.registry import storage_for
from tests.production.environment import temporary_environment
from tests.production.hive import metastore_server
from tests.production.stack import Stack


@pytest.fixture(scope="package")
def stack():
    running = Stack()
    try:
        yield running
    finally:
        running.close()


@pytest.fixture
def s3_client(stack):
    """Also points this process at the S3 server."""
    stack.start("s3")
    with temporary_environment(stack.s3_variables()):
        yield boto3.Session().client("s3")


@pytest.fixture
def bucket(s3_client):
    """The URI of an empty folder. SeaweedFS spends volumes on each real bucket."""
    if "tests" not in (found["Name"] for found in s3_client.list_buckets()["Buckets"]):
        s3_client.create_bucket(Bucket="tests")
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(scope="package")
def metastore(stack):
    with metastore_server(stack) as server:
        yield server


@pytest.fixture
def duck(s3_client, tmp_path):
    """Rows of a query over copies of S3 folders: {name} in it is the copy of the keyword argument's folder."""

    def download(uri):
        shutil.rmtree(tmp_path / "copies" / uri.removeprefix("s3://"), ignore_errors=True)
        for file in (storage := storage_for(uri)).walk(uri):
            (copy := Path(tmp_path, "copies", storage.inner(file.path))).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(storage.read(file.path))
        return tmp_path / "copies" / storage.inner(uri)

    with duckdb.connect() as connection:
        connection.sql("set timezone = 'UTC'")
        yield lambda query, **folders: connection.sql(
            f"from ({query.format(**{name: download(uri) for name, uri in folders.items()})}) order by all"
        ).fetchall()
