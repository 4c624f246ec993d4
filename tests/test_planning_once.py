"""The submitter's plans serve the job, unless the table or its input has moved on."""

import pickle
from datetime import date

import pytest

from layoutflow.plan import step as planner
from layoutflow.stores.disk import LocalStorage
from layoutflow.submit import planning
from layoutflow.submit.job import Job
from layoutflow.submit.planning import has_little_jvm_work, plan_ahead
from layoutflow_spark.run.job_run import run_job

PIPELINE = """
sources:
  raw: {path: "in/{date}/*.csv", format: csv, columns: {id: int}}
tables:
  events: {input: raw, mode: append}
  copy: {input: events}
"""


@pytest.fixture
def job(project):
    project.deliver("in/2026-01-01/a.csv", [(1,)], "id")
    pipeline = project.declare(PIPELINE).pipeline
    return Job(pipeline=pipeline, steps=pipeline.steps, periods=[date(2026, 1, 1)], audit=True)


def run(project, job, plans):
    events = []
    run_job(project.engine, job, events.append, pickle.loads(pickle.dumps(plans)))
    return [event.report.outcome for event in events if event.report]


@pytest.fixture
def listings(project, monkeypatch):
    """Each listing of the source's folders."""
    found = []

    def counted(real):
        def listing(storage, folder):
            if folder.startswith(f"{project.folder}/in"):
                found.append(folder)
            return real(storage, folder)

        return listing

    for name in ("walk", "children"):
        monkeypatch.setattr(LocalStorage, name, counted(getattr(LocalStorage, name)))
    return found


def test_submitter_and_job_together_list_the_source_as_often_as_a_job_alone(project, job, listings):
    assert run(project, job, plan_ahead(job)) == ["committed"] * 2
    together = len(listings)
    listings.clear()
    project.deliver("in/2026-01-01/b.csv", [(2,)], "id")
    assert run(project, job, {}) == ["committed"] * 2
    assert together == len(listings) > 0
    assert project.rows("copy", "id") == [(1,), (2,)]


def test_each_step_is_planned_once_with_or_without_work(project, job, monkeypatch):
    planned, real = [], planner.definition_of
    monkeypatch.setattr(planner, "definition_of", lambda pipeline, step: planned.append(step) or real(pipeline, step))
    for outcome in ("committed", "unchanged"):
        planned.clear()
        assert (run(project, job, plan_ahead(job)), planned) == ([outcome] * 2, ["events", "copy"])


def test_a_plan_that_a_rival_overtook_doubles_nothing(project, job):
    plans = plan_ahead(job)
    project.run()
    assert run(project, job, plans) == ["unchanged"] * 2
    assert project.rows("events", "id") == [(1,)]


@pytest.mark.parametrize("rows", [[(22,), (333,), (4444,)], []])
def test_a_file_that_is_replaced_after_the_plan_is_read_whole(project, job, rows):
    plans = plan_ahead(job)
    project.deliver("in/2026-01-01/a.csv", rows, "id")
    run(project, job, plans)
    assert project.rows("events", "id") == rows


def test_the_plan_sizes_the_jvm(project, job, monkeypatch):
    pipeline = project.declare(PIPELINE.replace("input: events", "input: events, sql: SELECT * FROM events")).pipeline
    job = job.model_copy(update={"pipeline": pipeline})
    assert has_little_jvm_work(job, plans := plan_ahead(job))
    monkeypatch.setattr(planning, "LITTLE_WORK_BYTES", 2)
    assert not has_little_jvm_work(job, plans)
