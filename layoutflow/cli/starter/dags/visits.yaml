# yaml-language-server: $schema=../pipeline.schema.json
name: visits
description: Adds each day's log to a table that is partitioned by the day of the visit.
schedule: daily
start_date: 2026-01-01
warehouse: ../warehouse

sources:
  log:
    path: ../data/logs/{date}/*.tsv.gz    # the sample covers the days around `layoutflow init`
    format: csv
    columns: {ts: timestamp, user_id: bigint, page: string}

tables:
  visits:
    input: log
    clean:
      derive: {date: to_date(ts)}
    mode: append    # running a day again replaces exactly its rows
    layout: {partition_by: [date], sort_by: [user_id]}
