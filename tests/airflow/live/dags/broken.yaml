# Lies beside the others in every test, and must hide none of them.
name: broken
warehouse: ${LAYOUTFLOW_WAREHOUSE}
tabels: {}
