"""Puts the examples' sample data where LAYOUTFLOW_DATA says: on the shared volume, or in a bucket that it makes."""

import os
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3

from layoutflow.cli.sample_data import write_page_views, write_sample_data
from layoutflow.model.table import SparkSettings
from layoutflow.stores.registry import table_storage_for
from layoutflow.stores.s3.store import S3
from layoutflow.submit.connections import connected


def write_samples(folder: Path) -> None:
    for write in (write_sample_data, write_page_views):
        write(folder, datetime.now(UTC).date() + timedelta(days=1), days=4)


def upload_samples(uri: str) -> None:
    keys, bucket = S3().credentials(uri), uri.split("/")[2]
    client = boto3.client(
        "s3", endpoint_url=keys.endpoint, aws_access_key_id=keys.access_key, aws_secret_access_key=keys.secret_key
    )
    if bucket not in (found["Name"] for found in client.list_buckets()["Buckets"]):
        client.create_bucket(Bucket=bucket)
    storage = table_storage_for(uri)
    # Compaction replaces the clicks table's files, so sending those again would double its rows.
    kept = ["clicks"] if storage.is_folder(f"{uri}/clicks") else []
    with tempfile.TemporaryDirectory() as temporary:
        write_samples(folder := Path(temporary))
        names = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
        storage.each(
            lambda name: storage.create(f"{uri}/{name}", (folder / name).read_bytes()),
            [name for name in names if name.parts[0] not in kept],
        )


if __name__ == "__main__":
    place = os.environ["LAYOUTFLOW_DATA"]
    if place.startswith("s3://"):
        with connected(SparkSettings(storage_connection="${LAYOUTFLOW_STORAGE_CONNECTION}")):
            upload_samples(place)
    else:
        write_samples(Path(place))
