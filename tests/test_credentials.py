"""Credentials reach the stores as objects, never through this process's environment."""

import json
import os
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from layoutflow.stores.credentials import StorageConnection, using_credentials
from layoutflow.stores.registry import keyring_from, portable_keyring, storage_for, store_of
from layoutflow.stores.s3.credentials import S3Credentials

NOWHERE = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def default_keys(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {"ACCESS_KEY_ID": "default-id", "SECRET_ACCESS_KEY": "default-secret", "SESSION_TOKEN": "default-token"}
    for name, value in (variables | {"ENDPOINT_URL": NOWHERE, "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.fixture
def server():
    """An empty S3 that notes, for each request, the bucket, the key that signed it, and the token."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            key = self.headers["Authorization"].partition("Credential=")[2].partition("/")[0]
            bucket = self.path.split("/")[1].partition("?")[0]
            running.seen.add((bucket, key, self.headers["x-amz-security-token"] or None))
            self.send_response(200 if "list-type" in self.path else 404)
            self.end_headers()
            self.wfile.write(b"<ListBucketResult/>" if "list-type" in self.path else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.seen, running.url = set(), f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def keys(name, endpoint=None):
    return S3Credentials(endpoint=endpoint, access_key=f"{name}-id", secret_key=f"{name}-secret")


def test_each_folder_is_opened_with_its_own_keys_by_both_clients_and_in_every_thread(server):
    def touch(path):
        assert storage_for(path).info(path) is None
        with pytest.raises(FileNotFoundError):
            storage_for(path).open(path)

    before, paths = dict(os.environ), ["s3://landing/a", "s3://landing-2/a", "s3://lake/a"]
    with using_credentials({"s3://": keys("lake", server.url), "s3://landing": keys("landing", server.url)}):
        storage_for(paths[0]).each(touch, paths)
        list(storage_for(paths[0]).prefetch(touch, paths, 2))
        assert os.environ == before
    assert server.seen == {("landing", "landing-id", None), ("landing-2", "lake-id", None), ("lake", "lake-id", None)}


def test_deltalake_signs_with_the_connections_keys_and_not_the_environments_token(server):
    from deltalake import DeltaTable

    with using_credentials({"s3://": keys("lake", server.url)}):
        assert not DeltaTable.is_deltatable("s3://lake/t", storage_for("s3://lake/t").object_store_options())
    assert server.seen == {("lake", "lake-id", None)}
    assert "lake-" not in subprocess.check_output(["env"], text=True), "a library could set it below Python"


def test_a_connection_without_keys_takes_the_environments():
    with using_credentials(keyring_from(StorageConnection(extra={"region_name": "eu-west-1"}))):
        found = store_of("s3://lake").credentials("s3://lake")
    assert found == S3Credentials(NOWHERE, "eu-west-1", "default-id", "default-secret", "default-token")


def test_an_executor_gets_the_drivers_defaults_and_no_repr_shows_them(monkeypatch):
    sent = pickle.dumps(portable_keyring())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-executors-own")
    with using_credentials(keyring := pickle.loads(sent)):
        assert store_of("s3://lake").credentials("s3://lake").access_key == "default-id"
    assert "default-" not in repr([keyring, StorageConnection("default-id", "default-secret", {"a": "default-token"})])


LOOK_UP = """
import logging, os, sys
from layoutflow.model.table import SparkSettings
from layoutflow.stores.registry import store_of
from layoutflow.submit.connections import connected

logging.basicConfig(filename="own.log", filemode="w", format="%(message)s", level=logging.INFO)
with connected(SparkSettings(connection="cluster", storage_connection="lake")) as settings:
    print(settings.master, dict(settings.conf), store_of("s3://a").credentials("s3://a").secret_key)
    print(os.environ["AWS_SECRET_ACCESS_KEY"])
logging.info("still mine")
"""


def test_airflows_connections_are_found_without_a_word_and_without_touching_the_programs_logging(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONN_CLUSTER": json.dumps({"conn_type": "spark", "host": "yarn", "extra": {"queue": "night"}}),
        "AIRFLOW_CONN_LAKE": json.dumps({"conn_type": "aws", "login": "lake-id", "password": "lake-secret"}),
    }
    done = subprocess.run(
        [sys.executable, "-c", LOOK_UP], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stderr, done.stdout) == ("", "yarn {'spark.yarn.queue': 'night'} lake-secret\ndefault-secret\n")
    assert (tmp_path / "own.log").read_text() == "still mine\n"
