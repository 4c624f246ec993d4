name: web_logs
description: Cleans each day's web logs, files them by the day they happened, and sums the traffic.
schedule: daily
start_date: 2026-01-01
warehouse: ${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}
spark:
  connection: ${LAYOUTFLOW_SPARK_CONNECTION:-}    # empty: local Spark
  storage_connection: ${LAYOUTFLOW_STORAGE_CONNECTION:-}

sources:
  raw_logs:
    path: ${LAYOUTFLOW_DATA:-../.local/data}/logs/{date}/*.tsv.gz
    format: csv
    delimiter: "\t"
    columns: {event_id: bigint, ts: timestamp, dept: string, user_id: bigint, page: string, bytes: int}
    wait: 6h

tables:
  # Late rows go to the partition of their own day. Running a day again replaces exactly its rows.
  logs:
    input: raw_logs
    clean:
      normalize: {dept: [trim, lower]}
      derive:
        date: to_date(ts)
      where: bytes >= 0
      dedupe: {keys: [event_id], within: batch}
    max_rejected: 1%
    mode: append
    # The sample is small. For real data, keep the default of 256MiB.
    layout: {partition_by: [date], sort_by: [user_id], target_file_size: 128KiB}

  # Only the days that changed in logs are summed again.
  daily_traffic:
    input: logs
    aggregate:
      by: [date, dept]
      values:
        hits: count(*)
        bytes: sum(bytes)
    mode: replace_partitions
    layout: {partition_by: [date]}

  # A projection: the same rows, laid out for queries by department. One department has over half of them.
  logs_by_dept:
    input: logs
    mode: append
    layout: {partition_by: [dept], sort_by: [ts], target_file_size: 128KiB}
