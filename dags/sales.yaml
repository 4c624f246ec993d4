name: sales
description: Turns a headerless gzip TSV export into typed Parquet, one file a month.
warehouse: ${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}
spark:
  connection: ${LAYOUTFLOW_SPARK_CONNECTION:-}    # empty: local Spark
  storage_connection: ${LAYOUTFLOW_STORAGE_CONNECTION:-}

sources:
  raw_sales:
    path: ${LAYOUTFLOW_DATA:-../.local/data}/sales.tsv.gz
    format: csv
    delimiter: "\t"
    header: false
    columns: {sale_id: bigint, sold_on: date, store: string, quantity: int, price: "decimal(10,2)"}

tables:
  sales:
    input: raw_sales
    clean:
      derive:
        year: year(sold_on)
        month: month(sold_on)
    layout: {partition_by: [year, month], sort_by: [sold_on]}
    audit: {max_files_per_partition: 1}
