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
    """The servers of tests/production are programs of their own, which `make test` must not need."""
    for item in items:
        if item.path.parent.name == "production" and item.get_closest_marker("servers"):
            item.add_marker("platform")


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
