name: claims
description: Buckets claims and patients alike, joins them with no shuffle, and sums the cost by year and age.
warehouse: ${LAYOUTFLOW_WAREHOUSE:-../.local/warehouse}
spark:
  connection: ${LAYOUTFLOW_SPARK_CONNECTION:-}    # empty: local Spark
  storage_connection: ${LAYOUTFLOW_STORAGE_CONNECTION:-}

sources:
  raw_claims:
    path: ${LAYOUTFLOW_DATA:-../.local/data}/claims.csv
    format: csv
    columns: {claim_id: string, patient_id: string, service_date: date, status: string, amount: "decimal(10,2)"}
    null_values: [NA]
  raw_patients:
    path: ${LAYOUTFLOW_DATA:-../.local/data}/patients.parquet
    format: parquet

tables:
  claims:
    input: raw_claims
    clean:
      normalize: {patient_id: [trim, upper], status: [trim, lower]}
      where: status <> 'void'
      dedupe: [claim_id]
    # The sample is small. For real data, keep the default target of 256MiB.
    layout: &by_patient {bucket_by: [patient_id], buckets: 8, sort_by: [patient_id], target_file_size: 64KiB}

  patients:
    input: raw_patients
    clean:
      normalize: {plan: [trim, lower]}
    layout: *by_patient

  claims_with_patient:
    input: claims
    # Spark would broadcast a sample this small. sort_merge shows what large tables get: no shuffle and no sort.
    join: {table: patients, keys: [patient_id], how: left, strategy: sort_merge}
    layout: *by_patient

  cost_by_age:
    input: claims_with_patient
    clean:
      derive:
        year: year(service_date)
        age_band: greatest(year(service_date) - birth_year, 0) div 10 * 10
    aggregate:
      by: [year, age_band]
      values:
        claims: count(*)
        amount: sum(amount)
    layout: {partition_by: [year]}
    audit: {max_files_per_partition: 1}
