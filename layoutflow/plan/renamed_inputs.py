"""Puts what a step has stored of its inputs and its table under their new names."""

import json
import re
from collections.abc import Mapping

from layoutflow.formats.records import Writer
from layoutflow.model.sql_structure import differs_only_in_tables

_KEY_OF_INPUT = re.compile(r"(slice\.|sources\.)([^.]+)(.*)", re.DOTALL)


def with_renamed_inputs(writer: Writer, renamed: Mapping[str, str], definition: Mapping[str, str]) -> Writer:
    """`renamed` has the new name for each old one, and `definition` is the step's present one."""

    def rekeyed(fingerprints: Mapping[str, str]) -> dict[str, str]:
        return {renamed.get(name, name): value for name, value in fingerprints.items()}

    # A commit stores only the batches that it writes, so the others keep the old names.
    batches = {
        key: batch.model_copy(update={"others": rekeyed(batch.others)})
        for key, batch in writer.batches.items()
        if not renamed.keys().isdisjoint(batch.others)
    }
    settings = [
        (_key(key, renamed), _value(key, value, renamed, definition.get(key)))
        for key, value in writer.definition.items()
        if key != "into"
    ]
    # `into` only says which table it is, and this is that table.
    if "into" in definition:
        settings.insert(list(definition).index("into"), ("into", definition["into"]))
    return writer.model_copy(
        update={
            "definition": dict(settings),
            "consumed": rekeyed(writer.consumed),
            "batches": {**writer.batches, **batches},
        }
    )


def _key(key: str, renamed: Mapping[str, str]) -> str:
    found = _KEY_OF_INPUT.fullmatch(key)
    return f"{found[1]}{renamed.get(found[2], found[2])}{found[3]}" if found else key


def _value(key: str, stored: str, renamed: Mapping[str, str], current: str | None) -> str:
    if current in (None, stored):
        return stored
    if key == "input":
        return json.dumps([renamed.get(name, name) for name in json.loads(stored)])
    if key == "join":
        return json.dumps([join | {"table": renamed.get(join["table"], join["table"])} for join in json.loads(stored)])
    if key == "sql" and current and differs_only_in_tables(json.loads(stored), json.loads(current), renamed):
        return current
    return stored
