from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import duckdb
import pytest

from tests.project import Project
from tests.safety.kills import MOMENTS, check_kills
from tests.safety.model import DAYS, PLAIN, SOURCE, TRANSFORMED, assert_equal_to_rebuild, check_histories


def test_random_histories_end_as_a_rebuild_would():
    counts = check_histories(70)
    assert counts["faults"] > 25
    assert counts["races"] > 15


@pytest.mark.jvm
@pytest.mark.platform
def test_random_histories_through_spark_end_as_a_rebuild_would(project):
    counts = check_histories(8, TRANSFORMED, project.engine, min_runs=4)
    assert counts["faults"] and counts["races"]


@pytest.mark.jvm
@pytest.mark.platform
def test_killed_jobs_lose_and_double_nothing(tmp_path):
    assert check_kills(tmp_path, 3) == dict.fromkeys(MOMENTS, 1)


def backfill(folder, pipeline, days, barrier):
    project, notes = Project(folder), []

    def note(line):
        # No process commits until all have planned their first write, so all but one must meet a conflict.
        if line.startswith("writing") and not any(earlier.startswith("writing") for earlier in notes):
            barrier.wait(300)
        notes.append(line)

    project.pipeline, project.engine.progress = pipeline, note
    for day in days:
        project.run(day)
    return sum(line.startswith("conflict") for line in notes)


@pytest.mark.platform
def test_parallel_processes_backfill_the_same_tables(project):
    project.declare(SOURCE % 0 + PLAIN.tables)
    days = [str(DAYS[0].replace(day=number)) for number in range(1, 13)]
    for number, day in enumerate(days):
        project.deliver(
            f"in/{day}.csv", [(number, "a", "x"), (number, number % 3 * "b", "y"), ("bad", "a", "x")], "id,part,kind"
        )
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(3, context) as pool:
        barrier = manager.Barrier(3)
        jobs = [
            pool.submit(backfill, project.folder, project.pipeline, order, barrier)
            for order in (days, days, days[::-1])
        ]
        assert sum(job.result() for job in jobs) >= 2
    assert_equal_to_rebuild(project, PLAIN, duckdb.connect())
    assert not list(project.warehouse.glob("_layoutflow/*/staging/*"))
