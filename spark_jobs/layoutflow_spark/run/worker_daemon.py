"""Local Spark's Python daemon. It loads the writer once, before it forks the workers."""

from layoutflow.submit.spark_install import prefer_installed_pyspark

if __name__ == "__main__":
    prefer_installed_pyspark()
    import layoutflow_spark.write.exchange.registry
    import layoutflow_spark.write.parquet_files  # noqa: F401
    from layoutflow_spark.private_pyspark import run_worker_daemon

    run_worker_daemon()
