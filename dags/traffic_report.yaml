name: traffic_report
description: Ranks the departments by traffic whenever web_logs has passed the audit of daily_traffic.
after: [daily_traffic]
warehouse: ${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}
spark:
  connection: ${LAYOUTFLOW_SPARK_CONNECTION:-}    # empty: local Spark
  storage_connection: ${LAYOUTFLOW_STORAGE_CONNECTION:-}

sources:
  daily_traffic:
    path: ${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}/daily_traffic
    format: table

tables:
  dept_ranking:
    input: daily_traffic
    sql: |
      select dept, sum(hits) as hits, rank() over (order by sum(hits) desc) as place
      from daily_traffic
      group by dept
