"""What Spark really executed, and why a join of bucketed tables shuffled all the same."""

from collections.abc import Iterator

from pyspark.sql import DataFrame

from layoutflow.audit.rules import finding
from layoutflow.plan.change import Change
from layoutflow.results import Finding, QueryPlan
from layoutflow_spark.private_pyspark import executed_nodes
from layoutflow_spark.transforms.join import layout_of, right_names


def executed_plan(frame: DataFrame) -> QueryPlan:
    """Counts the joins, shuffles and sorts that ran. Call it after an action on `frame`, when the plan is final."""
    nodes = executed_nodes(frame)
    names = [node.name for node in nodes]
    scans = [node for node in nodes if node.name.endswith("ScanExec")]
    return QueryPlan(
        joins=tuple(name.removesuffix("Exec") for name in reversed(names) if name.endswith("JoinExec")),
        exchanges=names.count("ShuffleExchangeExec"),
        sorts=names.count("SortExec"),
        partitions_scanned=sum(scan.metric("numPartitions") for scan in scans),
        files_scanned=sum(scan.metric("numFiles") for scan in scans),
    )


def join_findings(change: Change, plan: QueryPlan) -> Iterator[Finding]:
    table, left = change.table, layout_of(change.main)
    if "SortMergeJoin" not in plan.joins or not plan.exchanges + plan.sorts:
        return
    for join in table.join:
        right = layout_of(change.inputs[join.table])
        if not (left.buckets and right.buckets):
            continue
        changed = {*table.clean.normalize, *table.clean.derive, *table.clean.rename} if table.clean else set()
        reasons = {
            f"they have {left.buckets} and {right.buckets} buckets. Give both the same number.": left.buckets
            != right.buckets,
            f"they are bucketed by {list(left.bucket_by)} and {list(right.bucket_by)}, "
            f"and joined on {list(join.keys)}. "
            "Bucket both by the join keys, in one order.": right_names(join, left.bucket_by) != right.bucket_by
            or set(join.keys) != set(left.bucket_by),
            "a key is cast or cleaned before the join. Do that before bucketing.": join.cast_keys
            or bool(changed & set(join.keys)),
            "a partitioned table has several files in a bucket. Drop partition_by to lose the sort.": bool(
                left.partition_by or right.partition_by
            ),
            "sort_by does not start with the bucket columns. Put them first.": any(
                layout.row_order[: len(layout.bucket_by)] != layout.bucket_by for layout in (left, right)
            ),
            "a Spark setting turns bucketed reads off. Check spark.sql.sources.bucketing.*.": not (
                table.aggregate
                or (table.clean and table.clean.dedupe)
                or len(table.join) > 1
                or table.layout.distribute
            ),
        }
        if reason := next((text for text, applies in reasons.items() if applies), None):
            why, _, remedy = reason.partition(". ")
            message = f"The join with {join.table} took {plan.exchanges} shuffle(s) and {plan.sorts} sort(s): {why}."
            yield finding("join_shuffles", message, plan.exchanges + plan.sorts, 0, remedy)
