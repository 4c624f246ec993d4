"""Parquet files, in a table of any format: their footers, schemas and stored values."""
