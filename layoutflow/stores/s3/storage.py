"""S3. Data goes through pyarrow, which is all that executors have; listings and commits go through boto3."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import pyarrow as pa
from pyarrow import fs

from layoutflow.errors import LayoutflowError, SetupError
from layoutflow.stores.s3.credentials import S3Credentials
from layoutflow.stores.s3.errors import NO_EXCLUSIVE_CREATE, arrow_code, explained
from layoutflow.stores.storage import FileInfo, TableStorage

_MISSING = ("404", "NoSuchKey")
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")


class S3Storage(TableStorage):
    def __init__(self, credentials: S3Credentials) -> None:
        if credentials.access_key and not credentials.secret_key:
            raise explained("s3://", "PartialCredentialsError", credentials)
        # pyarrow opens no more connections than it has I/O threads.
        pa.set_io_thread_count(max(pa.io_thread_count(), self.requests_in_flight))
        # Without delayed opening, even a tiny file takes the three requests of a multipart upload.
        # By default the client gives up on a request that stalls for three seconds, which a busy store can.
        filesystem = fs.S3FileSystem(
            access_key=credentials.access_key,
            secret_key=credentials.secret_key,
            session_token=credentials.session_token,
            endpoint_override=credentials.endpoint,
            region=credentials.region_or_default,
            request_timeout=60,
            connect_timeout=10,
            allow_delayed_open=True,
        )
        super().__init__(filesystem, "s3://")
        self._credentials = credentials
        self._session: Any = None
        self._connecting = threading.Lock()
        self._proven_buckets: set[str] = set()

    def __reduce__(self) -> NoReturn:
        raise TypeError("An open store holds keys, so it is not pickled. Keep the path, and call storage_for.")

    def for_spark(self, path: str) -> str:
        return f"s3a://{self.inner(path)}"

    def object_store_options(self) -> dict[str, str]:
        # With "etag", each commit is a PUT with If-None-Match, so two writers cannot both create one version.
        options = {"AWS_REGION": self._credentials.region_or_default, "aws_conditional_put": "etag"}
        if endpoint := self._credentials.endpoint:
            options |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": str(endpoint.startswith("http:")).lower()}
        # deltalake fills gaps from the environment, so a token there, which is for other keys, must be covered.
        keys = self._credentials.secret_variables()
        return options | {name: value or "" for name, value in keys.items() if value or name in os.environ}

    def is_store_failure(self, error: Exception) -> bool:
        return arrow_code(error) is not None or super().is_store_failure(error)

    @contextmanager
    def _client(self, path: str, *expected_codes: str) -> Iterator[Any]:
        """Yields the boto3 client. A failure with one of `expected_codes` ends the block without an error."""
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with self._connecting:
                self._session = self._session or boto3.Session().client(
                    "s3",
                    aws_access_key_id=self._credentials.access_key,
                    aws_secret_access_key=self._credentials.secret_key,
                    aws_session_token=self._credentials.session_token,
                    endpoint_url=self._credentials.endpoint,
                    region_name=self._credentials.region_or_default,
                    config=Config(max_pool_connections=self.requests_in_flight, retries={"mode": "standard"}),
                )
            yield self._session
        except ClientError as error:
            if (code := error.response["Error"].get("Code", "")) not in expected_codes:
                raise explained(path, code, self._credentials) from None
        except BotoCoreError as error:
            raise explained(path, type(error).__name__, self._credentials) from None

    def _object(self, path: str) -> dict[str, str]:
        bucket, _, key = self.inner(path).partition("/")
        return {"Bucket": bucket, "Key": key}

    def _below(self, folder: str) -> dict[str, str]:
        bucket, prefix = self._object(folder + "/").values()
        return {"Bucket": bucket, "Prefix": prefix}

    def open(self, path: str) -> pa.NativeFile:
        try:
            return super().open(path)
        except OSError as error:
            if code := arrow_code(error):
                raise explained(path, code, self._credentials) from None
            raise

    def read(self, path: str) -> bytes | None:
        # One request, so that a file which is being replaced is read whole.
        with self._client(path, *_MISSING) as client:
            return bytes(client.get_object(**self._object(path))["Body"].read())
        return None

    def info(self, path: str) -> FileInfo | None:
        if self._object(path)["Key"]:
            with self._client(path, *_MISSING) as client:
                head = client.head_object(**self._object(path))
                return FileInfo(path, head["ContentLength"], head["LastModified"].timestamp(), head["ETag"])
        return None

    def _pages(self, folder: str, **options: Any) -> Iterator[Any]:
        with self._client(folder) as client:
            yield from client.get_paginator("list_objects_v2").paginate(**self._below(folder) | options)

    def is_folder(self, path: str) -> bool:
        return any(page.get("Contents") for page in self._pages(path, MaxKeys=1))

    def walk(self, folder: str, prefix: str = "") -> Iterator[FileInfo]:
        bucket, below = self._below(folder).values()
        for item in (item for page in self._pages(folder, Prefix=below + prefix) for item in page.get("Contents", ())):
            if not (key := item["Key"]).endswith("/"):
                yield FileInfo(f"s3://{bucket}/{key}", item["Size"], item["LastModified"].timestamp(), item["ETag"])

    def children(self, folder: str) -> list[str]:
        start = len(self._below(folder)["Prefix"])
        entries = (
            entry.get("Key") or entry["Prefix"]
            for page in self._pages(folder, Delimiter="/")
            for entry in (*page.get("Contents", ()), *page.get("CommonPrefixes", ()))
        )
        return [name for entry in entries if (name := entry[start:].rstrip("/"))]

    def write(self, path: str, content: bytes) -> None:
        with self._client(path) as client:
            client.put_object(**self._object(path), Body=content)

    def create(self, path: str, content: bytes) -> bool:
        with self._client(path, *_TAKEN) as client:
            client.put_object(**self._object(path), Body=content, IfNoneMatch="*")
            return True
        # The client repeats a request whose answer was lost, and then loses against its own first try.
        return self.read(path) == content

    def require_exclusive_create(self, existing: str) -> None:
        if (bucket := self._object(existing)["Bucket"]) not in self._proven_buckets:
            with self._client(existing, *_TAKEN) as client:
                client.put_object(**self._object(existing), Body=b"", IfNoneMatch="*")
                raise SetupError(f"s3://{bucket}: {NO_EXCLUSIVE_CREATE}", code="unsupported_store")
            self._proven_buckets.add(bucket)

    def move(self, source: str, target: str) -> bool:
        try:
            self._copy(source, target)
        except LayoutflowError:
            # Servers differ in how they say that the source is gone.
            if self.info(source) is None:
                return False
            raise
        self.delete(source)
        return True

    def _copy(self, source: str, target: str) -> None:
        with self._client(target, "InvalidRequest", "EntityTooLarge") as client:
            client.copy_object(CopySource=self._object(source), **self._object(target))
            return
        with self._client(target) as client:  # Over 5 GB, S3 copies only in parts.
            client.copy(self._object(source), **self._object(target))

    def delete(self, path: str) -> None:
        with self._client(path) as client:
            client.delete_object(**self._object(path))

    def delete_unchanged(self, file: FileInfo) -> None:
        # For a server that ignores or refuses the condition, only this look protects the file.
        if (now := self.info(file.path)) and now.etag == file.etag:
            with self._client(file.path, "NotImplemented", *_TAKEN, *_MISSING) as client:
                client.delete_object(**self._object(file.path), IfMatch=file.etag)
                return
            if (now := self.info(file.path)) and now.etag == file.etag:
                self.delete(file.path)

    def delete_folder(self, folder: str) -> None:
        self.each(self.delete, [file.path for file in self.walk(folder)])
        # The parts that a killed task has uploaded are in no listing, and are billed until they are aborted.
        with self._client(folder, "AccessDenied", "NotImplemented", "NoSuchUpload") as client:
            place = self._below(folder)
            for upload in client.list_multipart_uploads(**place).get("Uploads", ()):
                client.abort_multipart_upload(Bucket=place["Bucket"], Key=upload["Key"], UploadId=upload["UploadId"])
