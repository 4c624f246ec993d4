"""The Layout tab, through Airflow's own UI and login."""

import shutil
from unittest.mock import Mock

import httpx
import pytest

from layoutflow_airflow.local import wait_for

pytestmark = [pytest.mark.servers, pytest.mark.platform]


@pytest.mark.jvm
def test_a_user_triggers_sales_from_the_form_and_reads_its_layout(airflow, client, page, succeed, sql, assert_same):
    from playwright.sync_api import expect

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{airflow.url}/dags/sales")
    page.get_by_test_id("trigger-dag-button").click()
    form = page.get_by_role("dialog")
    expect(form).to_contain_text("The day to process")
    form.locator("input[name=element_date]").fill("2026-02-03")
    form.get_by_test_id("trigger-dag-submit").click()
    (run,) = wait_for(
        "the form's run", lambda: [run for run in client.runs("sales") if (run["conf"] or {}).get("date")]
    )
    succeed(run)
    page.goto(f"{airflow.url}/dags/sales/runs/{run['dag_run_id']}")
    expect(page.get_by_test_id("state-badge").filter(has_text="Success").first).to_be_visible(timeout=60_000)

    page.goto(f"{airflow.url}/dags/sales")
    page.get_by_role("link", name="Layout", exact=True).click()
    tab = page.frame_locator("iframe[title=Layout]")
    tab.locator("body[data-drawn]").wait_for()
    assert_same(
        "select sale_id, sold_on, store, quantity, price, year, month::int from stored('sales')",
        """
        select *, year(day), month(day) from read_csv('$state/data/sales.tsv.gz', header = false,
            columns = {id: 'bigint', day: 'date', store: 'varchar', quantity: 'int', price: 'decimal(10,2)'})
        """,
    )
    assert sql("select count(*) from glob('$state/warehouse/sales/*/*/*')") == [(24,)]
    cells = [cell.strip() for cell in tab.locator("td").all_inner_texts()]
    assert cells[:5] == ["sales", "passed", "40,000", "24", "24"]
    expect(tab.locator("section")).to_contain_text("for 2026-02-03")
    assert all(url.startswith((airflow.url, "data:", "blob:")) for url in requested)

    page.evaluate("document.documentElement.classList.replace('light', 'dark')")
    expect(tab.locator("html")).to_have_attribute("data-theme", "dark")


def test_an_audits_link_shows_that_run_and_a_partition_value_as_text(airflow, client, page, succeed, state):
    value = "<img src=x onerror=alert(1)>"
    (folder := state / "data" / "marked" / f"k={value}").mkdir(parents=True)
    runs = []
    for names in ("ab", "c"):
        for name in names:
            shutil.copy(state / "data" / "patients.parquet", folder / f"{name}.parquet")
        runs.append(succeed(client.trigger("by_hand", table="marked")))
    page.goto(airflow.url + client.task(runs[0], "whole", "/links")["extra_links"]["Layout"])
    assert page.inner_text(".finding li") == f"k={value} (2 small files)"
    assert page.locator("img").count() == 0


def test_each_instance_of_a_mapped_audit_is_a_table(client, succeed):
    succeed(client.trigger("mapped"))
    page = client.http.get("/layoutflow/dags/mapped").text
    assert all(text in page for text in ("<h2>each [0]", "<td>9,000", "<h2>each [1]", "<td>7,000"))


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Cookie": "_token=wrong"}])
def test_every_route_refuses_a_caller_who_is_not_logged_in(airflow, headers):
    from layoutflow_airflow.ui.routes import app

    def status(path):
        return httpx.get(f"{airflow.url}/layoutflow{path}", headers=headers, trust_env=False).status_code

    assert {status(route.path.format(dag_id="sales")) for route in app.routes} <= {401, 403}
    assert [status(path) for path in ("/docs", "/redoc", "/openapi.json")] == [404] * 3


def test_no_route_reads_a_path(client, state):
    table = str(state / "data" / "clicks")
    page = client.http.get("/layoutflow/dags/clicks", params={"path": table, "task_id": table, "run_id": table})
    assert "No audit has run yet" in page.text
    assert client.http.get(f"/layoutflow/dags/{table}").status_code == 404


def test_a_user_who_may_not_read_the_dags_xcoms_is_refused(monkeypatch):
    # The built-in auth manager has no rights for single DAGs, so one that refuses stands in.
    from airflow.api_fastapi.core_api import security
    from fastapi.testclient import TestClient

    from layoutflow_airflow.ui.routes import app

    manager = Mock(**{"is_authorized_dag.return_value": False})
    monkeypatch.setattr(security, "get_auth_manager", lambda: manager)
    monkeypatch.setattr(security.DagModel, "get_team_name", lambda dag_id: None)
    monkeypatch.setitem(app.dependency_overrides, security.get_user, lambda: "someone")
    assert TestClient(app).get("/dags/payroll", params={"dag_id": "sales"}).status_code == 403
    asked = manager.is_authorized_dag.call_args.kwargs
    assert (asked["details"].id, asked["access_entity"].name) == ("payroll", "XCOM")
