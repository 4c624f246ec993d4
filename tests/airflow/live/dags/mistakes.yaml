name: mistakes
warehouse: ${LAYOUTFLOW_WAREHOUSE}
sources:
  raw:
    path: ${LAYOUTFLOW_DATA}/patients.parquet
    format: parquet
  never_comes:
    path: ${LAYOUTFLOW_DATA}/never/{date}.parquet
    format: parquet
    optional: true
    wait: 2s
tables:
  wrong_column: {input: raw, sql: select birth_yaer from raw}
  wrong_connection: {input: raw, spark: {connection: absent}}
  nothing_yet: {input: never_comes, mode: append}
  after_nothing: {input: nothing_yet, mode: append}
