# yaml-language-server: $schema=../pipeline.schema.json
name: sales
description: Turns the sales export into Parquet by year, and sums each store's revenue.
warehouse: ../warehouse    # or s3://bucket/folder; relative paths start at this file

sources:
  export:
    path: ../data/sales.tsv.gz
    format: csv
    header: false
    columns: {id: bigint, day: date, store: string, quantity: int, price: "decimal(10,2)"}

tables:
  sales:
    input: export
    clean:
      derive: {year: year(day)}
    layout: {partition_by: [year], sort_by: [store]}

  store_revenue:
    input: sales
    aggregate:
      by: [year, store]
      values: {revenue: sum(quantity * price)}
