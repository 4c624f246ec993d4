"""Turns what was found in the rows into each check's result, and stops the run if one has failed."""

from collections.abc import Iterator, Mapping, Sequence

from layoutflow.audit.receipts import CheckError
from layoutflow.audit.rules import finding
from layoutflow.audit.text import check_lines
from layoutflow.model.checks import Checks
from layoutflow.plan.change import Change
from layoutflow.results import CheckResult, Finding
from layoutflow_spark.checks.parts import Parts
from layoutflow_spark.checks.spec import LONGEST_EXAMPLE, CheckSpec, Observed, Part, Violations, shortened
from layoutflow_spark.checks.unique import repeated_keys
from layoutflow_spark.engine import Engine

# Spark starts a search for one row with a single task, and the other cores wait. Ours mostly reads all and finds none.
_SEARCH_AT_ONCE = {"spark.sql.limit.initialNumPartitions": "1000000"}


def judge(
    engine: Engine, change: Change, spec: CheckSpec, observed: Observed, counts: Mapping[Part, int]
) -> tuple[CheckResult, ...]:
    """Raises if a check fails, unless this is a dry run. `counts` has the new rows of each part."""
    checks, parts = change.table.checks, Parts(change, counts)
    found = {**observed.violations, "unique": repeated_keys(engine, spec, observed.key_files)}
    if observed.rule_files or (checks.rules and not spec.conditions):
        from layoutflow_spark.checks.rules import broken_rules  # It imports pyspark.

        with engine.sql_settings(_SEARCH_AT_ONCE):
            found |= broken_rules(engine.spark, change, spec, parts, observed.rule_files)
    faults = {
        **{name: f"have no {column}" for name, column in spec.not_null.items()},
        **({"unique": f"share their {', '.join(spec.key)} with another"} if spec.key else {}),
        **{name: f"have a value in {column} that is not accepted" for name, (column, _) in spec.accepted.items()},
        **{name: f"break {' '.join(text.split())}" for name, text in checks.rules.items()},
    }
    results = (
        *(
            _result(checks, name, found.get(name, Violations()), observed.rows.total(), f"rows {fault}")
            for name, fault in faults.items()
        ),
        *_count_results(change, parts),
    )
    if (failed := [result for result in results if result.status == "failed"]) and not change.is_forecast:
        raise CheckError(
            f"{len(failed):,} check(s) failed ({change.summary}). Nothing was published. "
            "Correct the rows, or list the check in checks.warn.\n  " + "\n  ".join(check_lines(failed)),
            results,
        )
    return results


def warnings_of(results: Sequence[CheckResult]) -> Iterator[Finding]:
    if warned := [str(result) for result in results if result.status == "warned"]:
        message = f"{len(warned):,} check(s) found faults, and only warn."
        yield finding("check_warned", message, len(warned), 0, "Correct the rows, and run their period again.", warned)


def _count_results(change: Change, parts: Parts) -> Iterator[CheckResult]:
    checks = change.table.checks
    noun = "batches" if change.stamps_batches else "tables" if change.table.write_mode == "replace" else "partitions"
    if (least := checks.min_rows) is not None:
        found, thin = Violations(), [part for part, count in parts.rows.items() if count < least]
        found.add(len(thin), (f"{parts.label(part)} has {parts.rows[part]:,}" for part in thin))
        yield _result(checks, "min_rows", found, len(parts.rows), f"{noun} have under {least:,} rows")
    if checks.max_row_change:
        found, compared = Violations(), list(parts.comparisons())
        for part, before, count in compared:
            if not checks.allows_change(count, now := parts.rows[part]):
                earlier = "it" if before == part else parts.label(before)
                found.add(1, [f"{parts.label(part)} has {now:,} rows, and {earlier} had {count:,}"])
        fault = f"{noun} differ by over {checks.max_row_change} from the one before"
        yield _result(checks, "max_row_change", found, len(compared), fault)


def _result(checks: Checks, name: str, found: Violations, checked: int, fault: str) -> CheckResult:
    return CheckResult(
        name=name,
        status="passed" if not found.count else "warned" if checks.only_warns(name) else "failed",
        checked=checked,
        failing=found.count,
        fault=shortened(fault, LONGEST_EXAMPLE),
        examples=tuple(shortened(text, 2 * LONGEST_EXAMPLE) for text in found.examples),
    )
