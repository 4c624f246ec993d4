"""Real jobs that are stopped, killed or fail: what they leave behind, and what they say."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from layoutflow import run_pipeline
from layoutflow.errors import DataError, MissingInputError
from layoutflow_spark.run.failures import describe_failure
from layoutflow_spark.tasks import Workers

pytestmark = pytest.mark.jvm
slow = pytest.mark.platform

CLI = [Path(sys.executable).with_name("layoutflow"), "run"]
PROGRAM = "import sys, layoutflow; {}; layoutflow.run_pipeline(layoutflow.load_pipeline(sys.argv[1]))"
WAITING = """
import os, pathlib, time

def in_a_worker(frame):
    driver, folder = os.getpid(), pathlib.Path(os.environ["MEETING_PLACE"])

    def wait(batches):
        (folder / "draft").write_text(f"{driver} {os.getpid()}")
        (folder / "draft").rename(folder / "waiting")
        time.sleep(600)
        yield from batches

    return frame.coalesce(1).mapInArrow(wait, frame.schema)
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class WaitingJob:
    """A job whose one task has started, and does not end."""

    def __init__(self, project, command):
        project.deliver("in.csv", [(1,)], "id")
        project.declare(
            "sources: {raw: {path: in.csv, format: csv}}\ntables: {t: {input: raw, python: 'waits:in_a_worker'}}"
        )
        (project.folder / "waits.py").write_text(WAITING)
        (temporary := project.folder / "tmp").mkdir()
        self.project, self.temporary = project, temporary
        self.submitter = subprocess.Popen(
            [*command, project.file],
            env=os.environ | {"TMPDIR": str(temporary), "MEETING_PLACE": str(project.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A shell starts background jobs with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while not (project.folder / "waiting").exists():
            assert self.submitter.poll() is None, self.submitter.communicate()[0]
            time.sleep(0.02)
        self.driver, self.worker = (
            psutil.Process(int(pid)) for pid in (project.folder / "waiting").read_text().split()
        )
        self.jvm, self.family = self.driver.parent(), psutil.Process(self.submitter.pid).children(recursive=True)

    def ended(self):
        """The submitter's exit status and output."""
        output = self.submitter.communicate(timeout=120)[0]
        return self.submitter.returncode, output

    def remains(self):
        """Processes, temporary files and files in the warehouse."""
        stored = [path for path in self.project.warehouse.rglob("*") if path.is_file()]
        return [*filter(is_alive, self.family), *self.temporary.iterdir(), *stored]


@pytest.fixture
def start(project):
    jobs = []
    yield lambda command=CLI: jobs.append(WaitingJob(project, command)) or jobs[-1]
    for job in jobs:
        job.submitter.kill()
        for process in filter(is_alive, job.family):
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=slow)])
def test_a_signal_to_the_command_stops_the_whole_job(start, number):
    job = start()
    job.submitter.send_signal(number)
    status, output = job.ended()
    assert (status, job.remains()) == (128 + number, [])
    assert output.splitlines()[-1].startswith(f"[stopped] {number.name} stopped the run.")


@slow
@pytest.mark.parametrize(
    ("setup", "status", "words"),
    [("pass", -signal.SIGTERM, ""), ("import signal; signal.signal(15, lambda *_: print('mine'))", 1, "mine")],
)
def test_a_program_gets_its_signal_once_the_job_has_stopped(start, setup, status, words):
    job = start([sys.executable, "-c", PROGRAM.format(setup)])
    job.submitter.terminate()
    found, output = job.ended()
    assert (found, words in output, job.remains()) == (status, True, [])


@slow
def test_a_job_ends_itself_when_its_submitter_is_killed_outright(start):
    job = start()
    job.submitter.kill()
    deadline = time.monotonic() + 60
    while any(map(is_alive, job.family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert job.remains() == []


@slow
@pytest.mark.parametrize(
    ("victim", "words"), [("worker", "Python worker"), ("jvm", "JVM"), ("driver", "Python driver")]
)
def test_a_killed_process_is_named_with_the_usual_cause(start, victim, words):
    job = start()
    getattr(job, victim).kill()
    status, output = job.ended()
    message = output.splitlines()[-1]
    assert (status, message.split()[0]) == (1, "[process_killed]"), output
    assert words in message and "memory" in message
    assert "EOFException" not in output and "py4j" not in output.lower()
    assert (list(filter(is_alive, job.family)), list(job.temporary.iterdir())) == ([], [])


def test_no_value_of_the_data_is_taken_for_an_event(project):
    project.deliver("in.csv", [('ask @layoutflow team {"progress": 1}',)], "note")
    project.declare(
        "sources: {raw: {path: in.csv, format: csv}}\ntables: {t: {input: raw, sql: SELECT int(note) AS n FROM raw}}"
    )
    with pytest.raises(DataError, match=r"t: \[CAST_INVALID_INPUT\] The value 'ask @layoutflow team") as caught:
        run_pipeline(project.pipeline)
    assert caught.value.code == "sql_bad_data"


def test_a_tasks_error_reaches_the_driver_whole(spark):
    def late(name):
        raise MissingInputError(f'{name} is "late"]\nstill', code="missing_input")

    with pytest.raises(MissingInputError) as caught:
        Workers(spark.sparkContext).map(late, ["a", "b"])
    assert (str(caught.value), caught.value.code) == ('a is "late"]\nstill', "missing_input")


def test_a_dead_worker_is_told_from_a_task_that_only_quotes_one(spark):
    def quote(_):
        raise RuntimeError("Python worker exited unexpectedly [X] SQLSTATE: 22018")

    codes = []
    for task in (lambda _: os.kill(os.getpid(), signal.SIGKILL), quote):
        with pytest.raises(Exception) as caught:
            Workers(spark.sparkContext).map(task, [1])
        codes.append(describe_failure(caught.value).code)
    assert codes == ["process_killed", "spark_failed"]


@pytest.mark.parametrize(("raised", "code"), [(KeyError("x"), "python_bug"), (OSError("x"), "python_failed")])
def test_a_python_error_is_retried_only_if_it_can_pass(raised, code):
    with pytest.raises(type(raised)) as caught:
        raise raised
    failure = describe_failure(caught.value)
    assert (failure.code, failure.retryable) == (code, code == "python_failed")
