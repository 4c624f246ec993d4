"""Every example DAG, and pipelines over public data, against DuckDB's answer."""

import io
import shutil
from contextlib import nullcontext, redirect_stdout

import pytest
from deltalake import DeltaTable

from scripts.examples import PROJECT

pytestmark = [pytest.mark.servers, pytest.mark.jvm, pytest.mark.platform]


def day_processed(client, run, task_id):
    return client.audit_result(run, task_id).run.day


@pytest.fixture(scope="module")
def demo_output(airflow, tmp_path_factory):
    """Runs the demo on the shared Airflow. The tests below examine its runs of web_logs and claims."""
    airflow.client.unpause("traffic_report")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.syspath_prepend(PROJECT / "scripts")
        import demo

        patch.setattr(demo, "DEMO", tmp_path_factory.mktemp("demo"))
        patch.setattr(demo, "example_airflow", lambda state: nullcontext(airflow))
        demo.demonstrate()
    return output.getvalue()


def test_the_demo_is_short_and_ends_with_each_steps_counts(demo_output):
    lines = demo_output.splitlines()
    assert len(lines) < 100
    assert ["sales", "40,000", "40,000", "24", "24"] in [line.split()[:5] for line in lines]


def test_web_logs_and_the_report_that_runs_after_it(demo_output, client, succeed, sql, assert_same):
    run = succeed(client.first_run("web_logs"))
    day = day_processed(client, run, "logs.audit")
    sql(f"""
        create view events as
        select distinct event_id::bigint as event_id, ts::timestamp as ts, lower(trim(dept)) as dept,
            try_cast(bytes as int) as size, ts::date as date
        from read_csv('$state/data/logs/{day}/*.tsv.gz', all_varchar = true) where size >= 0
    """)
    for table in ("logs", "logs_by_dept"):
        assert_same(f"select event_id, ts::timestamp, dept, bytes, date from stored('{table}')", "from events")
    assert sql("select count(distinct date) from stored('logs')") == [(4,)], "late rows go to their own days"
    assert_same(
        "select date, dept, hits, bytes from stored('daily_traffic')",
        "select date, dept, count(*), sum(size) from events group by all",
    )

    report = succeed(client.first_run("traffic_report"))
    assert day_processed(client, report, "dept_ranking.audit") == day
    assert_same(
        "select dept, hits, place from stored('dept_ranking')",
        "select dept, count(*), rank() over (order by count(*) desc) from events group by dept",
    )
    (event,) = client.call("GET", "assets/events?source_task_id=daily_traffic.audit")["asset_events"]
    assert event["extra"]["day"] == str(day)
    assert [(event["extra"]["row_count"],)] == sql("select count(*) from stored('daily_traffic')")
    assert len(client.log(run, "logs.write")) < 30


@pytest.fixture(scope="module")
def claims_run(demo_output, client, succeed):
    return succeed(client.first_run("claims"))


def test_claims(client, claims_run, assert_same):
    assert_same(
        "select year, age_band, claims, amount from stored('cost_by_age')",
        """
        select year(service_date), greatest(year(service_date) - birth_year, 0) // 10 * 10, count(*), sum(amount)
        from (
            select distinct * from read_csv('$state/data/claims.csv', nullstr = 'NA', types = {amount: 'decimal(10,2)'})
        ) c
        left join '$state/data/patients.parquet' p on upper(trim(c.patient_id)) = p.patient_id
        where lower(trim(status)) <> 'void' group by all
        """,
    )
    plan = client.audit_result(claims_run, "claims_with_patient.audit").run.query
    assert (len(plan.joins), plan.exchanges, plan.sorts) == (1, 0, 0)


def test_stray_files_turn_the_audit_red_and_stop_the_tasks_after_it(client, claims_run, state):
    table = state / "warehouse" / "claims"
    for number in range(3):
        shutil.copy(next(table.glob("part-*.parquet")), table / f"stray-{number}.parquet")
    run = client.trigger("claims")
    states = client.finish(run)
    assert (states["claims.write"], states["claims.audit"]) == ("success", "failed")
    assert states["claims_with_patient.write"] == states["cost_by_age.audit"] == "upstream_failed"
    assert client.task(run, "claims.audit")["try_number"] == 1
    assert "stray_files: 3 file(s)" in client.failure(run, "claims.audit")
    assert client.call("GET", "assets/events?source_dag_id=claims&source_task_id=claims.audit")["total_entries"] == 1


def test_orders(client, succeed, state, assert_same):
    client.unpause("orders")
    run = succeed(client.first_run("orders"))
    day = day_processed(client, run, "orders_americas.audit")
    files = DeltaTable(state / "warehouse" / "orders").file_uris()
    assert_same(
        f"select order_id, region, status, total from read_parquet({files}, hive_partitioning = true)",
        f"""
        select order_id, region, status, total::decimal(10, 2) from '$state/data/orders/{day}.jsonl'
        qualify row_number() over (partition by order_id order by updated_at desc) = 1
        """,
    )


def test_clicks_are_compacted_only_when_needed(client, succeed, sql, assert_same):
    clicks = "from '$state/data/clicks/*/*.parquet'"
    sql(f"create table before as {clicks}")
    run = succeed(client.trigger("compact_clicks"))
    assert client.audit_result(run, "clicks_before").file_count == 122
    assert client.audit_result(run, "clicks.audit").file_count <= 4
    assert_same(clicks, "from before")

    again = succeed(client.trigger("compact_clicks"))
    assert client.audit_result(again, "clicks.audit").run.outcome == "unchanged"
    assert "Submitting" not in str(client.log(again, "clicks.write"))


def public_folder(public_data, name):
    if not (public_data / name).is_dir():
        pytest.skip(f"{public_data / name} is absent")
    return public_data / name


def test_synthea_claims_join_their_patients(client, succeed, public_data, sql, assert_same):
    folder = public_folder(public_data, "synthea")
    succeed(client.trigger("synthea"))
    assert sql("select count(*), bool_or(zip like '0%') from stored('synthea/joined')") == [(1267, True)]
    assert_same(
        "select claim_id, patient_id, epoch(servicedate), birthdate, zip from stored('synthea/joined')",
        f"""
        select c.id, p.id, epoch(servicedate), birthdate, zip from '{folder}/claims.csv' c
        join read_csv('{folder}/patients.csv', types = {{zip: 'varchar'}}) p on c.patientid = p.id
        """,
    )


def test_oracle_costs_become_one_file_a_month(client, succeed, public_data, assert_same):
    folder = public_folder(public_data, "oracle-sh")
    result = client.audit_result(succeed(client.trigger("costs")), "costs.audit")
    assert (result.row_count, result.partition_count, result.file_count) == (82_112, 48, 48)
    assert_same(
        "select * exclude (year, month), year, month from stored('costs')",
        f"""
        select *, year(time_id), month(time_id)
        from read_csv('{folder}/costs.csv', types = {{unit_cost: 'decimal(10,2)', unit_price: 'decimal(10,2)'}})
        """,
    )
