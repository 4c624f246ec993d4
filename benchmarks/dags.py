"""Through a real Airflow."""

import json
import shutil
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks import data
from benchmarks.harness import (
    ENVIRONMENT,
    OURS,
    OUT,
    ROOT,
    WORK,
    clear_output,
    content_of,
    pipeline_file,
    python,
    stock,
    timed,
)
from benchmarks.writes import CLEAN, TABLE, Rows, csv, parquet, small_csv
from layoutflow_airflow.local import AirflowClient, LocalAirflow
from layoutflow_airflow.local.client import FINISHED

LOADER = ROOT / "dags" / "load_pipelines.py"
BY_HAND = """
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, chain

with DAG("by_hand"):
    chain(*(
        SparkSubmitOperator(task_id=command[-2], application=command[-3], application_args=command[-2:],
                            conf=dict(pair.split("=", 1) for pair in command[2:-3:2]))
        for command in {commands!r}
    ))
"""
TABLES = {
    "cleaned": {"input": "raw", "mode": "append", **CLEAN},
    "logs": {"input": "cleaned", "mode": "append", "layout": {"partition_by": "day", "sort_by": "user_id"}},
    "t": {
        "input": "logs",
        "mode": "replace_partitions",
        "aggregate": {"by": ["day", "dept"], "values": {"hits": "count(*)", "bytes": "sum(bytes)"}},
        "layout": {"partition_by": "day"},
    },
}


def _fresh(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    (WORK / name).mkdir()
    return WORK / name


def daily_dag(rounds: int) -> Rows:
    """A daily DAG of three steps (clean, partition and sort, aggregate), from the run's start to its end"""
    dags, landing = _fresh("dags"), OUT / "2026-01-01"
    shutil.copy(LOADER, dags)
    shutil.move(pipeline_file({"raw": csv(OUT / "{date}")}, TABLES, OURS, airflow={"retries": 0}), dags)
    commands = [
        stock("clean", csv(landing), OUT / "cleaned", False),
        stock("daily_partitions", parquet(OUT / "cleaned"), OUT / "logs"),
        stock("daily_totals", parquet(OUT / "logs"), TABLE),
    ]
    (dags / "by_hand.py").write_text(BY_HAND.format(commands=commands))
    connection = {"AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[*]"})}
    with LocalAirflow(_fresh("airflow"), dags, ENVIRONMENT | connection) as airflow:
        for size, files in {"20,000 rows": small_csv(), "4 million rows, gzip": data.as_csv(data.logs(4))}.items():
            spans, contents = defaultdict(list), set()
            for dag_id in (OURS, "by_hand") * rounds:
                clear_output()
                landing.symlink_to(files)
                spans[dag_id].append(_run(airflow.client, dag_id))
                contents.add(content_of(TABLE))
            assert len(contents) == 1
            for dag_id, runs in spans.items():
                ratio = median(
                    theirs["seconds"] / own["seconds"] for theirs, own in zip(runs, spans[OURS], strict=True)
                )
                parts = {part: f"{median(run[part] for run in runs):.1f}" for part in runs[0]}
                yield {"day": size, "DAG": dag_id, "÷ ours": f"{ratio:.2f}"} | parts


def _run(client: AirflowClient, dag_id: str) -> dict[str, float]:
    run = client.trigger(dag_id, **({"date": "2026-01-01"} if dag_id == OURS else {}))
    # Asked seldom, since the API server shares the cores with Spark.
    while client.state(run) not in FINISHED:
        time.sleep(3)
    run = client.runs(dag_id)[-1]
    assert run["state"] == "success"
    total = (datetime.fromisoformat(run["end_date"]) - datetime.fromisoformat(run["start_date"])).total_seconds()
    tasks = {task: client.task(run, task)["duration"] for task in client.task_states(run)}
    audits = sum(seconds for task, seconds in tasks.items() if task.endswith(".audit"))
    in_tasks = sum(tasks.values())
    return {"seconds": total, "Spark tasks": in_tasks - audits, "audit tasks": audits, "scheduler": total - in_tasks}


def parsing(rounds: int) -> Rows:
    """Parsing 100 pipeline files of 10 tables into DAGs, with Airflow imported already"""
    dags = _fresh("many_dags")
    tables = {f"t{number}": {"input": f"t{number - 1}" if number else "raw", **CLEAN} for number in range(10)}
    for number in range(100):
        shutil.move(pipeline_file({"raw": csv(OUT)}, tables, f"p{number}"), dags)
    shutil.copy(LOADER, dags)
    code = (
        "import time; from airflow.dag_processing.dagbag import DagBag; started = time.perf_counter();"
        f"assert len(DagBag({str(dags)!r}).dags) == 100; print('ANSWER', time.perf_counter() - started)"
    )
    seconds = [timed(python(code), {"AIRFLOW_HOME": str(dags / "home")}).answer for _ in range(rounds)]
    yield {"seconds": f"{median(seconds):.1f}"}
