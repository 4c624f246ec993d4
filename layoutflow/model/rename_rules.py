"""Refuses a `renamed_from` that cannot be meant."""

from collections.abc import Mapping

from layoutflow.model.base import Problems
from layoutflow.model.table import Table
from layoutflow.model.table_ref import REJECTS_SUFFIX


def rename_problems(name: str, renamed_from: str | None, tables: Mapping[str, Table]) -> Problems:
    if renamed_from == name:
        yield ("renamed_from",), "This is the pipeline's own name. Give the name that it had before."
    claimed: dict[str, str] = {}
    stored = [table.into or step for step, table in tables.items()]
    for step, table in tables.items():
        where, old = ("tables", step, "renamed_from"), table.renamed_from
        if old is None:
            continue
        if old == step:
            yield where, "This is the table's own name. Give the name that it had before."
        elif old in tables or (not table.into and old in stored):
            yield where, f"This file still writes {old}. To reuse that name, run the rename first and take this out."
        elif not table.into and (near := [name for name in stored if _folders(name) & _folders(old)]):
            yield where, f"{old} and {near[0]} could share a folder. Rename in two runs, by way of another name."
        elif (first := claimed.setdefault(old, step)) != step:
            yield where, f"{first} is renamed from {old} too. Only one of the two can keep its data."


def _folders(table: str) -> set[str]:
    """Its own and that of its rejects, as a disk that folds case sees them."""
    return {table.lower(), table.lower() + REJECTS_SUFFIX}
