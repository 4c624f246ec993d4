"""Chooses the exchange of a write."""

from layoutflow_spark.engine import Engine
from layoutflow_spark.write.exchange.interface import Exchange
from layoutflow_spark.write.exchange.spill.exchange import SpillExchange
from layoutflow_spark.write.spec import WriteSpec


def exchange_for(engine: Engine, spec: WriteSpec) -> Exchange:
    if engine.is_local:
        return SpillExchange(engine, spec)
    from layoutflow_spark.write.exchange.shuffle.exchange import ShuffleExchange  # It imports pyspark.

    return ShuffleExchange(engine, spec)
