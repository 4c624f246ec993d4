"""Expands ${VARIABLES} in paths and Spark settings."""

import os
import re

from layoutflow.errors import PipelineError


def expand_environment(text: str) -> str:
    """Replaces ${NAME} and ${NAME:-default}; $${ is the text ${. Raises ValueError for a variable that is not set."""

    def value(match: re.Match[str]) -> str:
        if not match[1]:
            return "${"
        found = os.environ.get(match[1]) or match[2]
        if found is None:
            raise ValueError(
                f"The environment variable {match[1]} is not set. Set it, or write ${{{match[1]}:-value}}."
            )
        return found

    return re.sub(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}", value, text)


def expand_setting(text: str | None) -> str:
    """Expands a setting under `spark`. Unlike those of paths, its variables must be set only when a job runs."""
    try:
        return expand_environment(text or "")
    except ValueError as error:
        raise PipelineError(f"spark: {error}", code="missing_setting") from None
