"""Runs functions over items, on the executors or in this process."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from layoutflow.errors import LayoutflowError
from layoutflow.stores.credentials import Keyring, using_credentials
from layoutflow.stores.registry import portable_keyring

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Workers:
    """Spark's executors, or this process if there is no context."""

    context: SparkContext | None = None
    parallelism: int = 1

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if self.context is None or not items:
            return [function(item) for item in items]
        answers = self.context.parallelize(items, len(items)).map(as_task(function, self.context)).collect()
        return [result_of(answer) for answer in answers]


def map_frame[Result](
    function: Callable[[Iterable[pa.RecordBatch]], Result], frame: DataFrame
) -> tuple[DataFrame, list[Result]]:
    """Calls `function` with the rows of each of a query's tasks. Returns the frame that ran, and the results."""
    names = frame.columns
    answer = as_task(function, frame.sparkSession.sparkContext)

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"answer": [pickle.dumps(answer(batch.rename_columns(names) for batch in batches))]})

    results = numbered(frame).mapInArrow(task, "answer binary")
    return results, [result_of(pickle.loads(row[0])) for row in results.collect()]


def numbered(frame: DataFrame) -> DataFrame:
    """With numbers for names, because mapInArrow takes a dot in a column's name for a nested field."""
    return frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))


@dataclass(frozen=True)
class TaskScope:
    """What our code needs around it on an executor.

    The driver's credentials travel inside the task, so they are in no argument list or Spark setting. An error of ours
    travels back as a value, because of a raised one Spark hands the driver only a traceback's text.
    """

    keyring: Keyring = field(repr=False)
    attempts: int

    @classmethod
    def of(cls, context: SparkContext) -> TaskScope:
        is_local = str(context.master).startswith("local")
        return cls(portable_keyring(), 1 if is_local else int(context.getConf().get("spark.task.maxFailures", "4")))

    @contextmanager
    def entered(self) -> Iterator[list[LayoutflowError]]:
        """An error of ours ends the block and is put in the list, unless it is worth Spark's next attempt."""
        from pyspark import TaskContext

        errors: list[LayoutflowError] = []
        try:
            with using_credentials(self.keyring):
                yield errors
        except LayoutflowError as error:
            if error.retryable and (running := TaskContext.get()) and running.attemptNumber() + 1 < self.attempts:
                raise
            errors.append(error)


def as_task[Item, Result](
    function: Callable[[Item], Result], context: SparkContext
) -> Callable[[Item], Result | LayoutflowError]:
    """Wraps `function` for an executor. Pass what it returns to `result_of`."""
    scope = TaskScope.of(context)

    def task(item: Item) -> Result | LayoutflowError:
        with scope.entered() as errors:
            return function(item)
        return errors[0]

    return task


def result_of[Result](answer: Result | LayoutflowError) -> Result:
    if isinstance(answer, LayoutflowError):
        raise answer
    return answer
