"""Delta tables, through Delta Lake's own Spark connector."""
