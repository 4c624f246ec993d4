"""Results as plain lines, for logs and terminals."""

from collections.abc import Iterable, Sequence
from datetime import date

from layoutflow.model.periods import Period, label
from layoutflow.results import AuditResult, CheckResult, Coverage, Finding, RowCounts, RunReport, Span
from layoutflow.sizes import format_size

RANGES_SHOWN = 8


def periods_text(report: RunReport) -> str:
    return " to ".join(map(label, filter(None, (report.first_day, report.day))))


def span_text(span: Span) -> str:
    return _range_text(span.first, span.last) if span.first else f"through {span.last}"


def _range_text(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def ranges_text(starts: Sequence[date], period: Period) -> str:
    """Sorted periods, with those that follow each other as one range."""
    ranges: list[tuple[date, date]] = []
    for start in starts:
        first = ranges.pop()[0] if ranges and period.step(ranges[-1][1], 1) == start else start
        ranges.append((first, start))
    shown = ", ".join(_range_text(label(first), label(last)) for first, last in ranges[-RANGES_SHOWN:])
    return f"…, {shown}" if ranges[RANGES_SHOWN:] else shown


def coverage_texts(coverage: Coverage) -> dict[str, str]:
    """The newest ranges of each kind, by the kind's name."""
    texts, newest = {}, coverage.newest(RANGES_SHOWN).spans
    for kind, count in coverage.counts.items():
        spans = [span for span in newest if span.kind == kind]
        text = ("…, " if sum(span.count for span in spans) < count else "") + ", ".join(map(span_text, spans))
        unit = coverage.period + "s" * (count > 1) + (f" in column {coverage.column}" if coverage.column else "")
        texts[kind.replace("_", " ")] = f"{text} ({count:,} {unit})" if count else text
    return texts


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
    if report.outcome == "planned" and not (write.planned_files or rows.read):
        parts.append("nothing was changed")
    elif report.outcome == "planned":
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
        *(f"{kind}: {text}" for kind, text in (coverage_texts(result.periods) if result.periods else {}).items()),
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
