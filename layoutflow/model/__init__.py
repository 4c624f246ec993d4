"""The typed description of a pipeline. This file imports nothing, because executors have no pydantic."""
