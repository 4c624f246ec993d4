"""Local Spark's Python daemon. It loads the writer once, before it forks the workers."""

from layoutflow.submit.spark_install import prefer_installed_pyspark

if __name__ == "__main__":
    prefer_installed_pyspark()
    from pyspark.daemon import manager

    import layoutflow_spark.write.parquet_files
    import layoutflow_spark.write.spill  # noqa: F401

    manager()  # type: ignore[no-untyped-call]
