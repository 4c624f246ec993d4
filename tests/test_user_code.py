"""Which edits to a `python` transform's module change its definition."""

import pytest

from layoutflow.plan.user_code import reads_clock, used_code_digest

MODULE = '''
"""Prices."""
import math
from pyspark.sql import functions as F

RATE = 2
RULES = {}

def register(rule):
    RULES[rule.__name__] = rule
    return rule

def scaled(column):
    """Scales."""
    return F.col(column) * RATE * math.pi

def priced(frame):
    return frame.select(scaled("amount"), *(rule() for rule in RULES.values()))
'''
PIPELINE = """
sources:
  sales: {path: sales.csv, format: csv, columns: {amount: int}}
tables:
  priced: {input: sales, python: "prices:priced"}
"""


@pytest.fixture
def digest(project):
    def of(code):
        (project.folder / "prices.py").write_text(code)
        return used_code_digest(project.declare(PIPELINE).pipeline, "prices:priced")

    return of


@pytest.mark.parametrize(
    "edited",
    [
        MODULE + "import re\nWORD = re.compile('a+')\ndef other(frame):\n    return scaled(WORD, RATE, globals())",
        MODULE + "@F.udf('int')\ndef other(value):\n    return value * RATE",
        MODULE + "from dataclasses import dataclass\n@dataclass\nclass Other:\n    rate: int = RATE",
        MODULE.replace("functions as F", "Window, functions as F"),
        MODULE.replace("Prices.", "Costs.").replace("Scales.", "Multiplies.") + "# A comment",
    ],
)
def test_what_the_function_cannot_reach_does_not_count(digest, edited):
    assert digest(edited) == digest(MODULE)


@pytest.mark.parametrize(
    "edited",
    [
        MODULE.replace("RATE = 2", "RATE = 3"),
        MODULE.replace("* RATE", "/ RATE"),
        MODULE.replace("import math", "import numpy as math"),
        MODULE + "RATE += 1",
        MODULE + "if True:\n    RATE = 3",
        MODULE + "from rates import *",
        MODULE + "RULES['tax'] = F.rand",
        MODULE + "unused = RULES.setdefault('tax', F.rand)",
        MODULE + "alias = RULES\nunused = alias.clear()",
        MODULE + "@register\ndef tax():\n    return 1",
        MODULE + "from plugins import hook\n@hook\ndef tax():\n    return 1",
        MODULE + "def configure():\n    global RATE\n    RATE = 3\nunused = configure()",
        MODULE + "class Other:\n    RULES['tax'] = F.rand",
    ],
)
def test_what_it_can_reach_counts(digest, edited):
    assert digest(edited) != digest(MODULE)


@pytest.mark.parametrize(
    "lookup", ["globals()['tax']", "eval('tax')", "getattr(sys.modules[__name__], 'tax')", "prices.tax"]
)
def test_everything_counts_where_names_are_looked_up(digest, lookup):
    code = f"import sys, prices\ndef tax():\n    return 1\ndef priced(frame):\n    return {lookup}()"
    assert digest(code) != digest(code.replace("return 1", "return 2"))


@pytest.mark.parametrize(("function", "expected"), [("other", False), ("scaled", True)])
def test_only_reachable_code_reads_the_clock(project, digest, function, expected):
    digest(MODULE + f"def {function}(column):\n    return F.current_date()")
    assert reads_clock(project.pipeline, project.pipeline.tables["priced"]) is expected
