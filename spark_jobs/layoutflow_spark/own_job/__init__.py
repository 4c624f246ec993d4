"""`write_table`: our writer, checks, commit and audit in a Spark job that the user starts."""
