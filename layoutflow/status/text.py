"""A status as plain lines."""

from collections.abc import Iterator

from layoutflow.audit.text import coverage_texts
from layoutflow.sizes import format_size
from layoutflow.status.records import PipelineStatus, TableStatus


def status_text(status: PipelineStatus) -> str:
    return "\n\n".join(
        "\n".join([_heading(table), *(f"  {title:<15}{text}" for title, text in _facts(table))])
        for table in status.tables
    )


def _heading(table: TableStatus) -> str:
    if table.format is None:
        return f"{table.step}: no table at {table.path}"
    size = f"{table.file_count:,} file(s), {format_size(table.byte_count)}"
    return f"{table.step}: {table.format}, {table.mode}, {size} at {table.path}"


def _facts(table: TableStatus) -> Iterator[tuple[str, str]]:
    if table.columns:
        yield "columns", ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
    if table.partition_by:
        yield "partitioned by", ", ".join(table.partition_by)
    if table.periods:
        yield from coverage_texts(table.periods).items()
    for forward in table.forwards:
        yield "forward", f"from {forward.start}: {', '.join(forward.settings)}"
    if commit := table.last_commit:
        at = f" at {commit.at:%Y-%m-%d %H:%M:%S} UTC" if commit.at else ""
        yield "last commit", f"{commit.version}{at}" + (f"; newest run: {table.newest_run}" if table.newest_run else "")
    for wait in table.waits:
        yield (
            "stops" if wait.kind == "stop" else "waits",
            f"[{wait.code}] {wait.message}" if wait.code else wait.message,
        )
    if not table.waits:
        yield "waits", "nothing"
    if table.deliveries_compared:
        yield "note", f"Only the deliveries of {' to '.join(table.deliveries_compared)} were looked at."
