import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from layoutflow.json_schema import SCHEMA_FILE, schema_text
from tests.project import ROOT

EXAMPLES = [*ROOT.glob("dags/*.yaml"), *ROOT.glob("layoutflow/cli/starter/dags/*.yaml")]


def problems(text):
    as_an_editor_sees_it = json.loads(json.dumps(yaml.safe_load(text), default=str))
    validator = Draft202012Validator(json.loads(SCHEMA_FILE.read_text()))
    return [error.json_path for error in validator.iter_errors(as_an_editor_sees_it)]


def test_the_shipped_schema_is_current():
    assert SCHEMA_FILE.read_text() == schema_text(), "run: python -m layoutflow.json_schema"


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: str(file.relative_to(ROOT)))
def test_it_accepts_the_examples(file):
    assert problems(file.read_text()) == []


def test_it_points_at_a_misspelled_key():
    assert problems("{name: a, warehouse: w, tables: {t: {input: s, layout: {sort: x}}}}") == ["$.tables.t.layout"]
