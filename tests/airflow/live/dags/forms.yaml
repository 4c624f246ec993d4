# Nothing is ever delivered, so its runs need no Spark.
name: forms
schedule: daily
start_date: 2026-01-01
warehouse: ${LAYOUTFLOW_WAREHOUSE}
sources:
  raw:
    path: ${LAYOUTFLOW_DATA}/never/{date}.parquet
    format: parquet
    optional: true
tables:
  forms: {input: raw, mode: append}
