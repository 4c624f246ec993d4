"""One real Airflow for all of these tests: the examples, and the DAGs in ./dags."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest

from scripts.examples import PROJECT, example_airflow
from tests.browser import browser_page


@pytest.fixture(scope="package")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("live")


@pytest.fixture(scope="package")
def public_data():
    return PROJECT.parent / "shared" / "data"


@pytest.fixture(scope="package")
def timezone():
    """A zone in which it is about noon, so that no midnight starts a second daily run in mid-test."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"


@pytest.fixture(scope="package")
def airflow(state, public_data, timezone):
    for folder in (PROJECT / "dags", Path(__file__).parent / "dags"):
        shutil.copytree(folder, state / "dags", dirs_exist_ok=True)
    for name in ("web_logs", "traffic_report", "orders"):
        with (state / "dags" / f"{name}.yaml").open("a") as file:
            file.write(f"timezone: {timezone}\n")
    # Only by trigger, so that no new hour starts a run in mid-test.
    page_views = state / "dags" / "page_views.yaml"
    page_views.write_text(page_views.read_text().replace("schedule: hourly", "period: hour"))
    with example_airflow(state, state / "dags", {"PUBLIC_DATA": str(public_data)}) as running:
        yield running


@pytest.fixture(scope="package")
def client(airflow):
    return airflow.client


@pytest.fixture(scope="package")
def succeed(client):
    """Waits for a run, and fails with the cause unless all of its tasks are green."""

    def wait(run):
        states = client.finish(run)
        for task_id, state in states.items():
            assert state not in ("failed", "up_for_retry"), f"{task_id}: {client.failure(run, task_id)}"
        assert set(states.values()) == {"success"}
        return run

    return wait


@pytest.fixture
def browser_timezone():
    return "UTC"


@pytest.fixture
def page(airflow, browser_timezone):
    with browser_page(browser_timezone) as page:
        page.goto(airflow.url)
        page.fill("input[name=username]", "admin")
        page.fill("input[name=password]", airflow.password)
        page.click("button[type=submit]")
        page.wait_for_url(lambda url: "/auth/" not in url)
        yield page


@pytest.fixture
def sql(state, timezone):
    """Rows of a DuckDB query in which $state is the folder of the data and warehouse, and stored('t') a table."""
    with duckdb.connect() as connection:
        connection.sql(f"set timezone = '{timezone}'")
        connection.sql(
            f"create macro stored(t) as table from read_parquet('{state}/warehouse/' || t || '/**/*.parquet')"
        )
        yield lambda query: connection.sql(query.replace("$state", str(state))).fetchall()


@pytest.fixture
def assert_same(sql):
    def check(actual, expected):
        rows = sql(f"from ({actual}) order by all")
        assert rows
        assert rows == sql(f"from ({expected}) order by all")

    return check
