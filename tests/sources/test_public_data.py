import json

import duckdb


def test_all_csv_spectrum_files_match(read, shared_data):
    files = sorted((shared_data / "csv-spectrum" / "csvs").iterdir())
    assert len(files) == 11
    for file in files:
        expected = json.loads((file.parents[1] / "json" / f"{file.stem}.json").read_text(encoding="utf-8"))
        assert read(file).table.to_pylist() == [{key: text or None for key, text in row.items()} for row in expected]


def test_headerless_sales_with_a_trailing_pipe(read, shared_data):
    file = shared_data / "oracle-sh" / "dmsal_v3.dat"
    columns = {"product": "int", "customer": "int", "day": "date", "channel": "int", "promotion": "int"}
    outcome = read(file, header=False, columns=columns | {"quantity": "int", "amount": "decimal(10,2)"})
    assert (outcome.table.num_rows, outcome.rejects) == (2804, [])
    assert read(file, header=False).table.shape == (2804, 7)


def test_costs_agree_with_duckdb(read, shared_data):
    file = shared_data / "oracle-sh" / "costs.csv"
    ours = read(file, columns={"time_id": "date", "prod_id": "int", "unit_cost": "decimal(10,2)"}).table
    theirs = duckdb.sql(f"select time_id, prod_id::int, unit_cost::decimal(10,2) from '{file}'").to_arrow_table()
    assert ours.num_rows == 82_112
    assert ours.columns == theirs.columns


def test_undeclared_columns_agree_with_duckdb(read, shared_data):
    for file in (shared_data / "synthea").glob("*.csv"):
        assert read(file).table == duckdb.sql(f"from read_csv('{file}', all_varchar = true)").to_arrow_table()
