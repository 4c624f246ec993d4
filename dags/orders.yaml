name: orders
description: Merges each day's order changes into one Delta table, two groups of regions at the same time.
schedule: daily
start_date: 2026-01-01
warehouse: ${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}
spark:
  connection: ${LAYOUTFLOW_SPARK_CONNECTION:-}    # empty: local Spark
  storage_connection: ${LAYOUTFLOW_STORAGE_CONNECTION:-}

sources:
  order_changes:
    path: ${LAYOUTFLOW_DATA:-../.local/data}/orders/{date}.jsonl
    format: json
    columns: {order_id: bigint, region: string, status: string, total: "decimal(10,2)", updated_at: timestamp}

tables:
  # Each merge may touch only the partitions of its scope, so the two cannot conflict.
  orders_americas: &merge_into_orders
    input: order_changes
    into: orders
    format: delta
    mode: merge
    layout: {partition_by: [region]}
    clean:
      where: region in ('NA', 'SA')
    merge: {keys: [order_id], latest_by: updated_at, scope: {region: [NA, SA]}}

  orders_overseas:
    <<: *merge_into_orders
    clean:
      where: region in ('EU', 'APAC')
    merge: {keys: [order_id], latest_by: updated_at, scope: {region: [EU, APAC]}}
