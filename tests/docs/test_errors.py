"""docs/errors.md lists exactly the codes that the source raises, and says truly which are retried."""

import ast
import pickle
import re

from layoutflow import errors
from layoutflow.model.pipeline import InvalidPipelineError
from tests.project import ROOT

PAGE = (ROOT / "docs" / "errors.md").read_text(encoding="utf-8")


def raised_codes():
    """Each code that a call passes, and whether the call makes an error that is retried."""
    for folder in ("layoutflow", "spark_jobs", "plugins"):
        for path in (ROOT / folder).rglob("*.py"):
            calls = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call))
            for call in calls:
                for value in (keyword.value for keyword in call.keywords if keyword.arg == "code"):
                    if isinstance(value, ast.Constant):
                        kind = getattr(errors, ast.unparse(call.func), errors.LayoutflowError)
                        yield value.value, getattr(kind, "retryable", False)
                    else:
                        assert ast.unparse(value).split(".")[-1] == "code", f"{path}:{call.lineno} computes its code"


def listed_codes():
    for section in PAGE.split("\n## ")[1:]:
        for code in re.findall(r"^\| `([a-z]+(?:_[a-z]+)*)` \|", section, re.MULTILINE):
            yield code, section.startswith("Retried")


def test_the_page_lists_each_code_once_and_knows_which_are_retried():
    assert sorted(listed_codes()) == sorted(set(raised_codes()))


def test_the_page_says_which_types_are_retried():
    listed = {
        name: retried == "yes"
        for names, retried in re.findall(r"^\| (.*Error`) \| .* \| (yes|no) \|", PAGE, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", names)
    }
    assert listed == {name: kind.retryable for name, kind in vars(errors).items() if name.endswith("Error")}


def test_an_error_keeps_its_type_message_and_code_between_processes():
    for error in (errors.ConflictError("t: late", code="conflict"), InvalidPipelineError([(("name",), "Add it.")])):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), copy.code) == (type(error), str(error), error.code)
