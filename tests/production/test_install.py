"""Clean installs outside the checkout, used without activating them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from layoutflow.submit.jvm import java_binary
from tests.production.programs import program
from tests.project import ROOT

pytestmark = [pytest.mark.servers, pytest.mark.jvm]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def install(tmp_path):
    """Returns a function that runs the new venv's programs in a project made by `layoutflow init`."""

    def installed(requirement):
        venv, project = tmp_path / "venv", tmp_path / "my project"
        call(program("uv"), "venv", "--python", sys.executable, venv, cwd=tmp_path)
        call(program("uv"), "pip", "install", "--python", venv, requirement, "pytest", cwd=tmp_path)
        environment = {
            "PATH": os.pathsep.join([str(java_binary().parent), os.defpath]),
            "HOME": str(Path.home()),
            "LAYOUTFLOW_NO_WARM_UP": "1",
            "AIRFLOW_HOME": str(tmp_path / "airflow"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(project / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        }
        project.mkdir()

        def run(name, *arguments):
            return call(venv / "bin" / name, *arguments, cwd=project, env=environment)

        run("layoutflow", "init")
        return run, project

    yield installed
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


def test_a_wheel_runs_a_new_project(install, tmp_path):
    call(program("uv"), "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run, project = install(next(tmp_path.glob("*.whl")))
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert len(list(packages.glob("layoutflow*/py.typed"))) == 3
    assert list(packages.glob("layoutflow-*/licenses/LICENSE")) and list(packages.glob("layoutflow/**/*.java"))

    assert "ok    dags/sales.yaml: warehouse" in run("layoutflow", "doctor")
    run("layoutflow", "run", "dags/sales.yaml")
    stored = duckdb.sql(f"select year, store, revenue from '{project}/warehouse/store_revenue/*.parquet' order by all")
    expected = duckdb.sql(f"""
        select year(#2), #3, sum(#4 * #5::decimal(10, 2))
        from read_csv('{project}/data/sales.tsv.gz', header = false) group by 1, 2 order by all""")
    assert stored.fetchall() == expected.fetchall()

    (project / "dags" / "sales.yaml").write_text("mine")
    assert "wrote" not in run("layoutflow", "init")
    assert (project / "dags" / "sales.yaml").read_text() == "mine"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a clone")
def test_a_git_url_runs_a_new_project_in_airflow(install):
    run, project = install(f"layoutflow @ git+{ROOT.as_uri()}")
    assert "1 passed" in run("pytest", "tests")
    run("airflow", "db", "migrate")
    run("airflow", "dags", "test", "visits")
    ((day, stored),) = duckdb.sql(
        f"select _batch, count(*) from '{project}/warehouse/visits/*/*.parquet' group by 1"
    ).fetchall()
    assert [(stored,)] == duckdb.sql(f"select count(*) from '{project}/data/logs/{day}/*.tsv.gz'").fetchall()
