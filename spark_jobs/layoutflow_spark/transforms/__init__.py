"""A table's transforms, in Spark SQL."""
