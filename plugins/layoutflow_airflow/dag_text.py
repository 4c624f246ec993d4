"""What a DAG's page says about it."""

import re
from datetime import timedelta

from layoutflow.model.pipeline import Pipeline

WHEN_A_TASK_FAILS = """\
### When a task fails

- **An audit is red.** The tasks after it have not run. Its log and the Layout tab name the worst partitions and the
  remedy. Apply that, then clear the step. Audits are not retried, because the files would be the same.
- **A write is red.** The first error in its log is the cause. Fix it and clear the task: a rerun never doubles rows.
- **To process a period again**, trigger the DAG with its date.
- **After changing a definition or layout**, the write stops and names what to turn on: Relayout, Forward or Rebuild.
"""


def dag_summary(pipeline: Pipeline) -> str:
    summary = pipeline.description or f"Builds and audits {', '.join(pipeline.steps)}."
    return f"{summary.strip()[:1000]} If an audit fails, the Layout tab has the remedy."


def dag_documentation(pipeline: Pipeline) -> str:
    steps = [f"- `{step}`: {_as_text(step_summary(pipeline, step))}" for step in pipeline.steps]
    return "\n".join(
        [_as_text(pipeline.description or ""), "", "### What it builds", "", *steps, "", WHEN_A_TASK_FAILS]
    )


def step_summary(pipeline: Pipeline, step: str) -> str:
    if step in pipeline.compact:
        return f"compacts {pipeline.table_ref(step)} where needed"
    table = pipeline.tables[step]
    parts = [f"{table.format} from {', '.join(table.reads)}", f"mode {table.write_mode}"]
    for words, columns in (
        ("partitioned by", table.layout.partition_by),
        (f"in {table.layout.buckets} buckets by", table.layout.bucket_by),
        ("sorted by", table.layout.sort_by),
        ("clustered by", table.layout.cluster_by),
        ("Z-ordered by", table.layout.zorder_by),
    ):
        if columns:
            parts.append(f"{words} {', '.join(columns)}")
    if table.retain:
        parts.append(f"retains {table.retain / timedelta(days=1):g} days")
    return "; ".join(parts)


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#|~$]", r"\\\g<0>", text)
