"""The exchange of a cluster: blocks as the rows of DataFrames, which Spark caches, counts and shuffles."""
