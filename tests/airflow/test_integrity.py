from pathlib import Path

import pytest
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from layoutflow_airflow import LayoutAuditOperator, build_dag, testing


def test_the_examples_are_sound():
    assert testing.find_problems(Path(__file__).parents[2] / "dags") == []


def test_a_loader_that_airflow_would_skip_is_reported(tmp_path):
    (tmp_path / "load.py").write_text("print('nothing that looks like one')")
    assert "has no DAG" in testing.find_problems(tmp_path)[0]


def test_an_import_error_is_reported(tmp_path):
    (tmp_path / "load.py").write_text("import airflow_dag_that_is_absent")
    assert testing.find_problems(tmp_path)[0].startswith("load.py does not load")


def test_a_spark_task_needs_an_audit_retries_and_a_timeout():
    with DAG("by_hand") as dag:
        SparkSubmitOperator(task_id="job")
    assert list(testing.audit_problems(dag)) == ["by_hand: no LayoutAuditOperator follows job. Add one."]
    assert [problem.split()[-1] for problem in testing.retry_problems(dag)] == ["execution_timeout.", "retries."]


def test_nothing_may_overtake_an_audit(make_pipeline):
    with build_dag(make_pipeline()) as dag:
        dag.get_task("copy.write") >> EmptyOperator(task_id="publish")
    (problem,) = testing.audit_problems(dag)
    assert "publish does not wait for the audit of copy.write" in problem


@pytest.mark.parametrize(
    ("template", "failing_run"),
    [
        ("{{ ds }}", "a run from the CLI"),
        ("{{ data_interval_start.year }}", "a run from the CLI"),
        ("{{ params.absent }}", "a scheduled run"),
        ("{{ macros.layoutflow.run_day(dag_run, 'Europe/Berlin') }}/{{ var.value.lake }}/{{ params.table }}", None),
    ],
)
def test_templates_must_render_in_every_kind_of_run(template, failing_run):
    with DAG("by_hand", params={"table": "t"}) as dag:
        LayoutAuditOperator(task_id="audit", path="lake", partitions={"date": template})
    problems = list(testing.template_problems(dag))
    assert [failing_run in problem for problem in problems] == ([True] if failing_run else [])


@pytest.mark.parametrize(
    ("scopes", "clash"),
    [
        ((None, None), True),
        ((["NA"], None), True),
        ((["NA", "EU"], ["EU"]), True),
        ((["NA"], ["EU"]), False),
    ],
)
def test_pipelines_share_a_table_only_by_disjoint_merges(make_pipeline, scopes, clash):
    def table(regions):
        merge = {"mode": "merge", "merge": {"keys": "id", "scope": {"region": regions}}} if regions else {}
        return {"input": "raw", "format": "delta", "layout": {"partition_by": "region"}, **merge}

    dags = [build_dag(make_pipeline(name=f"p{n}", tables={"orders": table(scope)})) for n, scope in enumerate(scopes)]
    problems = list(testing.ownership_problems(dags))
    assert [problem.startswith("p0.orders and p1.orders both write") for problem in problems] == [True] * clash
