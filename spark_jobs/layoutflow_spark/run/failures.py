"""Turns whatever a job raised into one of layoutflow's errors, with the cause first."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from layoutflow.audit.receipts import Failure
from layoutflow.errors import DataError, LayoutflowError, TransientError
from layoutflow.submit.events import MEMORY_ADVICE

_LONGEST_MESSAGE = 1000
_MISTAKES = (LookupError, TypeError, ValueError, AttributeError, NameError, ArithmeticError)
_MISSING_FILE_STATE = "42K03"
# Spark gives these failures no condition, so they are known by the start of its own sentence.
_WORKER_DIED = ("Python worker exited unexpectedly", "Python worker failed to connect back")


def describe_failure(error: Exception, quietly: bool = False) -> Failure:
    step = "".join(f"{note}: " for note in getattr(error, "__notes__", ())[-1:])
    if isinstance(error, LayoutflowError):
        return Failure.of(error, step)
    if not quietly:
        with suppress(OSError):  # The stack is for the log only, and cannot be printed once the JVM has gone.
            traceback.print_exception(error, file=sys.stderr)
    is_sparks = type(error).__module__.startswith(("py4j", "pyspark"))
    return Failure.of(_spark_error(error) if is_sparks else _python_error(error), step)


def _python_error(error: Exception) -> LayoutflowError:
    where = traceback.extract_tb(error.__traceback__)[-1]
    # The user's modules come in an archive whose folder is gone when this is read.
    file = where.filename.rpartition(".zip/")[2]
    message = f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]} ({file}:{where.lineno})"
    if isinstance(error, _MISTAKES):
        return LayoutflowError(message, code="python_bug")
    return TransientError(message, code="python_failed")


def _spark_error(error: Exception) -> LayoutflowError:
    from py4j.protocol import Py4JJavaError, Py4JNetworkError
    from pyspark.errors import PySparkException, PythonException

    try:
        if isinstance(error, Py4JJavaError):
            return _java_error(list(_causes(error.java_exception)))
        if isinstance(error, PySparkException) and not isinstance(error, PythonException):
            return _by_sql_state(error.getSqlState(), str(error)) or _failed(str(error))
    except Py4JNetworkError, ConnectionError:
        return _killed("Spark's JVM has died")
    if isinstance(error, Py4JNetworkError) or isinstance(error.__cause__, Py4JNetworkError):
        return _killed("Spark's JVM has died")
    return _failed(_last_line(str(error)))


def _java_error(causes: list[Any]) -> LayoutflowError:
    """`causes` are Java exceptions, the outermost first."""
    for cause in causes:
        kind, message = cause.getClass().getName(), cause.getMessage() or ""
        if "getSqlState" in dir(cause) and (found := _by_sql_state(cause.getSqlState(), message)):
            return found
        if kind == "org.apache.spark.SparkException" and message.startswith(_WORKER_DIED):
            return _killed("A Python worker of Spark was killed, or crashed")
        if kind == "java.lang.OutOfMemoryError":
            return _killed(f"Spark's JVM ran out of memory ({message})")
        if kind == "org.apache.spark.api.python.PythonException":
            return _failed(_last_line(message))
    if len(causes) == 1 and "): ExecutorLostFailure (" in message:
        return _killed("An executor was lost at each try of a task")
    return _failed(causes[-1].toString())


def _causes(exception: Any) -> Iterator[Any]:
    while exception is not None:
        yield exception
        exception = exception.getCause()


def _by_sql_state(state: str | None, message: str) -> LayoutflowError | None:
    """SQLSTATE classes 22 (bad data) and 42 (bad query) fail the same way each time."""
    # What follows the state is the query's plan or text.
    message = "".join(message.partition(f"SQLSTATE: {state}")[:2])[:_LONGEST_MESSAGE]
    if state and state.startswith("22"):
        return DataError(message, code="sql_bad_data")
    if state and state.startswith("42") and state != _MISSING_FILE_STATE:
        return LayoutflowError(message, code="sql_bad_query")
    return None


def _last_line(python_traceback: str) -> str:
    return python_traceback.strip().rpartition("\n")[2]


def _failed(message: str) -> TransientError:
    return TransientError(message[:_LONGEST_MESSAGE], code="spark_failed")


def _killed(what: str) -> TransientError:
    return TransientError(f"{what}. {MEMORY_ADVICE}", code="process_killed")
