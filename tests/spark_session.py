"""A Spark session for tests, set up as a submission would set it up, with Delta."""

import logging
import os
import sys

from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.formats.registry import FORMATS
from layoutflow.submit import jars, spark_conf
from layoutflow.submit.jvm import local_java_options


def start_spark(catalog):
    from pyspark.sql import SparkSession

    # py4j logs while Python exits, when pytest has closed the stream.
    logging.getLogger("py4j").setLevel(logging.WARNING)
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
        "spark.sql.warehouse.dir": str(catalog),
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.session.timeZone": "UTC",
    }
    return SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
