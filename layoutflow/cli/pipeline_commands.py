"""The commands that take a pipeline file."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from layoutflow.cli.failure import reporting_errors
from layoutflow.errors import PipelineError

if TYPE_CHECKING:
    from layoutflow.model.pipeline import Pipeline

app = typer.Typer()

OneTable = Annotated[str, typer.Option(help="The table, as the pipeline file names it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and write nothing.")]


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
