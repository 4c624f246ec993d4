"""Reads a stored file, and tells a damaged one from one of a newer format."""

import json

from pydantic import ValidationError

from layoutflow.errors import TableError
from layoutflow.formats.table_state import TableState
from layoutflow.results import Stored


def parse_stored[StoredFile: Stored](model: type[StoredFile], content: bytes, path: str) -> StoredFile:
    """Reads a file whose model has a `format_version`, and refuses one of any other version."""
    known = model.model_fields["format_version"].default
    try:
        parsed = model.model_validate_json(content)
        if (found := getattr(parsed, "format_version", known)) == known:
            return parsed
    except ValidationError:
        try:
            found = int(json.loads(content)["format_version"])
        except ValueError, KeyError, TypeError:
            found = known
    if found == known:
        remedy = "Delete it: it is rebuilt from the records." if model is TableState else "Restore it from a backup."
        raise TableError(f"{path} is damaged. {remedy}", code="damaged_table")
    raise TableError(
        f"{path} has format version {found}, and this layoutflow reads {known}. Upgrade it.", code="newer_format"
    )
