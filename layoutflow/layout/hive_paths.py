"""Makes and parses Hive partition folder names and Spark bucket file names."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from layoutflow.errors import DataError

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
MAX_FOLDER_NAME_BYTES = 255

# Spark's characters, and the ending by which it takes a folder for an unfinished copy.
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]|\.(?=_COPYING_$)""")
FILE_NAME_START = "part-"
_BUCKET_FILE = re.compile(r"part-\d+-[^/]*_(\d{5})\.c\d+[^/]*$")


def value_text(value: object) -> str | None:
    """A partition value as Spark writes it in a folder name, before escaping."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, str | int):
        return None if value is None else str(value)
    return format(value, "f") if hasattr(value, "as_tuple") else str(value)


def partition_folder(columns: Sequence[str], values: Sequence[object]) -> str:
    """The folder for these values, such as `year=2026/month=1`. Refuses one that would not read back unchanged."""
    return "/".join(_folder_name(column, value_text(value)) for column, value in zip(columns, values, strict=True))


def _folder_name(column: str, text: str | None) -> str:
    if text in ("", NULL_VALUE) or (text and "\0" in text):
        raise DataError(
            f"Partition column {column!r} has the value {text!r}, which would not be read back as it is. "
            f"Change it in clean, for example with normalize: {{{column}: [empty_to_null]}}.",
            code="bad_partition_value",
        )
    name = f"{_escape(column)}={NULL_VALUE if text is None else _escape(text)}"
    if len(name.encode()) > MAX_FOLDER_NAME_BYTES:
        raise DataError(
            f"Partition column {column!r} has the value {text!r:.40}..., too long for a folder name "
            f"({MAX_FOLDER_NAME_BYTES} bytes). Shorten it in clean, or partition by another column.",
            code="bad_partition_value",
        )
    return name


def _escape(text: str) -> str:
    if text.upper() == "NULL":
        # DuckDB reads a folder value that is spelled NULL as null.
        return f"%{ord(text[0]):02X}{text[1:]}"
    return _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)


def partition_values(folder: str) -> dict[str, str | None]:
    """The column names and values of the `name=value` parts of `folder`."""
    pairs = (name.split("=", 1) for name in folder.split("/") if "=" in name)
    return {unquote(column): None if value == NULL_VALUE else unquote(value) for column, value in pairs}


def bucket_of(path: str) -> int | None:
    """The bucket number in a file's name, or None if it has none."""
    match = _BUCKET_FILE.search(path)
    return int(match[1]) if match else None


def file_name(number: int, unique: str, bucket: int | None, compression: str) -> str:
    """A data file's name in Spark's form. Spark takes the bucket from the digits after the last underscore."""
    suffix = "" if bucket is None else f"_{bucket:05d}"
    codec = "" if compression == "none" else f".{compression}"
    return f"{FILE_NAME_START}{number:05d}-{unique}{suffix}.c000{codec}.parquet"
