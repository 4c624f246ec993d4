"""Chooses the exchange of a write."""

from layoutflow_spark.engine import Engine
from layoutflow_spark.write.exchange.interface import Exchange
from layoutflow_spark.write.exchange.spill.exchange import SpillExchange
from layoutflow_spark.write.spec import WriteSpec


def exchange_for(engine: Engine, spec: WriteSpec) -> Exchange:
    return SpillExchange(engine, spec)
