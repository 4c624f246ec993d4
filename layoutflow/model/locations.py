"""One spelling for paths: absolute local paths and URIs, with forward slashes and no trailing one."""

import os
import re
from pathlib import Path

_SCHEME = re.compile(r"([a-z][a-z0-9+]*)://", re.IGNORECASE)
# Hadoop has schemes of its own for some stores. One table must have one path, whichever is written.
_SCHEME_ALIASES = {"s3a": "s3", "s3n": "s3"}
PRIVATE_FOLDER = "_layoutflow"


def scheme_of(path: str) -> str | None:
    match = _SCHEME.match(path)
    return match[1].lower() if match else None


def absolute(path: str, folder: Path | None = None) -> str:
    path = path.removeprefix("file://")
    scheme, separator, rest = path.partition("://")
    path = _SCHEME_ALIASES.get(scheme, scheme) + separator + rest if separator else path
    if scheme_of(path) is None:
        return os.path.abspath(os.path.join(folder or Path.cwd(), os.path.expanduser(path)))
    if re.match(r"\w+://[^/]*:[^/]*@", path):
        raise ValueError("The URI holds a password, which would reach logs. Use a connection or the environment.")
    return path.rstrip("/")


def as_uri(path: str) -> str:
    return path if scheme_of(path) else f"file://{path}"


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def name(path: str) -> str:
    return path.rpartition("/")[2]


def glob_regex(pattern: str) -> re.Pattern[str]:
    """Matches what `pattern` names, and all below it. The wildcards are *, ? and **; brackets are common in names."""
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    # Windows tools write .CSV as readily as .csv.
    suffix = re.search(r"(\.\w+)*$", pattern, re.ASCII)
    stem = pattern[: suffix.start()] if suffix else pattern
    parts = (wildcards.get(part) or re.escape(part) for part in re.split(r"(\*\*/|\*\*|\*|\?)", stem))
    return re.compile(f"{''.join(parts)}(?i:{re.escape(pattern[len(stem) :])})(/.*)?", re.DOTALL)


def is_hidden(relative_path: str) -> bool:
    """Spark's rule for what in a table's folder is not data, and the empty objects by which EMR marks folders."""
    return relative_path.endswith("_$folder$") or any(
        part[0] == "." or (part[0] == "_" and "=" not in part) for part in relative_path.split("/") if part
    )
