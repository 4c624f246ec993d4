name: costs
warehouse: ${LAYOUTFLOW_WAREHOUSE}
sources:
  raw:
    path: ${PUBLIC_DATA}/oracle-sh/costs.csv
    format: csv
    columns:
      PROD_ID: int
      TIME_ID: date
      PROMO_ID: int
      CHANNEL_ID: int
      UNIT_COST: decimal(10,2)
      UNIT_PRICE: decimal(10,2)
tables:
  costs:
    input: raw
    clean:
      derive:
        year: year(TIME_ID)
        month: month(TIME_ID)
    layout: {partition_by: [year, month]}
