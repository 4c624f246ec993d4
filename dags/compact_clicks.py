"""An Airflow DAG for a table that another job writes: audit it, and compact it only where needed."""

from pathlib import Path

from layoutflow.model import Compaction, Pipeline, SparkSettings
from layoutflow_airflow import LayoutAuditOperator, build_dag

TARGET_FILE_BYTES = 128 * 1024

pipeline = Pipeline(
    name="compact_clicks",
    description="Audits the clicks table and rewrites the partitions whose files are too small or too large.",
    folder=Path(__file__).parent,
    warehouse="${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}",
    spark=SparkSettings(
        connection="${LAYOUTFLOW_SPARK_CONNECTION:-}", storage_connection="${LAYOUTFLOW_STORAGE_CONNECTION:-}"
    ),
    # This step starts no Spark job when no partition needs it.
    compact={
        "clicks": Compaction(path="${LAYOUTFLOW_DATA:-../.local/data}/clicks", target_file_size=TARGET_FILE_BYTES)
    },
)

with build_dag(pipeline) as dag:
    # Badly sized files are what compaction is for, so here they only warn. A missing table or a corrupt file stops it.
    before = LayoutAuditOperator(
        task_id="clicks_before",
        path=pipeline.path_of("clicks"),
        storage_connection=pipeline.spark.storage_connection,
        target_file_size=TARGET_FILE_BYTES,
        limits={"warn": ["small_files", "oversized_files"], "min_rows": 1},
    )
    before >> dag.get_task("clicks.write")
