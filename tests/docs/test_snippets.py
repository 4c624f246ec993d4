"""Every YAML snippet in the docs validates, every Python snippet runs, and every link leads somewhere."""

import re
import subprocess
import sys
from textwrap import indent

import pytest
import yaml

from layoutflow import LayoutflowError, Pipeline, Source, Table, load_pipeline
from layoutflow.cli.init import write_project
from tests.docs.pages import CODE_BLOCK, PAGES, TUTORIAL, readers_environment, snippets_of


def snippets(*languages):
    """The tutorial's are left out: they build on each other, and test_tutorial.py runs them in order."""
    found = (snippet for page in PAGES if page != TUTORIAL for snippet in snippets_of(page))
    return [
        pytest.param(snippet.text, id=snippet.place, marks=[pytest.mark.jvm] if starts_spark(snippet) else [])
        for snippet in found
        if snippet.language in languages
    ]


def starts_spark(snippet):
    return snippet.language == "python" and re.search("run_pipeline|spark", snippet.text, re.IGNORECASE)


def as_top_level(fragment):
    """A fragment holds keys of a pipeline, named tables, named sources, or the keys of one table or source."""
    settings = yaml.safe_load(fragment)

    def each_has(key):
        return all(isinstance(value, dict) and key in value for value in settings.values())

    def one_named(name, defaults):
        missing = "".join(f"{key}: {value}\n" for key, value in defaults.items() if key not in settings)
        return as_top_level(f"{name}:\n{indent(fragment + missing, '  ')}")

    if each_has("input"):
        return f"tables:\n{indent(fragment, '  ')}"
    if each_has("path"):
        return f"sources:\n{indent(fragment, '  ')}"
    if settings.keys() <= Table.model_fields.keys() - {"spark"}:
        return one_named("a_table", {"input": "an_input"})
    if settings.keys() <= Source.model_fields.keys() and not settings.keys() <= Pipeline.model_fields.keys():
        return one_named("a_source", {"path": "in/{date}", "format": "csv"})
    return fragment


def as_pipeline(fragment):
    """The fragment's own text, plus whatever a pipeline file must have and the fragment lacks."""
    text = as_top_level(fragment)
    settings = yaml.safe_load(text)
    if "name" in settings and "warehouse" in settings:
        return text
    first_source = next(iter(settings.get("sources", ["an_input"])))
    tables = settings.get("tables", {"a_table": {"input": first_source, "mode": "replace"}})
    read = {name for table in tables.values() for name in Table.model_validate(table).reads}
    unknown = read - tables.keys() - {table.get("into") for table in tables.values()}
    sources = {name: {"path": name, "format": "table"} for name in unknown}
    defaults = {"name": "docs", "warehouse": "warehouse", "sources": sources, "tables": tables}
    return text + "".join(yaml.safe_dump({key: value}) for key, value in defaults.items() if key not in settings)


def validate(fragment, folder):
    (folder / "pipeline.yaml").write_text(as_pipeline(fragment))
    return load_pipeline(folder / "pipeline.yaml")


@pytest.mark.parametrize("text", snippets("yaml", "yml"))
def test_yaml_validates(text, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(variable, "value")
    assert validate(text, tmp_path).steps


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("warehouse: w\n", "warehuose: w\n"),
        ("t: {input: x, mode: append}\n", "t: {input: x, mode: merge}\n"),
        ("s: {path: x, format: csv}\n", "s: {path: x, format: xls}\n"),
        ("layout: {bucket_by: a, buckets: 2}\n", "layout: {bucket_by: a}\n"),
        ("delimiter: ';'\n", "delimiter: long\n"),
    ],
)
def test_each_kind_of_fragment_is_really_checked(right, wrong, tmp_path):
    validate(right, tmp_path)
    with pytest.raises((LayoutflowError, ValueError)):
        validate(wrong, tmp_path)


@pytest.mark.parametrize("text", snippets("python", "py"))
def test_python_runs_in_a_new_project(text, tmp_path):
    """As a file of a project made by `layoutflow init`: in tests/ if it holds tests, else in dags/."""
    write_project(tmp_path)
    is_test = "def test_" in text
    file = tmp_path / ("tests/test_snippet.py" if is_test else "dags/snippet.py")
    file.write_text(text)
    command = [sys.executable, *(["-m", "pytest"] if is_test else []), file]
    done = subprocess.run(command, cwd=tmp_path, env=readers_environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def exists(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [link for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)) if not exists(link)] == []
