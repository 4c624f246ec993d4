"""All uses of Spark's internals, each with its reason. Check these first when Spark is upgraded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import signature
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

GLOB_OPTION = "__globPaths__"
"""Set to false, this read option stops Spark from taking brackets and braces in a path for a glob.

Spark documents no option for that.
"""


def arrow_schema(schema: StructType) -> pa.Schema:
    """Returns the Arrow types in which Spark hands over these columns. `toArrow` would run a query to tell."""
    # Spark 4.1 has no such argument, and takes UTC.
    zone: dict[str, Any] = {"timezone": "UTC"} if "timezone" in signature(to_arrow_schema).parameters else {}
    return to_arrow_schema(schema, **zone)


def _jvm(spark: SparkSession) -> Any:
    return spark._jvm


def file_name_encoding(spark: SparkSession) -> str:
    """Returns the encoding in which the JVM reads file names. No Spark setting shows it."""
    return str(_jvm(spark).System.getProperty("sun.jnu.encoding"))


def hadoop_setting(spark: SparkSession, key: str) -> str | None:
    """Returns a setting of Hadoop as the session has it. No Spark setting shows Hadoop's own files."""
    value: str | None = spark._jsparkSession.sessionState().newHadoopConf().get(key)
    return value


def separate_session(spark: SparkSession, settings: Mapping[str, str]) -> SparkSession:
    """Returns a session on the same context that has a catalog of its own.

    `newSession` shares its catalog, and pyspark's `builder.create` is for Spark Connect only.
    """
    builder = _jvm(spark).org.apache.spark.sql.classic.SparkSession.builder()
    for key, value in settings.items():
        builder = builder.config(key, value)
    return SparkSession(spark.sparkContext, builder.create())


class CatalogTable:
    """A table as its metastore stores it."""

    def __init__(self, spark: SparkSession, stored: Any) -> None:
        self._spark, self._stored = spark, stored

    def is_external_at(self, location: str) -> bool:
        """Compares as Hadoop paths, since the metastore respells and escapes a location."""
        path = _jvm(self._spark).org.apache.hadoop.fs.Path
        is_external = self._stored.tableType().name() == "EXTERNAL"
        return is_external and bool(path(self._stored.location()).equals(path(location)))

    def has_property(self, key: str) -> bool:
        return bool(self._stored.properties().contains(key))

    def has_provider(self, provider: str) -> bool:
        return bool(self._stored.provider().contains(provider))


def catalog_table(spark: SparkSession, database: str, table: str) -> CatalogTable | None:
    """Returns a table's entry, if it has one. `spark.catalog.getTable` has no location, provider or properties."""
    metastore = spark._jsparkSession.sharedState().externalCatalog()
    return CatalogTable(spark, metastore.getTable(database, table)) if metastore.tableExists(database, table) else None


class PlanNode(NamedTuple):
    """One operator of an executed plan."""

    name: str
    """Its class in Spark, such as SortExec, also where Comet runs it."""
    java_node: Any

    def metric(self, name: str) -> int:
        """Returns 0 for a metric that this operator lacks."""
        metrics = self.java_node.metrics()
        return int(metrics.apply(name).value()) if metrics.contains(name) else 0


def executed_nodes(frame: DataFrame) -> list[PlanNode]:
    """Returns the operators that ran for `frame`, from the root down. `explain` only prints, and has no metrics."""
    return list(_walk(frame._jdf.queryExecution().executedPlan()))


def _walk(node: Any) -> Iterator[PlanNode]:
    name = node.getClass().getSimpleName().removeprefix("Comet")
    yield PlanNode(name, node)
    if name == "AdaptiveSparkPlanExec":
        yield from _walk(node.executedPlan())
    elif name == "InMemoryTableScanExec":
        yield from _walk(node.relation().cachedPlan())
    elif name.endswith("QueryStageExec"):
        yield from _walk(node.plan())
    else:
        children = node.children()
        for index in range(children.size()):
            yield from _walk(children.apply(index))


def union_aliases(frame: DataFrame, prefix: str) -> list[list[set[str]]]:
    """For each union in the frame's plan: the aliases with this prefix below each side. No public call shows a plan."""
    unions: list[list[set[str]]] = []

    def aliases_in(node: Any) -> set[str]:
        kind, children = node.getClass().getSimpleName(), node.children()
        if kind == "SubqueryAlias" and node.alias().startswith(prefix):
            return {node.alias()}
        below = [aliases_in(children.apply(index)) for index in range(children.size())]
        if kind == "Union":
            unions.append(below)
        return set().union(*below)

    aliases_in(frame._jdf.queryExecution().analyzed())
    return unions


@contextmanager
def workers_python(spark: SparkSession, executable: str) -> Iterator[None]:
    """Runs the tasks that are defined within the block with this Python. A context reads PYSPARK_PYTHON only once."""
    context = spark.sparkContext
    before, context.pythonExec = context.pythonExec, executable
    try:
        yield
    finally:
        context.pythonExec = before


def run_worker_daemon() -> None:
    """Runs Spark's own loop that forks Python workers. A `spark.python.daemon.module` has no public way to."""
    from pyspark.daemon import manager  # Its import loads the worker, which the driver does not need.

    manager()
