"""Plain Parquet tables, whose commits go through a journal beside the table."""
