import shutil
import subprocess
import sys

import pytest

from scripts.examples import PROJECT


@pytest.fixture
def run_demo(tmp_path):
    """In a copy, so that the developer's own .local is left alone."""
    for folder in ("scripts", "dags"):
        shutil.copytree(PROJECT / folder, tmp_path / folder)
    command = [sys.executable, tmp_path / "scripts" / "demo.py"]
    return lambda: subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.platform
@pytest.mark.servers
@pytest.mark.jvm
def test_the_demo_is_short_and_ends_with_each_steps_counts(run_demo):
    done = run_demo()
    lines = done.stdout.splitlines()
    assert done.returncode == 0, done.stdout
    assert len(lines) < 100
    assert "Traceback" not in done.stdout
    assert ["sales", "40,000", "40,000", "24", "24"] in [line.split()[:5] for line in lines]


def test_without_java_the_demo_says_how_to_get_it(run_demo, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    done = run_demo()
    assert done.returncode == 1
    assert "install openjdk" in done.stdout.splitlines()[-1]
    assert "Traceback" not in done.stdout
