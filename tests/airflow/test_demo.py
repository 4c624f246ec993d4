"""The demo's own process. live/test_examples.py runs the demo itself, on the Airflow that those tests share."""

import shutil
import subprocess
import sys

from scripts.examples import PROJECT


def test_without_java_the_demo_says_how_to_get_it(tmp_path, monkeypatch):
    # In a copy, so that the developer's own .local is left alone.
    shutil.copytree(PROJECT / "scripts", tmp_path / "scripts")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    command = [sys.executable, tmp_path / "scripts" / "demo.py"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 1
    assert "Install Java" in done.stdout.splitlines()[-1]
    assert "Traceback" not in done.stdout
