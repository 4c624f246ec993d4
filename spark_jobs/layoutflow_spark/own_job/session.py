"""Borrows the caller's Spark session, and gives it back as it was."""

import atexit
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from weakref import WeakSet
from zoneinfo import ZoneInfo

from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

from layoutflow.errors import PipelineError
from layoutflow.formats.registry import FORMATS
from layoutflow.stores.registry import store_of
from layoutflow.submit.code_archive import own_modules, write_archive
from layoutflow_spark.engine import Engine
from layoutflow_spark.private_pyspark import hadoop_setting, workers_python

_EXTENSIONS = "spark.sql.extensions"
_have_our_code: WeakSet[SparkContext] = WeakSet()


def session_of(frame: DataFrame) -> SparkSession:
    if not isinstance(frame, DataFrame):
        problem = f"this is a {type(frame).__name__}. Pass a Spark DataFrame, and not its .write"
    elif frame.isStreaming:
        problem = "it is a stream. Give write_table a DataFrame that ends"
    elif not isinstance(frame.sparkSession, SparkSession):
        problem = "it is of Spark Connect, which cannot run our tasks. Run the job with spark-submit"
    else:
        return frame.sparkSession
    raise PipelineError(f"frame: {problem}.", code="bad_argument")


def path_as_spark_takes_it(spark: SparkSession, path: str | Path) -> str:
    """Hadoop also reads file:/t as a URI, and puts a path without a scheme on its default file system."""
    text = re.sub(r"^(\w+):/(?!/)", r"\1:///", str(path))
    if "://" not in text and not (default := str(hadoop_setting(spark, "fs.defaultFS"))).startswith("file:"):
        raise PipelineError(
            f"path: Spark would look for {text} on {default}. Give the whole URI, or file:// for a mounted disk.",
            code="bad_argument",
        )
    return text


def require_fit_session(spark: SparkSession, location: str, format_name: str) -> None:
    """Spark would notice a missing extension only when the table needs it, which may be after the commit."""
    store_of(location).require_same_place(location, partial(hadoop_setting, spark))
    table_format = FORMATS[format_name]
    if (needed := table_format.spark_conf.get(_EXTENSIONS)) and needed not in str(spark.conf.get(_EXTENSIONS, None)):
        options = [f"--packages {package}" for package in table_format.packages]
        options += [f"--conf {key}={value}" for key, value in table_format.spark_conf.items() if ".sql." in key]
        raise PipelineError(
            f"format: this Spark session is not set up for {format_name}. Start it with {' '.join(options)}",
            code="missing_setting",
        )


def time_zone_of(spark: SparkSession) -> str:
    """The session's time zone, or UTC where that is a bare offset."""
    try:
        return ZoneInfo(str(spark.conf.get("spark.sql.session.timeZone"))).key
    except KeyError, ValueError, OSError:
        return "UTC"


@contextmanager
def borrowed(spark: SparkSession) -> Iterator[Engine]:
    """No setting that could change a row is touched: the frame means what it does in the rest of the job."""
    context = spark.sparkContext
    engine = Engine(str(context.master))
    engine.context, engine._session = context, spark
    if not engine.is_local and context not in _have_our_code:
        context.addPyFile(str(_code_archive()))
        _have_our_code.add(context)
    with ExitStack() as stack:
        if engine.is_local and "PYSPARK_PYTHON" not in os.environ:
            # Spark would take python3 from PATH, which may lack pyarrow. A job without UDFs has never noticed.
            stack.enter_context(workers_python(spark, sys.executable))
        yield engine


@cache
def _code_archive() -> Path:
    """It stays until the process ends, since executors that start later fetch it then."""
    folder = tempfile.mkdtemp(prefix="layoutflow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return write_archive(Path(folder, "layoutflow-writer.zip"), own_modules())
