import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.formats.registry import FORMATS
from layoutflow.submit import jars, spark_conf
from layoutflow.submit.jvm import local_java_options
from layoutflow_spark.engine import Engine
from tests.project import Project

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
    """One session, set up as a submission would set it up, with Delta."""
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "LC_ALL": "C.UTF-8"}
    delta = jars.resolve_jars(DELTA.packages)
    conf = spark_conf.DEFAULTS | spark_conf.local_conf() | dict(FORMATS["delta"].spark_conf)
    conf |= {
        "spark.driver.memory": "3g",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, delta)),
        # A zone far from the pipelines' shows any use of the JVM's own.
        "spark.driver.extraJavaOptions": " ".join(
            [*local_java_options(delta, True), "-Duser.timezone=Pacific/Kiritimati"]
        ),
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("catalog")),
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.session.timeZone": "UTC",
    }
    session = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def project(tmp_path, request):
    """Runs pipelines in this process. Tests marked jvm get the shared session; others must not need one."""
    if request.node.get_closest_marker("jvm"):
        request.getfixturevalue("spark")
        return Project(tmp_path, Engine("local[2]"))
    return Project(tmp_path)
