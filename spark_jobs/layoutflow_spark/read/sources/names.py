"""Matches column names however a file spells their case and spacing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from layoutflow.errors import DataError, nearest

MAX_COLUMNS = 10_000


@lru_cache(maxsize=4 * MAX_COLUMNS)
def name_key(name: str) -> str:
    """`name` without case, spaces, underscores and hyphens, for comparing. Leading underscores stay: _id is not id."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "").strip()
    return "_" * (len(folded) - len(folded.lstrip("_"))) + re.sub(r"[\s_-]+", "", folded)


def locate(wanted: Iterable[str], found: Sequence[str]) -> dict[str, int]:
    """The position in `found` of each wanted name that is there. An exact spelling wins."""
    wanted = dict.fromkeys(wanted)
    alike: dict[str, list[int]] = {}
    for position, name in enumerate(found):
        alike.setdefault(name_key(name), []).append(position)
    positions = {}
    for name in wanted:
        candidates = alike.get(name_key(name), [])
        matches = [at for at in candidates if found[at] == name] or [at for at in candidates if found[at] not in wanted]
        if len(matches) > 1:
            first, second = (found[at] for at in matches[:2])
            raise DataError(
                f"both {first!r} and {second!r} could be column {name!r}. Rename one in the file.",
                code="ambiguous_column",
            )
        if matches:
            positions[name] = matches[0]
    return positions


def union_of_names(name_lists: Iterable[Sequence[str]]) -> list[str]:
    """Lists each name once, as it is first spelled."""
    names: list[str] = []
    for found in name_lists:
        known = set(locate(names, found).values())
        names += [name for position, name in enumerate(found) if position not in known]
        check_column_count(len(names))
    return names


def check_column_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"there are over {MAX_COLUMNS:,} columns, which is the limit. Check `format` and `delimiter`.",
            code="wrong_format",
        )


def missing_column(name: str, found: Sequence[str], advice: str = "") -> DataError:
    return DataError(
        f"there is no column {name!r}. {nearest(name, [other[:60] for other in found])} "
        f"If files may lack it, list it under `optional_columns`.{advice}",
        code="missing_column",
    )
