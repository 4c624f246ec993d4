"""What the CLI prints."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from layoutflow.audit.text import check_lines, finding_lines, report_line
from layoutflow.errors import LayoutflowError
from layoutflow.model.periods import label
from layoutflow.results import AuditResult, RunReport
from layoutflow.sizes import format_size
from layoutflow.submit.events import Event
from layoutflow.submit.job import Job
from layoutflow.submit.launch import submit
from layoutflow.submit.planning import Plans
from layoutflow.submit.processes import handling_stop_signals, raise_stopped

# Without markup, so that a value such as [bold] stays text.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def run_and_show(job: Job, plans: Plans | None = None) -> None:
    """A job with several periods ends with its summary also if it fails, since it may have done most of them."""
    events: list[Event] = []
    try:
        with handling_stop_signals(raise_stopped), showing_progress(len(job.periods) > 1) as show:

            def note(event: Event) -> None:
                events.append(event)
                show(event)

            submit(job, note, plans)
    except LayoutflowError:
        if len(job.periods) > 1:
            _print_summary(job, events)
        raise
    _print_summary(job, events)


def _print_summary(job: Job, events: Sequence[Event]) -> None:
    print_results(event.audit for event in events if event.audit)
    if len(job.periods) > 1 and not job.dry_run:
        commits = [event.report for event in events if event.report and event.report.outcome == "committed"]
        console.print(
            f"\n{len(job.periods):,} {job.pipeline.batch_period.name}s, {label(job.periods[0])} to "
            f"{label(job.periods[-1])}: {len(commits):,} commit(s) wrote {sum(run.rows.written for run in commits):,} "
            f"rows, {format_size(sum(run.write.bytes for run in commits))}."
        )


@contextmanager
def showing_progress(with_bar: bool = False) -> Iterator[Callable[[Event], None]]:
    bar = [BarColumn(), TaskProgressColumn(), TimeElapsedColumn()] if with_bar else []
    columns = [SpinnerColumn(), *bar, TextColumn("{task.description}", markup=False)]
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("starting Spark", total=1)

        def show(event: Event) -> None:
            progress.update(task, completed=event.finished_share, description=event.progress)
            if event.progress and not console.is_terminal and not event.progress.endswith("starting"):
                console.print(f"  {event.progress}")
            if event.report:
                print_report(event.report)
            for line in finding_lines(
                found for found in (event.audit.findings if event.audit else ()) if not found.blocking
            ):
                console.print(f"  {line}", style="yellow")

        yield show


def print_report(report: RunReport) -> None:
    console.print(report_line(report))
    for line in check_lines(check for check in report.checks if report.outcome == "planned" or check.failing):
        console.print(f"  {line}")
    if report.outcome == "planned":
        for folder, file_count, byte_count in report.write.largest:
            console.print(
                f"  {folder or 'the table'}: {file_count:,} file(s) of about {format_size(byte_count / file_count)}"
            )
        for line in finding_lines(report.findings):
            console.print(f"  {line}", style="yellow")


def print_results(results: Iterable[AuditResult]) -> None:
    """Prints each step's last audit."""
    table = Table("step", box=None, pad_edge=False)
    for title in ("rows", "partitions", "files", "size", "largest file", "audit"):
        table.add_column(title, justify="right")
    for step, result in {result.run.step if result.run else result.path: result for result in results}.items():
        counts = (f"{count:,}" for count in (result.row_count, result.partition_count, result.file_count))
        sizes = map(format_size, (result.byte_count, result.largest_file_bytes))
        table.add_row(step, *counts, *sizes, Text("passed", "green") if result.passed else Text("FAILED", "red"))
    if table.row_count:
        console.print()
        console.print(table)
