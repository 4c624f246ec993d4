"""Refuses a `renamed_from` that cannot be meant."""

from collections.abc import Mapping

from layoutflow.model.base import Problems
from layoutflow.model.table import Table


def rename_problems(name: str, renamed_from: str | None, tables: Mapping[str, Table]) -> Problems:
    if renamed_from == name:
        yield ("renamed_from",), "This is the pipeline's own name. Give the name that it had before."
    claimed: dict[str, str] = {}
    for step, table in tables.items():
        where, old = ("tables", step, "renamed_from"), table.renamed_from
        if old is None:
            continue
        if old == step:
            yield where, "This is the table's own name. Give the name that it had before."
        elif old in tables or (not table.into and any(other.into == old for other in tables.values())):
            yield where, f"This file still writes {old}. To reuse that name, run the rename first and take this out."
        elif (first := claimed.setdefault(old, step)) != step:
            yield where, f"{first} is renamed from {old} too. Only one of the two can keep its data."
