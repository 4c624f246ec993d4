import os

import pytest
from hypothesis import HealthCheck, settings

from layoutflow_spark.engine import Engine
from tests.project import Project
from tests.spark_session import start_spark

os.environ |= {"LAYOUTFLOW_NO_WARM_UP": "1", "AWS_EC2_METADATA_DISABLED": "true"}
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Tests that share servers, or a file's fixtures, stay in one process.
        shares_servers = item.path.parent.name in ("live", "production")
        item.add_marker(
            pytest.mark.xdist_group(item.path.parent.name + ("" if shares_servers else f".{item.path.stem}"))
        )
        # Those of tests/production are programs of their own, which `make test` must not need.
        if item.path.parent.name == "production" and item.get_closest_marker("servers"):
            item.add_marker("platform")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell, and the tests make thousands of commits."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = start_spark(tmp_path_factory.mktemp("catalog"))
    yield session
    session.stop()


@pytest.fixture
def project(tmp_path, request):
    """Runs pipelines in this process. Tests marked jvm get the shared session; others must not need one."""
    if request.node.get_closest_marker("jvm"):
        request.getfixturevalue("spark")
        return Project(tmp_path, Engine("local[2]"))
    return Project(tmp_path)
