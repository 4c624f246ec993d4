"""No other test imports the benchmarks or the soak, so a moved name would break them unseen."""

import subprocess
import sys

import pytest

from tests.project import ROOT


@pytest.mark.parametrize("module", ["benchmarks", "tests.soak"])
def test_it_starts(module):
    done = subprocess.run([sys.executable, "-m", module, "--help"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:6]) == (0, "usage:"), done.stderr
