"""The picture in docs/architecture.md shows the layers that lint-imports enforces."""

import re
import tomllib

from tests.docs.pages import snippets_of
from tests.project import ROOT


def test_the_picture_agrees_with_the_import_contracts():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    enforced = {
        contract["containers"][0]: [layer.split(" | ") for layer in contract["layers"]]
        for contract in contracts
        if contract["type"] == "layers" and contract["exhaustive"]
    }
    (picture,) = snippets_of(ROOT / "docs" / "architecture.md")
    drawn = {}
    for package in picture.text.split("\n\n"):
        heading, *rows = (re.split(" {2,}", line.strip())[0] for line in package.splitlines())
        if rows:
            drawn[heading] = [row.split(", ") for row in rows]
    assert drawn == enforced
