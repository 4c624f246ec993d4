"""Finds the servers' programs."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.project import ROOT

SEARCH_PATH = os.pathsep.join(
    [
        str(Path(sys.executable).parent),
        os.environ.get("PATH", os.defpath),
        *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin"))),
        str(ROOT / ".local" / "tools" / "bin"),
    ]
)


def program(name):
    """Skips the test without it, except in CI."""
    if found := shutil.which(name, path=SEARCH_PATH):
        return found
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"{name} is neither on PATH nor in .local/tools/bin; .ci/run shows how to install it")
