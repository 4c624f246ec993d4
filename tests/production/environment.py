"""Plays the user who has set variables in a shell."""

from contextlib import contextmanager

import pytest


@contextmanager
def temporary_environment(variables):
    """None unsets a variable."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.delenv(name, raising=False) if value is None else patch.setenv(name, value)
        yield
