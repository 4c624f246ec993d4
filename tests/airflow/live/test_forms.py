"""What people type into Airflow's forms, in a browser whose time zone is not the pipeline's."""

import pytest

pytestmark = [pytest.mark.servers, pytest.mark.platform]


@pytest.fixture
def browser_timezone():
    return "Europe/Berlin"


@pytest.fixture
def form(airflow, client, page):
    client.unpause("forms")
    page.goto(f"{airflow.url}/dags/forms")
    page.get_by_test_id("trigger-dag-button").click()
    return page.get_by_role("dialog").first


def pick(page, field, day):
    field.click()
    entry = page.get_by_placeholder("YYYY/MM/DD").last
    entry.fill(day)
    field.click()
    entry.wait_for(state="detached")


def submit(page, form, client):
    with page.expect_response(lambda response: response.request.method == "POST") as answer:
        form.get_by_test_id("trigger-dag-submit").click()
    run = answer.value.json()
    client.finish(run)
    return run


def test_a_date_that_does_not_exist_is_refused(page, form, client):
    form.locator("input[name=element_date]").press_sequentially("11/31/2026")
    run = submit(page, form, client)
    assert "'11/31/2026' is not a day. Write it like 2026-01-31." in client.failure(run, "forms.write")


def test_a_data_interval_that_is_set_by_hand_is_run(page, form, client):
    form.get_by_text("Specify Manually").click()
    _, start, end = form.get_by_test_id("datetime-input").all()
    pick(page, start, "2026/03/07")
    pick(page, end, "2026/03/09")
    run = submit(page, form, client)
    assert "for 2 periods from 2026-03-07 to 2026-03-08" in str(client.log(run, "forms.write"))


@pytest.mark.parametrize("browser_timezone", ["Europe/Berlin", "America/Los_Angeles"])
def test_a_backfill_of_three_days_plans_those_three(page, form):
    form.get_by_text("Backfill", exact=True).click()
    first, last = form.get_by_test_id("datetime-input").all()
    pick(page, first, "2026/03/07")
    with page.expect_response("**/backfills/dry_run") as answer:
        pick(page, last, "2026/03/09")
    planned = [run["logical_date"] for run in answer.value.json()["backfills"]]
    assert planned == [f"2026-03-0{day}T00:00:00Z" for day in (7, 8, 9)]
