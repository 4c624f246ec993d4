name: visits
schedule: daily
start_date: 2026-01-01
timezone: America/Los_Angeles
warehouse: ${LAYOUTFLOW_WAREHOUSE}
sources:
  raw:
    path: ${LAYOUTFLOW_DATA}/visits/{date}.csv
    format: csv
    columns: {delivered: string}
    wait: 26h    # yesterday's delivery is awaited at any time of day
tables:
  visits:
    input: raw
    sql: select delivered, '{{ ds }}' as text from raw
    incremental: true
    mode: append
