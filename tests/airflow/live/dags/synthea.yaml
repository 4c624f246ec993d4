name: synthea
warehouse: ${LAYOUTFLOW_WAREHOUSE}/synthea
sources:
  raw_claims:
    path: ${PUBLIC_DATA}/synthea/claims.csv
    format: csv
    columns: {Id: string, PATIENTID: string, SERVICEDATE: timestamp}
  raw_patients:
    path: ${PUBLIC_DATA}/synthea/patients.csv
    format: csv
    columns: {Id: string, BIRTHDATE: date, ZIP: string}
tables:
  claims:
    input: raw_claims
    clean:
      rename: {Id: claim_id, PATIENTID: patient_id}
    layout: &by_patient {bucket_by: [patient_id], buckets: 8, sort_by: [patient_id]}
  patients:
    input: raw_patients
    clean:
      rename: {Id: patient_id}
    layout: *by_patient
  joined:
    input: claims
    join: {table: patients, keys: [patient_id], strategy: sort_merge}
