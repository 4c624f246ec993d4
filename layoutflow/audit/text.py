"""Results as plain lines, for logs and terminals."""

from collections.abc import Iterable

from layoutflow.model.periods import label
from layoutflow.results import AuditResult, CheckResult, Finding, RowCounts, RunReport
from layoutflow.sizes import format_size


def periods_text(report: RunReport) -> str:
    return " to ".join(map(label, filter(None, (report.first_day, report.day))))


def inputs_text(rows: RowCounts) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in rows.inputs.items())


def skipped_text(rows: RowCounts) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in sorted(rows.skipped.items())) + " line(s)"


def report_line(report: RunReport) -> str:
    head = f"{report.step} {periods_text(report)}:"
    if report.outcome in ("unchanged", "skipped"):
        return f"{head} {report.outcome}, nothing rewritten: {report.message}"
    rows, write = report.rows, report.write
    parts = [report.message]
    if rows.read:
        lost = {"filtered": rows.filtered, "deduplicated": rows.deduplicated, "rejected": rows.rejected}
        parts.append(
            f"{rows.read:,} rows read = {rows.kept:,} kept"
            + "".join(f" + {count:,} {why}" for why, count in lost.items() if count)
        )
    if rows.skipped:
        parts.append(f"skipped {skipped_text(rows)}")
    if rows.inputs:
        parts.append(f"inputs: {inputs_text(rows)}")
    if report.checks:
        parts.append(
            f"{sum(check.status == 'passed' for check in report.checks)} of {len(report.checks)} checks passed"
        )
    if report.outcome == "planned":
        parts.append(
            f"about {write.planned_files:,} file(s), "
            f"{format_size(write.planned_bytes)} in {write.partitions:,} partition(s)"
        )
    else:
        parts.append(f"wrote {write.files:,} file(s), {format_size(write.bytes)}")
    if write.removed_files:
        parts.append(f"in place of {write.removed_files:,} ({format_size(write.removed_bytes)})")
    if report.query and report.query.joins:
        parts.append(
            f"{', '.join(report.query.joins)} with {report.query.exchanges} shuffle(s) and {report.query.sorts} sort(s)"
        )
    return f"{head} {'; '.join(parts)} ({report.seconds:.1f} s)"


def summary_lines(result: AuditResult) -> list[str]:
    sizes = (result.smallest_file_bytes, result.median_file_bytes, result.largest_file_bytes)
    columns = {
        "rows": f"{result.row_count:,}",
        "partitions": f"{result.partition_count:,}",
        "files": f"{result.file_count:,}",
        "size": format_size(result.byte_count),
        **dict(zip(("smallest", "median", "largest"), map(format_size, sizes), strict=True)),
        "target": format_size(result.target_file_bytes),
    }
    widths = [max(len(title), len(value)) for title, value in columns.items()]
    table = [
        "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        for row in (columns, columns.values())
    ]
    return [
        f"Audit of {result.path}: {'passed' if result.passed else 'FAILED'}",
        *table,
        *finding_lines(result.findings),
        *check_lines(result.run.checks if result.run else ()),
    ]


def finding_lines(findings: Iterable[Finding]) -> list[str]:
    return [f"{'FAIL' if found.blocking else 'warn'} {found}" for found in findings]


def check_lines(checks: Iterable[CheckResult]) -> list[str]:
    words = {"passed": "pass", "warned": "warn", "failed": "FAIL"}
    return [
        line for check in checks for line in (f"{words[check.status]} {check}", *(f"  {row}" for row in check.examples))
    ]


def failure_message(result: AuditResult) -> str:
    return f"{result.path} failed its audit. " + "\n".join(str(found) for found in result.findings if found.blocking)
