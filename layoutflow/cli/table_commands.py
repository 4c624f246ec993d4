"""The commands that take the path of any table."""

from pathlib import Path
from typing import Annotated

import typer

from layoutflow.cli.failure import reporting_errors
from layoutflow.errors import PipelineError, TableError

app = typer.Typer()

TablePath = Annotated[str, typer.Argument(help="The table's folder or URI.")]
TargetSize = Annotated[str | None, typer.Option(help="Like 128MiB. Default: the table's own, or 256MiB.")]


def _size(text: str | None) -> int | None:
    from pydantic import TypeAdapter, ValidationError

    from layoutflow.model.base import FileSize

    try:
        return None if text is None else TypeAdapter(FileSize).validate_python(text)
    except ValidationError as error:
        raise PipelineError(f"--target-file-size: {error.errors()[0]['ctx']['error']}", code="bad_argument") from None


@app.command()
def audit(
    path: TablePath,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write the result as a page.")] = None,
    target_file_size: TargetSize = None,
    max_files: Annotated[int | None, typer.Option(min=0, help="Fail above this many files.")] = None,
) -> None:
    """Audit any Parquet or Delta table, whoever wrote it."""
    from layoutflow.audit.inspection import audit_table
    from layoutflow.audit.text import summary_lines
    from layoutflow.model.layout import AuditLimits

    with reporting_errors():
        result = audit_table(path, target_file_bytes=_size(target_file_size), limits=AuditLimits(max_files=max_files))
        print(result.model_dump_json() if as_json else "\n".join(summary_lines(result)))
        if html:
            from layoutflow.audit.report import render_page

            html.write_text(render_page(result.path, {Path(result.path).name: [result]}), encoding="utf-8")
    raise typer.Exit(0 if result.passed else 1)


@app.command()
def compact(
    path: TablePath,
    target_file_size: TargetSize = None,
    sort_by: Annotated[list[str] | None, typer.Option(help="Sort by this column; repeat for more.")] = None,
    not_bucketed: Annotated[
        bool, typer.Option("--not-bucketed", help="Files named like 000000_0 are not a Hive table's buckets.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and write nothing.")] = False,
) -> None:
    """Rewrite only those partitions of a Parquet or Delta table that fail the audit."""
    from layoutflow.cli.console import console, print_report, run_and_show
    from layoutflow.model.periods import Day
    from layoutflow.model.pipeline import Compaction, Pipeline
    from layoutflow.model.table_ref import parse_table_ref
    from layoutflow.plan.change import NothingToDo
    from layoutflow.plan.compaction import plan_compaction
    from layoutflow.results import RunReport
    from layoutflow.submit.job import Job

    with reporting_errors():
        table, day = parse_table_ref(path), Day().last_finished()
        step = Compaction(
            path=str(table),
            target_file_size=_size(target_file_size),
            sort_by=tuple(sort_by or ()),
            not_bucketed=not_bucketed,
        )
        try:
            plan = plan_compaction(table, step, dry_run)
        except NothingToDo as nothing:
            console.print(f"{table}: {nothing}.")
            return
        if dry_run:
            print_report(
                RunReport(token="", step="compact", day=day, outcome="planned", message=str(table), write=plan.forecast)
            )
            return
        pipeline = Pipeline(name="compact", warehouse=table.warehouse, compact={"compact": step})
        run_and_show(Job(pipeline=pipeline, steps=("compact",), periods=(day,), audit=True), {"compact": plan})


@app.command()
def recover(path: TablePath) -> None:
    """Finish a commit that a killed job left pending, and change nothing else."""
    from layoutflow.formats.registry import open_table
    from layoutflow.model.table_ref import parse_table_ref
    from layoutflow.stores.registry import storage_for

    with reporting_errors():
        table = parse_table_ref(path)
        if not any(map(storage_for(table.location).is_folder, (table.location, table.private_folder))):
            raise TableError(f"There is no table at {table}. Check the path.", code="not_a_table")
        was_pending = open_table(table, read_only=True).is_pending
        open_table(table)
        print(f"{table}: {'the pending commit is finished' if was_pending else 'no commit is pending'}.")
