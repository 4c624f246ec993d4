"""How a command ends on an error of ours."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from layoutflow.errors import LayoutflowError, with_code


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except (LayoutflowError, OSError) as error:
        print(with_code(error), file=sys.stderr)
        raise typer.Exit(getattr(error, "exit_status", 1)) from None
