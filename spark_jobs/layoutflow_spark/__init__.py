"""What runs under spark-submit."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layoutflow_spark.formats.tables import read_table
    from layoutflow_spark.own_job.writing import write_table

__all__ = ["read_table", "write_table"]


def __getattr__(name: str) -> Any:
    # Lazy, because executors import this package and have only pyarrow and numpy.
    if name not in __all__:
        raise AttributeError(name)
    from layoutflow_spark.formats.tables import read_table
    from layoutflow_spark.own_job.writing import write_table

    return {"read_table": read_table, "write_table": write_table}[name]
