"""The statements of a module that one of its functions can depend on. In doubt, a statement counts."""

import ast
import copy
import sys
from collections.abc import Iterable, Iterator

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Import = ast.Import | ast.ImportFrom

# Code that uses one of these can get at a name without spelling it.
_REFLECTION = {"globals", "locals", "vars", "getattr", "eval", "exec", "__import__"}
_REFLECTIVE_ATTRIBUTES = {"modules", "import_module", "getmodule", "__globals__", "f_globals", "__dict__"}
_WITHOUT_REGISTRIES = {*sys.stdlib_module_names, "pyspark", "pyarrow", "pandas", "numpy"}


def reachable_code(module: ast.Module, reference: str) -> str:
    """The part of the module that `module:function` needs, without docstrings."""
    module_name, _, function = reference.partition(":")
    statements = list(_one_import_each(_without_docstrings(module).body))
    roots = [each for each in statements if not _bound(each) or function in _bound(each)]
    used = _closure(roots, statements)
    while more := [each for each in statements if each not in used and _may_alter(each, used, statements)]:
        used = _closure([*used, *more], statements)
    is_found = any(function in _bound(each) for each in used)
    if not is_found or any(_is_reflective(node, module_name) for each in used for node in ast.walk(each)):
        used = statements
    return "\n".join(map(ast.unparse, used))


def _without_docstrings(module: ast.Module) -> ast.Module:
    module = copy.deepcopy(module)
    for node in ast.walk(module):
        if isinstance(node, ast.Module | _Definition):
            node.body = [
                each for each in node.body if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
            ]
    return module


def _one_import_each(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([name]) for name in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names)
        else:
            yield statement


def _bound(statement: ast.stmt) -> set[str]:
    """The names of a statement that only gives names their values. Any other statement has none."""
    if isinstance(statement, _Definition):
        return {statement.name}
    if isinstance(statement, _Import):
        return {name.asname or name.name.partition(".")[0] for name in statement.names} - {"*"}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        nodes = [node for target in targets for node in ast.walk(target)]
        nodes += [node for node in ast.walk(statement) if isinstance(node, ast.NamedExpr)]
        if not any(isinstance(node, ast.Attribute | ast.Subscript | ast.NamedExpr) for node in nodes):
            return _mentioned(targets)
    return set()


def _mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    return {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _closure(roots: Iterable[ast.AST], statements: list[ast.stmt]) -> list[ast.stmt]:
    """The statements among the roots, and those that give a value to a name that these use, in the module's order."""
    reached = new = list(roots)
    while new:
        names = _mentioned(new)
        new = [each for each in statements if each not in reached and _bound(each) & names]
        reached = [*reached, *new]
    return [each for each in statements if each in reached]


def _may_alter(statement: ast.stmt, used: list[ast.stmt], statements: list[ast.stmt]) -> bool:
    """Whether importing the statement may change what the used ones see, as registering a function does."""
    calls = list(_run_on_import(statement))
    touched = _closure(calls, statements)
    return (
        any(_is_reflective(node, "") for each in (*calls, *touched) for node in ast.walk(each))
        or any(isinstance(node, ast.Global) for each in touched for node in ast.walk(each))
        or any(_may_hold_state(each) and (each in used or isinstance(each, _Import)) for each in touched)
    )


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """The calls that a statement makes when it is imported. Decorators and base classes are called too."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.Call):
        yield node
    elif isinstance(node, ast.ClassDef):
        yield from (*node.decorator_list, *node.bases, *node.keywords)
        yield from (each for each in node.body if not _bound(each))
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield from node.decorator_list
        children = [node.args]
    for child in children:
        yield from _run_on_import(child)


def _may_hold_state(statement: ast.stmt) -> bool:
    if isinstance(statement, _Import):
        source = (statement.module or "") if isinstance(statement, ast.ImportFrom) else statement.names[0].name
        return source.partition(".")[0] not in _WITHOUT_REGISTRIES
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not isinstance(statement.value, ast.Constant)
    return True


def _is_reflective(node: ast.AST, module_name: str) -> bool:
    if isinstance(node, _Import):
        # A module that imports itself has its own names as attributes.
        sources = [getattr(node, "module", None) or "", *(name.name for name in node.names)]
        return any(each and module_name.rpartition(".")[2] == each.rpartition(".")[2] for each in sources)
    return (isinstance(node, ast.Name) and node.id in _REFLECTION) or (
        isinstance(node, ast.Attribute) and node.attr in _REFLECTIVE_ATTRIBUTES
    )
