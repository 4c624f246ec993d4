name: overdue
warehouse: ${LAYOUTFLOW_WAREHOUSE}
sources:
  raw:
    path: ${LAYOUTFLOW_DATA}/never/{date}.parquet
    format: parquet
    wait: 6h
tables:
  overdue: {input: raw, mode: append}
