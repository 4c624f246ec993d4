name: page_views
description: Takes in page views hour by hour, and keeps their sessions, a rolling week and monthly totals up to date.
schedule: hourly
timezone: Europe/Berlin    # one day a year has 23 hours, and one has 25
start_date: 2026-01-01
warehouse: ${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}
spark:
  connection: ${LAYOUTFLOW_SPARK_CONNECTION:-}    # empty: local Spark
  storage_connection: ${LAYOUTFLOW_STORAGE_CONNECTION:-}
airflow:
  at: "00:05"    # five minutes past each hour

sources:
  raw_views:
    path: ${LAYOUTFLOW_DATA:-../.local/data}/views/{date:%Y-%m-%d/%H}.csv
    path_timezone: UTC    # the servers name their files by UTC's hours
    format: csv
    columns: {ts: timestamp, user_id: bigint, page: string}
    wait: 30m
    lookback: 3    # takes in hours that came late or whose run was missed

tables:
  # One batch for each hour, filed under its day in Berlin.
  views:
    input: raw_views
    clean:
      derive:
        date: to_date(ts)
    mode: append
    layout: {partition_by: [date]}

  # A session ends after 30 idle minutes, and belongs to the day on which it began.
  # The day before shows whether a view after midnight begins one, and the day after shows where it ends.
  sessions:
    input: {views: {before: 1, after: 1}}
    sql: |
      with marked as (
        select user_id, ts,
          coalesce(ts > lag(ts) over (partition by user_id order by ts) + interval 30 minutes, true) as is_first
        from views
      ), numbered as (
        select user_id, ts, count_if(is_first) over (partition by user_id order by ts) as session
        from marked
      )
      select to_date(min(ts)) as date, user_id, min(ts) as began, max(ts) as ended, count(*) as views
      from numbered
      group by user_id, session
    incremental: true
    mode: replace_partitions
    layout: {partition_by: [date]}

  # Each day's row counts that day and the six before it. A late view changes seven rows.
  weekly_users:
    input: {views: {before: 6}}
    sql: select :date as date, count(distinct user_id) as users from views
    incremental: true
    mode: replace_partitions
    layout: {partition_by: [date]}

  # Only the months in which a day changed are summed again.
  monthly_views:
    input: views
    clean:
      derive:
        month: trunc(date, 'month')
    aggregate:
      by: [month, page]
      values:
        views: count(*)
        users: count(distinct user_id)
    mode: replace_partitions
    layout: {partition_by: [month]}
