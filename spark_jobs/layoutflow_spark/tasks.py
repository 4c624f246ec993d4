"""Runs functions over items, on the executors or in this process."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from layoutflow import errors
from layoutflow.stores.s3_settings import s3_environment

if TYPE_CHECKING:
    from pyspark import SparkContext

Item = TypeVar("Item")
Result = TypeVar("Result")

_MARK = "LAYOUTFLOW_TASK_ERROR"


@dataclass(frozen=True)
class Workers:
    context: "SparkContext | None" = None
    """None: this process."""
    parallelism: int = 1

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if self.context is None or not items:
            return [function(item) for item in items]
        environment = s3_environment()

        def task(item: Item) -> Result:
            with on_executor(environment):
                return function(item)

        with errors_from_executors():
            return self.context.parallelize(items, len(items)).map(task).collect()


@contextmanager
def on_executor(environment: Mapping[str, str]) -> Iterator[None]:
    """The driver's S3 settings travel inside the task, so they are in no argument list or Spark setting."""
    os.environ.update(environment)
    try:
        yield
    except errors.LayoutflowError as error:
        # Spark hands the driver only a traceback's text.
        raise RuntimeError(f"{_MARK} {json.dumps([type(error).__name__, str(error)])}") from None


@contextmanager
def errors_from_executors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (found := re.search(rf"{_MARK} (\[.*\])", str(error))):
            raise
        kind, message = json.loads(found[1])
        raise getattr(errors, kind, errors.DataError)(message) from None
