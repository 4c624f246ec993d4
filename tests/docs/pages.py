"""Finds the code blocks of the README and the pages under docs/."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from tests.project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
CODE_BLOCK = re.compile(r"^( *)```(\w*).*\n((?:.*\n)*?)\1```$", re.MULTILINE)


class Snippet(NamedTuple):
    place: str
    language: str
    text: str
    lead_in: str
    """The paragraph before the block, on one line."""


def snippets_of(page):
    text = page.read_text(encoding="utf-8")
    for block in CODE_BLOCK.finditer(text):
        before = text[: block.start()]
        line = before.count("\n") + 1
        code = re.sub(f"(?m)^{block[1]}", "", block[3])
        yield Snippet(f"{page.name}:{line}", block[2], code, " ".join(before.rstrip().rpartition("\n\n")[2].split()))


def readers_environment(folder):
    """The variables of a shell in which this virtual environment is active, and no Airflow has been set up."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    return inherited | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "AIRFLOW_HOME": str(folder / "airflow"),
    }
