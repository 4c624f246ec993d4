import socket

import pytest
from typer.testing import CliRunner

from layoutflow.cli.commands import app

TABLES = "sources: {raw: {path: in.csv, format: csv}}\ntables: {copy: {input: raw}}"


def doctor(*files):
    result = CliRunner().invoke(app, ["doctor", *map(str, files)])
    return result.exit_code, [line for line in result.output.splitlines() if line.startswith("FAIL")]


def test_a_sound_pipeline_passes_and_leaves_nothing_behind(project):
    project.deliver("in.csv", [(1,)], "id")
    assert doctor(project.declare(TABLES).file) == (0, [])
    assert not project.warehouse.exists()


def test_a_dated_source_needs_a_file_of_some_day(project):
    tables = TABLES.replace("in.csv", "'in/{date:%Y/%m/%d}/*.csv'").replace("input: raw", "input: raw, mode: append")
    status, (failure,) = doctor(project.declare(tables).file)
    assert (status, "No file matches" in failure) == (1, True)
    optional = CliRunner().invoke(
        app, ["doctor", str(project.declare(tables.replace("csv}", "csv, optional: true}")).file)]
    )
    assert (optional.exit_code, "\nwarn " in optional.output) == (0, True)
    project.deliver("in/2020/01/31/a.csv", [(1,)], "id")
    assert doctor(project.declare(tables).file) == (0, [])


def test_every_fault_is_reported_at_once(project, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(project.folder))
    monkeypatch.setattr("layoutflow.submit.spark_install.version", {"pyspark": "4.1.3", "pyspark-client": "4.1.2"}.get)
    project.warehouse.touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        project.declare(f"spark: {{master: 'spark://{address}', metastore: {{uri: 'thrift://{address}'}}}}\n{TABLES}")
        status, failures = doctor(project.file, project.folder / "absent.yaml")
    expected = ["needs Java", "one version", "at spark://", "warehouse", "No file matches", "at thrift://", "absent"]
    assert status == 1
    assert [part in line for part, line in zip(expected, failures, strict=True)] == [True] * 7


@pytest.mark.servers
def test_a_missing_connection_is_never_local_spark(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(project.folder / "airflow"))
    monkeypatch.delenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", raising=False)
    project.deliver("in.csv", [(1,)], "id")
    result = CliRunner().invoke(app, ["run", str(project.declare(f"spark: {{connection: absent}}\n{TABLES}").file)])
    assert (result.exit_code, project.warehouse.exists()) == (1, False)
    assert "Airflow has no connection 'absent'" in result.output
