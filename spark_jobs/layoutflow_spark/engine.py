"""The Spark session, started only when a step needs it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from layoutflow.sizes import MIB
from layoutflow_spark.tasks import Workers

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

IN_PROCESS_BYTES = 16 * MIB
"""On local Spark, work this small takes less time than starting Python workers for it."""


class Engine:
    """Gives a job its Spark session and its workers, and passes on its progress."""

    def __init__(self, master: str, progress: Callable[[str], None] = lambda message: None) -> None:
        self.is_local = master == "local" or master.startswith("local[")
        self.progress = progress
        self.held = ExitStack()
        """What one attempt at a step has to free when it ends."""
        self._settings: Mapping[str, str] = {}
        self._in_force: dict[str, str] = {}
        self._replaced: dict[str, str | None] = {}

    @cached_property
    def context(self) -> SparkContext:
        from pyspark import SparkContext

        return SparkContext.getOrCreate()

    @cached_property
    def _session(self) -> SparkSession:
        from pyspark.sql import SparkSession

        return SparkSession.getActiveSession() or SparkSession(self.context)

    @property
    def spark(self) -> SparkSession:
        for key, value in self._settings.items() - self._in_force.items():
            # Static settings are in force already, from the submission, and cannot be set again.
            if (current := self._session.conf.get(key, None)) != value:
                self._session.conf.set(key, value)
                self._replaced.setdefault(key, current)
            self._in_force[key] = value
        return self._session

    @contextmanager
    def sql_settings(self, settings: Mapping[str, str]) -> Iterator[None]:
        """Applies SQL settings within the block. They are set at the next use of `spark`, so no session starts here."""
        outer = self._settings
        self._settings = {**outer, **settings}
        try:
            yield
        finally:
            for key in self._replaced.keys() & settings.keys():
                original = self._replaced.pop(key)
                self._session.conf.unset(key) if original is None else self._session.conf.set(key, original)
            self._settings = outer
            self._in_force = {key: value for key, value in self._in_force.items() if key not in settings}

    def is_small(self, byte_count: int) -> bool:
        return self.is_local and byte_count <= IN_PROCESS_BYTES

    def workers(self, byte_count: int) -> Workers:
        """Returns where work of this size should run: in this process if it is small, else on the executors."""
        return (
            Workers() if self.is_small(byte_count) else Workers(self.context, max(2, self.context.defaultParallelism))
        )

    def stop(self) -> None:
        if "context" in vars(self):
            self.context.stop()
