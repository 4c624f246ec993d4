"""Integrity checks for a DAGs folder. They need no database, storage or Spark.

def test_dags():
    assert find_problems("dags") == []
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from pathlib import Path

from airflow.dag_processing.dagbag import BundleDagBag
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG

from layoutflow.model.table import scopes_are_disjoint
from layoutflow.model.table_ref import TableRef
from layoutflow_airflow.audit_operator import LayoutAuditOperator
from layoutflow_airflow.expire_operator import LayoutExpireOperator
from layoutflow_airflow.template_check import template_problems
from layoutflow_airflow.write_operator import LayoutWriteOperator

__all__ = ["audit_problems", "find_problems", "ownership_problems", "retry_problems", "template_problems"]


def find_problems(folder: str | Path) -> list[str]:
    """Import errors, and what each check of this module finds, one sentence each."""
    folder = Path(folder).absolute()
    bag = BundleDagBag(dag_folder=folder, bundle_path=folder)
    dags = [dag for dag in bag.dags.values() if isinstance(dag, DAG)]
    problems = [f"{file} does not load: {error}" for file, error in bag.import_errors.items()]
    if not dags and not problems:
        problems.append(f"{folder} has no DAG. Airflow reads only files that hold the words airflow and dag.")
    for dag in dags:
        problems += [*audit_problems(dag), *template_problems(dag), *retry_problems(dag)]
    return [*problems, *ownership_problems(dags)]


def audit_problems(dag: DAG) -> Iterator[str]:
    """Finds Spark tasks that no audit follows, or that something other than an audit follows."""
    for task in dag.tasks:
        # An expiry comes after its table's audit, and brings no rows.
        if isinstance(task, SparkSubmitOperator) and not isinstance(task, LayoutExpireOperator):
            others = [after.task_id for after in task.downstream_list if not isinstance(after, LayoutAuditOperator)]
            if len(others) == len(task.downstream_task_ids):
                yield f"{dag.dag_id}: no LayoutAuditOperator follows {task.task_id}. Add one."
            elif others:
                yield f"{dag.dag_id}: {min(others)} does not wait for the audit of {task.task_id}. Move it after that."


def retry_problems(dag: DAG) -> Iterator[str]:
    """Finds Spark and audit tasks without a timeout, and Spark tasks without retries."""
    for task in dag.tasks:
        if isinstance(task, SparkSubmitOperator | LayoutAuditOperator) and not task.execution_timeout:
            yield f"{dag.dag_id}: {task.task_id} could hang for ever. Set execution_timeout."
        if isinstance(task, SparkSubmitOperator) and not task.retries:
            yield f"{dag.dag_id}: {task.task_id} would fail on one lost executor. Set retries."


def ownership_problems(dags: Iterable[DAG]) -> Iterator[str]:
    """Finds tables with several writers, other than merges with disjoint scopes. Compactions do not count."""
    writers: dict[TableRef, list[LayoutWriteOperator]] = {}
    for task in (task for dag in dags for task in dag.tasks):
        if isinstance(task, LayoutWriteOperator) and task.step in task.pipeline.tables:
            writers.setdefault(task.pipeline.table_ref(task.step), []).append(task)
    for path, tasks in writers.items():
        for pair in combinations(tasks, 2):
            if not scopes_are_disjoint(*(task.pipeline.tables[task.step].scope for task in pair)):
                names = " and ".join(sorted(f"{task.dag_id}.{task.step}" for task in pair))
                yield f"{names} both write {path}. Only merges with disjoint scopes can share a table."
