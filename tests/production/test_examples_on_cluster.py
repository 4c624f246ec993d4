"""The example DAGs on Airflow with PostgreSQL, the standalone cluster and S3, as docker-compose.yaml sets them up."""

import json
from contextlib import suppress

import psutil
import pytest

from layoutflow.formats.delta.log import DeltaLog
from layoutflow_airflow.local import AirflowClient, wait_for
from layoutflow_airflow.local.client import FINISHED

pytestmark = [pytest.mark.servers, pytest.mark.jvm]

DATA, WAREHOUSE = "s3://layoutflow/data", "s3://layoutflow/warehouse"
AIRFLOW = ("airflow-api", "airflow-dag-processor", "airflow-scheduler")


class Runs:
    """Starts DAGs, and while it waits for them notes every process's arguments and every port that is open."""

    def __init__(self, stack):
        self.stack, self.arguments, self.addresses = stack, set(), set()
        password = json.loads((stack.folder / "shared" / "airflow" / "passwords.json").read_text())["admin"]
        self.client = AirflowClient(stack.here("http://airflow-api:8080"), "admin", password)

    def succeed(self, *runs):
        def are_over():
            self._look_at_processes()
            for run in runs:
                for task_id, state in self.client.task_states(run).items():
                    assert state not in ("failed", "up_for_retry"), f"{task_id}: {self.client.failure(run, task_id)}"
            return all(self.client.state(run) in FINISHED for run in runs)

        wait_for("the DAGs to finish", are_over)
        assert {state for run in runs for state in self.client.task_states(run).values()} == {"success"}

    def scheduled(self, dag_id):
        self.client.unpause(dag_id)
        return self.client.first_run(dag_id)

    def day(self, run, step):
        return self.client.audit_result(run, f"{step}.audit").run.day

    def _look_at_processes(self):
        members = [member for name in self.stack.processes for member in self.stack.family(name)]
        for member in members:
            with suppress(psutil.Error):
                self.arguments.add(" ".join(member.cmdline()))
        ours = {member.pid for member in members}
        listening = (port for port in psutil.net_connections() if port.status == psutil.CONN_LISTEN)
        self.addresses |= {port.laddr.ip.removeprefix("::ffff:") for port in listening if port.pid in ours}


@pytest.fixture(scope="module")
def runs(stack):
    stack.start(*AIRFLOW)
    yield Runs(stack)
    stack.kill(*AIRFLOW)


def test_web_logs_its_report_and_claims(runs, duck):
    runs.client.unpause("traffic_report")
    logs, claims = runs.scheduled("web_logs"), runs.client.trigger("claims")
    runs.succeed(logs, claims)
    runs.succeed(runs.client.first_run("traffic_report"))

    delivery = f"{DATA}/logs/{runs.day(logs, 'logs')}"
    events = """(
        select distinct event_id::bigint id, lower(trim(dept)) dept, try_cast(bytes as int) size, ts::date date
        from read_csv('{delivery}/*.gz', all_varchar = true) where size >= 0
    )"""
    for table, stored, expected in (
        ("logs", "event_id, dept, bytes, date", "*"),
        ("logs_by_dept", "event_id, dept, bytes, date", "*"),
        ("daily_traffic", "date, dept, hits, bytes", "date, dept, count(*), sum(size)"),
        ("dept_ranking", "dept, hits", "dept, count(*)"),
    ):
        rows = duck(f"select {stored} from '{{table}}/**/*.parquet'", table=f"{WAREHOUSE}/{table}")
        assert rows == duck(f"select {expected} from {events} group by all", delivery=delivery) != []

    costs = duck("select year, age_band, claims, amount from '{costs}/*/*.parquet'", costs=f"{WAREHOUSE}/cost_by_age")
    assert costs == duck(
        """
        with claim as (
            select distinct claim_id, upper(trim(patient_id)) patient_id, year(service_date) y,
                amount::decimal(10, 2) cost
            from read_csv('{data}/claims.csv', nullstr = 'NA') where status not ilike '%void%'
        )
        select y, greatest(y - birth_year, 0) // 10 * 10, count(*), sum(cost)
        from claim left join '{data}/patients.parquet' using (patient_id) group by all
        """,
        data=DATA,
    )
    assert runs.client.audit_result(claims, "claims_with_patient.audit").run.query.exchanges == 0


def test_two_merges_into_one_delta_table_sales_and_compaction(runs, duck):
    clicks = duck("from '{table}/*/*.parquet'", table=f"{DATA}/clicks")
    orders = runs.scheduled("orders")
    runs.succeed(orders, runs.client.trigger("sales"), compaction := runs.client.trigger("compact_clicks"))

    live = ", ".join(f"'{{table}}/{file.path}'" for file in DeltaLog(f"{WAREHOUSE}/orders").files)
    assert duck(f"select order_id, region, status from read_parquet([{live}])", table=f"{WAREHOUSE}/orders") == duck(
        f"select order_id, any_value(region), arg_max(status, updated_at) "
        f"from '{{changes}}/{runs.day(orders, 'orders_americas')}.jsonl' group by all",
        changes=f"{DATA}/orders",
    )
    assert duck(
        "select sale_id, sold_on, price, year from '{table}/*/*/*.parquet'", table=f"{WAREHOUSE}/sales"
    ) == duck(
        "select #1, #2, #5::decimal(10, 2), year(#2) from read_csv('{data}/sales.tsv.gz', header = false)", data=DATA
    )
    assert runs.client.audit_result(compaction, "clicks.audit").file_count <= 4
    assert duck("from '{table}/*/*.parquet'", table=f"{DATA}/clicks") == clicks


def test_no_key_is_in_a_log_an_argument_list_or_xcom(runs, stack):
    if not runs.arguments:
        runs.succeed(runs.client.trigger("sales"))
    arguments, database = "\n".join(runs.arguments), stack.sql("airflow", "SELECT database_to_xml(true, true, '')")
    logs = [file for pattern in ("*.log", "shared/**/*.log", "shared/**/std???") for file in stack.folder.glob(pattern)]
    # The S3 server's own log is not ours to keep clean.
    text = "".join(file.read_text(errors="replace") for file in logs if file.name != "s3.log")
    assert "SparkSubmit" in arguments and "CoarseGrainedExecutorBackend" in arguments
    assert "row_count" in database and "Submitting to spark://" in text
    leaked = [name for name, secret in stack.secrets.items() if secret in arguments + database + text]
    assert leaked == []
    assert runs.addresses == {"127.0.0.1"}
