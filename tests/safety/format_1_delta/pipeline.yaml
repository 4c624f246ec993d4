name: test
warehouse: warehouse
sources:
  raw: {path: "in/{date}.csv", format: csv, columns: {id: int, part: string, at: int, op: string}}
tables:
  events: {input: raw, format: delta, mode: append, max_rejected: 1, layout: {partition_by: [part]}}
  copied: {input: events, mode: append}
  by_part: {input: events, mode: replace_partitions, layout: {partition_by: [part]}}
  bucketed: {input: events, layout: {bucket_by: [id], buckets: 2}}
  latest:
    input: raw
    format: delta
    mode: merge
    max_rejected: 1
    merge: {keys: [id], latest_by: at, delete_when: op = 'D'}
  latest_copy: {input: latest}
  cut_off: {input: raw, format: delta, mode: append, max_rejected: 1}
