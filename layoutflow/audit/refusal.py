"""The record of a run that failed its checks. No audit task follows it, yet the Layout tab must show it."""

from collections.abc import Sequence
from datetime import date

from layoutflow.audit.inspection import audit_run
from layoutflow.model.pipeline import Pipeline
from layoutflow.results import AuditResult, CheckResult, RunReport


def audit_refusal(
    pipeline: Pipeline, step: str, token: str, periods: Sequence[date], checks: Sequence[CheckResult]
) -> AuditResult:
    """Audits the table as the run has left it."""
    report = RunReport.of(token, step, periods, "refused", "its rows failed a check", checks=checks)
    result = audit_run(pipeline, step, report)
    # A first run that is refused leaves no table.
    findings = tuple(found for found in result.findings if found.code != "missing_table")
    return result.model_copy(update={"passed": False, "findings": findings})
