"""A table: input, transform, layout and mode."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from math import nextafter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema

from layoutflow.model.base import Duration, FunctionName, Location, Names, Settings, Size, StepName, Text, one_or_many
from layoutflow.model.checks import Checks
from layoutflow.model.layout import AuditLimits, Layout
from layoutflow.model.slices import Inputs, Window
from layoutflow.model.transforms import Aggregate, Clean, Join

SAFE_RETENTION = timedelta(days=7)

Mode = Literal["replace", "append", "replace_partitions", "merge"]
Format = Literal["parquet", "delta"]
Scope = Mapping[str, Names]


class Metastore(Settings):
    uri: str
    """Like thrift://host:9083. Empty: nothing is registered."""
    database: str = "default"


class SparkSettings(Settings):
    connection: str | None = None
    """The Airflow Spark connection. None: `master`, or else local Spark."""
    master: str | None = None
    deploy_mode: Literal["client", "cluster"] | None = None
    storage_connection: str | None = None
    """The Airflow connection that holds the S3 endpoint and keys. None: the environment."""
    metastore: Metastore | None = None
    """The Hive metastore in which tables are registered after each commit."""
    broadcast_threshold: Size | None = None
    """A join's right side is broadcast up to this size; 0 turns that off."""
    comet: bool | None = None
    """Run Spark SQL on DataFusion Comet's native engine."""
    packages: Names = ()
    """Maven coordinates of further jars."""
    conf: Mapping[str, Text] = {}

    def overridden_by(self, other: SparkSettings) -> SparkSettings:
        changed = {key: value for key, value in other if value not in (None, ())}
        return self.model_copy(update=changed | {"conf": {**self.conf, **other.conf}})


class Merge(Settings):
    keys: Names = Field(min_length=1)
    latest_by: Names = ()
    scope: Scope = {}
    """The partition values that this writer alone may touch."""
    delete_when: str | None = None


def _count_or_share(value: Any) -> Any:
    if not (isinstance(value, str) and value.endswith("%")):
        return value
    # From 1 up the number is a count, so 100% must stay just under it.
    return min(float(value[:-1]) / 100, nextafter(1, 0))


class Table(Settings):
    input: Inputs = Field(min_length=1)
    """A source or table, or for `sql` and `python` several. Each may have a slice: {sales: batch, shops: all}."""
    clean: Clean | None = None
    join: Annotated[tuple[Join, ...], BeforeValidator(one_or_many, json_schema_input_type=Join | tuple[Join, ...])] = ()
    aggregate: Aggregate | None = None
    sql: str | None = None
    python: FunctionName | None = None
    incremental: bool = False
    """Your word that the `sql` or `python` is right when it sees only some batches or partitions."""
    layout: Layout = Field(default_factory=Layout)
    mode: Mode | None = None
    """replace, unless a {date} path feeds the table: then it must be named."""
    format: Format = "parquet"
    merge: Merge | None = None
    into: StepName | None = None
    """The stored table's name, where several scoped merges share one."""
    renamed_from: StepName | None = None
    """Its name before. The first run moves the stored table here; with `into`, only the step is renamed."""
    retain: Duration | None = None
    """Drop the days that are this much older than the newest period: by the date partition, or else by batch."""
    vacuum: Duration | None = None
    """Delete Delta's dead files once they are this old."""
    max_rejected: Annotated[float, BeforeValidator(_count_or_share), WithJsonSchema({"type": ["number", "string"]})] = (
        Field(default=0, ge=0)
    )
    """Rows that a batch may lose to the rejects table: a count, or a share such as 1%."""
    checks: Checks = Field(default_factory=Checks)
    allow_empty: bool = False
    """Let an empty delivery empty a replace table, and a join filter out a whole batch."""
    audit: AuditLimits = Field(default_factory=AuditLimits)
    spark: SparkSettings = Field(default_factory=SparkSettings)

    @property
    def write_mode(self) -> Mode:
        return self.mode or "replace"

    @property
    def takes_batches(self) -> bool:
        return self.mode in ("append", "merge")

    @property
    def reads(self) -> tuple[str, ...]:
        """Everything that the table reads."""
        return tuple(dict.fromkeys((*self.input, *(join.table for join in self.join))))

    @property
    def row_inputs(self) -> list[str]:
        """The inputs without those that are listed only to give a join's right side its slice."""
        joined = {join.table for join in self.join}
        return [name for name in self.input if name not in joined] or list(self.input)[:1]

    @property
    def main_input(self) -> str:
        """The input whose batches or partitions the table follows: the first that is not declared `all`."""
        return next((name for name in self.row_inputs if self.input[name] != "all"), self.row_inputs[0])

    @property
    def has_window(self) -> bool:
        return any(isinstance(kind, Window) for kind in self.input.values())

    @property
    def cleaned_partitions(self) -> set[str]:
        """The partition columns that `clean` makes or changes."""
        clean = self.clean or Clean()
        changed = {name.lower() for name in (*clean.normalize, *clean.derive, *clean.rename, *clean.rename.values())}
        return {name for name in self.layout.partition_by if name.lower() in changed}

    @property
    def expressions(self) -> dict[Location, str]:
        """The Spark SQL text that makes the table's rows, by its place in the file."""
        found: dict[Location, str] = {}
        self.with_expressions(found.setdefault)
        return found

    def with_expressions(self, revise: Callable[[Location, str], str]) -> Self:
        """This table with each piece of Spark SQL replaced by what `revise` makes of it."""

        def revised(part: Any, place: Location, *keys: str) -> Any:
            update = {
                key: revise((*place, key), value)
                if isinstance(value, str)
                else {name: revise((*place, key, name), text) for name, text in value.items()}
                for key in keys
                if (value := getattr(part, key, None))
            }
            return part and part.model_copy(update=update)

        parts = {"clean": ("derive", "where"), "aggregate": ("values",), "merge": ("delete_when",)}
        update = {name: revised(getattr(self, name), (name,), *keys) for name, keys in parts.items()}
        table: Self = revised(self, (), "sql")
        return table.model_copy(update=update)

    @property
    def has_transform(self) -> bool:
        return bool(self.clean or self.join or self.aggregate or self.sql or self.python or self.has_window)

    @property
    def can_add_rows(self) -> bool:
        multiplies = any(join.how in ("right", "full") or join.relationship != "many_to_one" for join in self.join)
        return bool(self.sql or self.python or multiplies or self.has_window)

    @property
    def scope(self) -> Scope:
        return self.merge.scope if self.merge else {}


def scopes_are_disjoint(first: Scope, second: Scope) -> bool:
    return any(not set(values) & set(second[column]) for column, values in first.items() if column in second)
