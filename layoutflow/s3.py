"""S3. Data goes through pyarrow, which is all that executors have; listings and commits go through boto3."""

import os
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from pyarrow import fs

from layoutflow.storage import FileInfo, TableStorage


def s3_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("AWS_")}


def s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def s3_region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


def s3_storage() -> "S3Storage":
    return _storage(tuple(sorted(s3_environment().items())))


@cache
def _storage(environment: tuple[tuple[str, str], ...]) -> "S3Storage":
    return S3Storage(fs.S3FileSystem(endpoint_override=s3_endpoint(), region=s3_region()), "s3://")


class S3Storage(TableStorage):
    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(max_pool_connections=self.requests_in_flight, retries={"mode": "standard"})
        return boto3.Session().client("s3", endpoint_url=s3_endpoint(), region_name=s3_region(), config=config)

    def _object(self, path: str) -> dict[str, str]:
        bucket, _, key = self.inner(path).partition("/")
        return {"Bucket": bucket, "Key": key}

    def _unless(self, statuses: tuple[int, ...], operation: str, *arguments: Any, **options: Any) -> tuple[bool, Any]:
        """Whether the request succeeded, and its answer. Only these HTTP statuses count as a plain no."""
        try:
            return True, getattr(self._client, operation)(*arguments, **options)
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in statuses:
                return False, None
            raise

    def read(self, path: str) -> bytes | None:
        # One request, so that a file which is being replaced is read whole.
        found, answer = self._unless((404,), "get_object", **self._object(path))
        return answer["Body"].read() if found else None

    def info(self, path: str) -> FileInfo | None:
        found, head = self._unless((404,), "head_object", **self._object(path))
        return FileInfo(path, head["ContentLength"], head["LastModified"].timestamp(), head["ETag"]) if found else None

    def walk(self, folder: str) -> Iterator[FileInfo]:
        bucket, prefix = self._object(folder + "/").values()
        for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield FileInfo(
                        f"s3://{bucket}/{item['Key']}", item["Size"], item["LastModified"].timestamp(), item["ETag"]
                    )

    def write(self, path: str, content: bytes) -> None:
        self._client.put_object(**self._object(path), Body=content)

    def create(self, path: str, content: bytes) -> bool:
        created, _ = self._unless((409, 412), "put_object", **self._object(path), Body=content, IfNoneMatch="*")
        # The client repeats a request whose answer was lost, and then loses against its own first try.
        return created or self.read(path) == content

    def move(self, source: str, target: str) -> bool:
        copied, _ = self._unless((404,), "copy", self._object(source), *self._object(target).values())
        if copied:
            self.delete(source)
        return copied

    def delete(self, path: str) -> None:
        self._client.delete_object(**self._object(path))

    def delete_folder(self, folder: str) -> None:
        self.each(self.delete, [file.path for file in self.walk(folder)])
