"""The layoutflow command. Each command imports what it needs, so that none waits for another's libraries."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from layoutflow.errors import LayoutflowError, PipelineError, TableError, with_code

if TYPE_CHECKING:
    from layoutflow.model.pipeline import Pipeline

app = typer.Typer(
    help="Write and audit Spark table layouts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

TablePath = Annotated[str, typer.Argument(help="The table's folder or URI.")]
TargetSize = Annotated[str | None, typer.Option(help="Like 128MiB. Default: the table's own, or 256MiB.")]
OneTable = Annotated[str, typer.Option(help="The table, as the pipeline file names it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and write nothing.")]


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except (LayoutflowError, OSError) as error:
        print(with_code(error), file=sys.stderr)
        raise typer.Exit(getattr(error, "exit_status", 1)) from None


def _size(text: str | None) -> int | None:
    from pydantic import TypeAdapter, ValidationError

    from layoutflow.model.base import FileSize

    try:
        return None if text is None else TypeAdapter(FileSize).validate_python(text)
    except ValidationError as error:
        raise PipelineError(f"--target-file-size: {error.errors()[0]['ctx']['error']}", code="bad_argument") from None


def _periods(pipeline: Pipeline, day: str | None, start: str | None, end: str | None) -> tuple[date, ...]:
    period = pipeline.batch_period
    if start is None and end is None:
        return (period.last_finished(),) if day is None else period.parse_argument("--date", day)
    if start and end and day is None:
        starts = period.between(period.parse_argument("--start", start)[0], period.parse_argument("--end", end)[-1])
        if starts:
            return starts
    raise PipelineError("Give either --date, or --start and an --end that is not before it.", code="bad_argument")


@app.command()
def validate(files: list[Path]) -> None:
    """Check pipeline files, and report all errors at once."""
    from layoutflow.model.pipeline_file import load_pipeline

    errors = []
    for file in files:
        try:
            print(f"{file}: valid; steps: {', '.join(load_pipeline(file).steps)}")
        except PipelineError as error:
            errors.append(str(error))
    with reporting_errors():
        if errors:
            raise PipelineError("\n".join(errors), code="invalid_pipeline")


@app.command()
def run(
    file: Path,
    day: Annotated[
        str | None, typer.Option("--date", help="Like 2026-01-31 or 2026-01-31T13. Default: the last finished period.")
    ] = None,
    start: Annotated[str | None, typer.Option(help="The first period of a range.")] = None,
    end: Annotated[str | None, typer.Option(help="The last period of a range, included.")] = None,
    dry_run: DryRun = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Make every table anew from its sources.")] = False,
    relayout: Annotated[
        bool, typer.Option("--relayout", help="Give tables their declared layout and columns, from their own rows.")
    ] = False,
    forward: Annotated[
        bool, typer.Option("--forward", help="Apply a changed transform or source from this period on.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Take the inputs as they stand, even if rows go.")] = False,
    table: Annotated[list[str] | None, typer.Option(help="Run only this table; repeat for more.")] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Leave out periods that fail, and list them.")
    ] = False,
) -> None:
    """Write and audit a pipeline's tables without Airflow, in one Spark session."""
    from layoutflow.cli.console import run_and_show
    from layoutflow.model.pipeline_file import load_pipeline
    from layoutflow.submit.job import Job

    with reporting_errors():
        pipeline = load_pipeline(file)
        job = Job(
            pipeline=pipeline,
            steps=pipeline.steps_named(table or ()),
            periods=_periods(pipeline, day, start, end),
            rebuild=rebuild,
            relayout=relayout,
            forward=forward,
            force=force,
            dry_run=dry_run,
            keep_going=keep_going,
            audit=True,
        )
        run_and_show(job)


@app.command()
def adopt(
    file: Path,
    table: OneTable,
    through: Annotated[str, typer.Option(help="The last period that the other job has loaded.")],
    force: Annotated[bool, typer.Option("--force", help="Also if it has partitions of later dates.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Take over a table that another job wrote, in its folder. Later periods are added to it."""
    from layoutflow.cli.console import run_and_show
    from layoutflow.model.pipeline_file import load_pipeline
    from layoutflow.submit.actions import action_job

    with reporting_errors():
        pipeline = load_pipeline(file)
        periods = pipeline.batch_period.parse_argument("--through", through)[-1:]
        run_and_show(action_job(pipeline, "adopt", table, periods, force=force, dry_run=dry_run))


@app.command()
def delete(
    file: Path,
    table: OneTable,
    where: Annotated[str, typer.Option(help="A Spark SQL condition on the table's columns.")],
    dry_run: DryRun = False,
) -> None:
    """Delete rows from a table and from those made from it. No rerun brings them back."""
    from layoutflow.cli.console import console, run_and_show
    from layoutflow.model.pipeline_file import load_pipeline
    from layoutflow.plan.deletions import out_of_reach
    from layoutflow.submit.actions import action_job

    with reporting_errors():
        pipeline = load_pipeline(file)
        job = action_job(pipeline, "delete", table, _periods(pipeline, None, None, None), where=where, dry_run=dry_run)
        run_and_show(job)
        console.print("\nThis does not reach:")
        for place in out_of_reach(pipeline, job.steps[0], where):
            console.print(f"- {place}")


@app.command()
def retract(
    file: Path,
    table: OneTable,
    day: Annotated[str, typer.Option("--date", help="The batch, like 2026-01-31 or 2026-01-31T13.")],
    dry_run: DryRun = False,
) -> None:
    """Take a batch out of an append table and of those made from it, until its delivery is corrected."""
    from layoutflow.cli.console import console, run_and_show
    from layoutflow.model.pipeline_file import load_pipeline
    from layoutflow.submit.actions import action_job

    with reporting_errors():
        pipeline = load_pipeline(file)
        job = action_job(pipeline, "retract", table, _periods(pipeline, day, None, None), dry_run=dry_run)
        run_and_show(job)
        for step in (step for step in job.steps if pipeline.tables[step].merge):
            console.print(
                f"{step} is a merge, which keeps what the batch changed. Rebuild it with --table {step} if its input "
                "has all its batches. Otherwise deliver corrections, or use layoutflow delete."
            )


@app.command()
def status(
    file: Path,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
    table: Annotated[list[str] | None, typer.Option(help="Show only this table; repeat for more.")] = None,
) -> None:
    """Show each table's columns, the periods that it holds and lacks, and what waits. It writes nothing."""
    from layoutflow.model.pipeline_file import load_pipeline
    from layoutflow.status.inspection import status_of
    from layoutflow.status.text import status_text

    with reporting_errors():
        found = status_of(load_pipeline(file), table or ())
        print(found.model_dump_json() if as_json else status_text(found))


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
    dry_run: DryRun = False,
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
