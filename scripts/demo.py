"""Runs example DAGs through a real Airflow and spark-submit, and shows what their audits found."""

import shutil
import signal
import sys
import time

from examples import STATE, example_airflow
from rich import box
from rich.console import Console
from rich.table import Column, Table

from layoutflow.errors import LayoutflowError
from layoutflow.results import AuditResult
from layoutflow.sizes import format_size
from layoutflow_airflow.local import AirflowClient, wait_for
from layoutflow_airflow.local.client import FINISHED, Run

DEMO = STATE / "demo"
console = Console(highlight=False, markup=False)
started = time.monotonic()


def say(text: str) -> None:
    console.print(f"{time.monotonic() - started:4.0f} s  {text}", soft_wrap=True)


def follow(client: AirflowClient, runs: list[Run]) -> dict[tuple[str, str], AuditResult]:
    """Reports each task as it ends, and stops at the first that fails."""
    audits: dict[tuple[str, str], AuditResult] = {}
    reported: set[tuple[str, str]] = set()

    def look() -> bool:
        over = all(client.state(run) in FINISHED for run in runs)
        for run in runs:
            dag_id = run["dag_id"]
            for task_id, state in client.task_states(run).items():
                if state in ("failed", "up_for_retry"):
                    raise LayoutflowError(
                        f"{dag_id} {task_id} failed: {client.failure(run, task_id)}", code="airflow_failed"
                    )
                if state == "success" and (dag_id, task_id) not in reported:
                    reported.add((dag_id, task_id))
                    step, _, kind = task_id.rpartition(".")
                    say(f"{dag_id:9} {step:20} {({'wait': 'delivered', 'write': 'written'}).get(kind, 'audit passed')}")
                    if kind == "audit":
                        audits[dag_id, step] = client.audit_result(run, task_id)
        return over

    wait_for("the DAGs to finish", look, seconds=1800)
    return audits


def summary(audits: dict[tuple[str, str], AuditResult]) -> Table:
    table = Table(Column("step", no_wrap=True), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("read", "rows", "folders", "files", "size", "largest"):
        table.add_column(heading, justify="right")
    for (_, step), result in sorted(audits.items(), key=lambda audit: audit[0][0]):
        counts = (
            result.run.rows.read if result.run else 0,
            result.row_count,
            result.partition_count,
            result.file_count,
        )
        sizes = (result.byte_count, result.largest_file_bytes)
        table.add_row(step, *(f"{count:,}" if count else "-" for count in counts), *map(format_size, sizes))
    return table


def demonstrate() -> None:
    shutil.rmtree(DEMO, ignore_errors=True)
    say("Writing sample data and starting Airflow")
    with example_airflow(DEMO) as airflow:
        client = airflow.client
        client.unpause("web_logs")
        runs = [client.first_run("web_logs"), client.trigger("claims"), client.trigger("sales")]
        say("Running web_logs on its schedule, and claims and sales by trigger")
        audits = follow(client, runs)
    console.print("", summary(audits), "")
    console.print(f"The tables are in {DEMO / 'warehouse'}.\nFor the Airflow UI, run: make up", soft_wrap=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        demonstrate()
    except KeyboardInterrupt:
        sys.exit(130)
    except LayoutflowError as error:
        sys.exit(str(error))
