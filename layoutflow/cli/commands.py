"""The layoutflow command. Each command imports what it needs, so that none waits for another's libraries."""

from pathlib import Path
from typing import Annotated

import typer

from layoutflow.cli import pipeline_commands, table_commands
from layoutflow.cli.failure import reporting_errors

app = typer.Typer(
    help="Write and audit Spark table layouts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(pipeline_commands.app)
app.add_typer(table_commands.app)


@app.command()
def init() -> None:
    """Start a project in this folder: pipelines, their loader, sample data and a test."""
    from layoutflow.cli.init import NEXT_STEPS, write_project

    with reporting_errors():
        for name, is_new in write_project(Path.cwd()).items():
            print(f"{'wrote' if is_new else 'kept '} {name}")
    print(NEXT_STEPS)


@app.command()
def doctor(
    files: Annotated[list[Path] | None, typer.Argument(help="Pipeline files. Default: those in ./dags.")] = None,
) -> None:
    """Check Java and Spark, and each pipeline's connections, jars and storage."""
    from layoutflow.cli.doctor import examine

    has_failed = False
    for check in examine(files or sorted(Path("dags").glob("*.y*ml"))):
        print(f"{check.verdict:4}  {check.subject}: {check.detail}", flush=True)
        has_failed |= check.verdict == "FAIL"
    raise typer.Exit(int(has_failed))
