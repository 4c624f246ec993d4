"""What a table's own SQL or Python depends on. Nothing is imported to tell."""

import ast
import hashlib
import re
import sys
from importlib.machinery import PathFinder

from layoutflow.model.expressions import TIME_PARAMETERS, clock_in, parameters_in
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.table import Table
from layoutflow.plan.reachable_code import reachable_code


def module_tree(pipeline: Pipeline, reference: str) -> ast.Module:
    """The syntax tree of the module of `module:function`, in which comments and formatting do not count."""
    places, spec = [str(pipeline.folder), *sys.path], None
    for part in reference.partition(":")[0].split("."):
        spec = PathFinder.find_spec(part, places)
        places = list(spec.submodule_search_locations or ()) if spec else []
    source = spec.loader.get_source(spec.name) if spec and spec.loader else None  # type: ignore[attr-defined]
    return ast.parse(source or "")


def used_code_digest(pipeline: Pipeline, reference: str) -> str:
    """A digest of what the function of `module:function` can reach in its module."""
    return hashlib.sha256(_used_code(pipeline, reference).encode()).hexdigest()[:16]


def _used_code(pipeline: Pipeline, reference: str) -> str:
    return reachable_code(module_tree(pipeline, reference), reference)


def parameters_of(pipeline: Pipeline, table: Table) -> set[str]:
    """Those in its expressions, and those that its `python` function takes as keyword-only arguments."""
    names = {name for text in table.expressions.values() for name in parameters_in(text)}
    for node in module_tree(pipeline, table.python).body if table.python else ():
        if isinstance(node, ast.FunctionDef) and f"{table.python}".endswith(f":{node.name}"):
            names |= {argument.arg for argument in node.args.kwonlyargs}
    return names & {*TIME_PARAMETERS, *pipeline.params}


def reads_clock(pipeline: Pipeline, table: Table) -> bool:
    code = _used_code(pipeline, table.python) if table.python else ""
    in_python = re.search(
        r"current_(date|timestamp)|\b(now|utcnow|today|curdate|localtimestamp)\(", code, re.IGNORECASE
    )
    return bool(in_python) or any(map(clock_in, table.expressions.values()))
