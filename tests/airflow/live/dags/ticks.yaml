# Nothing is ever delivered, so its runs need no Spark.
name: ticks
schedule: "* * * * *"
period: hour
start_date: 2026-01-01
warehouse: ${LAYOUTFLOW_WAREHOUSE}
sources:
  raw:
    path: ${LAYOUTFLOW_DATA}/never/{date:%F-%H}.parquet
    format: parquet
    optional: true
tables:
  ticks: {input: raw, mode: append}
